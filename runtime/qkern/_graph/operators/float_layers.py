"""The parts of layers from floats to floats. A convolution is a linear layer over its `windows`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._backends.backend import Array
from ..._ops.pool_windows import Windows
from ..emitter import Emitter
from ..tensors import Tensor, broadcast_shape
from ..window import Window
from .layers import linear_layers, transposed_sizes
from .movement import integers, without_axes
from .operator import Operator
from .padding import padded


def _windows(e: Emitter, x: Tensor, *, window: Any, groups: int) -> Tensor:
    """From (batch, channels, rows, columns) to (batch, rows, columns, groups, a filter's size)."""
    w = Window(**window)
    pads = w.pads_for(x.shape)
    sizes = Windows(w.kernel, w.strides, pads, w.dilations, False, True).output_sizes(x.shape[2:])
    if min(*x.shape[2:], *sizes) < 1 or x.shape[1] % groups:
        raise ValueError(f"its input has shape {x.shape}, which does not fit its weights")
    x = padded(e, x, [(0, 0), (0, 0), *pads], "constant", np.zeros((), x.dtype))
    batch, each, (image, channel, *rows) = x.shape[0], x.shape[1] // groups, x.strides
    between = [row * stride for row, stride in zip(rows, w.strides, strict=True)]
    within = [row * dilation for row, dilation in zip(rows, w.dilations, strict=True)]
    taps = x.viewed(
        (batch, *sizes, *w.kernel, each, groups),
        (image, *between, *within, channel, channel * each),
    )
    depth = w.kernel[0] * w.kernel[1] * each
    return e.reshape(taps, (batch, *sizes, depth, groups)).transposed((0, 1, 2, 4, 3))


def _spread(e: Emitter, x: Tensor, sizes: Array, *, window: Any) -> Tensor:
    """Zeros between and around the pixels, which make a transposed convolution a plain one.

    That one has the filters reversed, no padding and a stride of 1, and gives the spatial `sizes`.
    """
    w, zero = Window(**window | {"same": "upper"}), np.zeros((), x.dtype)
    wanted, crops = transposed_sizes(w, x.shape, (0, 0), integers(sizes))
    (batch, channels, height, width), (down, across) = x.shape, w.strides
    x = e.reshape(x.transposed((0, 2, 3, 1)), (batch, height, 1, width, 1, channels))
    gaps = [(0, 0), (0, 0), (0, down - 1), (0, 0), (0, across - 1), (0, 0)]
    x = padded(e, x, gaps, "constant", zero)
    x = e.reshape(x, (batch, height * down, width * across, channels)).transposed((0, 3, 1, 2))
    pads = [(0, 0), (0, 0)]
    for axis, extent, size, crop in zip((2, 3), w.extents, wanted, crops, strict=True):
        if crop >= extent:
            raise ValueError(f"its result cannot be as small as {wanted}")
        x = x.sliced(axis, slice(size + crop))
        pads.append((extent - 1 - crop, size + crop - x.shape[axis]))
    return padded(e, x, pads, "constant", zero)


def _dynamic_linear(e: Emitter, x: Tensor, *, filters: Any, bounds: tuple[float, float]) -> Tensor:
    """x @ weights.T, on the int8 kernels. Each row of x is quantized to cover its own range."""
    [layer], (outputs, inputs) = linear_layers(filters), filters["weights"].shape
    if x.shape[-1:] != (inputs,):
        raise ValueError(f"its input has shape {x.shape}; its last dimension must be {inputs}")
    y, rows = e.empty((*x.shape[:-1], outputs), e.dtype), x.size // inputs
    tensors = y.stored_as((rows, 1, 1, outputs)), e.dense(x).stored_as((rows, 1, 1, inputs))
    more = {"pads": (0, 0), "bounds": bounds, "multiplies": y.size * inputs}
    e.emit(e.step("dynamic", *tensors, layer=layer, **more), work_each=inputs)
    return y


def _dot(e: Emitter, a: Tensor, b: Tensor) -> Tensor:
    """The sum of a * b along the last axis, in plain C. The other axes broadcast."""
    if not a.rank or a.shape[-1:] != b.shape[-1:] or not a.shape[-1]:
        raise ValueError(f"its input has shape {a.shape}; its last dimension must be {b.shape[-1]}")
    shape = broadcast_shape(a.shape[:-1], b.shape[:-1])
    firsts = [
        without_axes(x.sliced(x.rank - 1, slice(1)), [x.rank - 1]).broadcast(shape) for x in (a, b)
    ]
    y = e.empty(shape, e.dtype)
    taps = {"taps": a.shape[-1], "tap_step": a.strides[-1], "other_tap_step": b.strides[-1]}
    e.emit(e.step("calculate", y, *firsts, function="multiply", **taps), work_each=a.shape[-1])
    return y


OPERATORS = {
    "windows": Operator(_windows),
    "spread": Operator(_spread, 1),
    "dynamic_linear": Operator(_dynamic_linear, layers=linear_layers),
    "dot": Operator(_dot),
}

"""Layers on unquantized numbers. A convolution is a matrix product over its windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._backends.backend import Array
from ..._ops.pool_windows import Windows
from ..emitter import Emitter
from ..tensors import Tensor
from ..window import Window
from . import products
from .layers import linear_layers, transposed_sizes
from .movement import integers
from .operator import Operator
from .padding import padded


def _channels_first(x: Tensor) -> Tensor:
    return x.transposed((0, x.rank - 1, *range(1, x.rank - 1)))


def _taps(e: Emitter, x: Tensor, w: Window, groups: int) -> Tensor:
    """From (batch, channels, ...) to a view: (groups, batch, *pixels, *kernel, its channels)."""
    pads = w.pads_for(x.shape)
    sizes = Windows(w.kernel, w.strides, pads, w.dilations, False, True).output_sizes(x.shape[2:])
    if min(*x.shape[2:], *sizes) < 1 or x.shape[1] % groups:
        raise ValueError(f"its input has shape {x.shape}, which does not fit its weights")
    x = padded(e, x, [(0, 0), (0, 0), *pads], "constant", np.zeros((), x.dtype))
    batch, each, (image, channel, *rows) = x.shape[0], x.shape[1] // groups, x.strides
    between = [row * stride for row, stride in zip(rows, w.strides, strict=True)]
    within = [row * dilation for row, dilation in zip(rows, w.dilations, strict=True)]
    return x.viewed(
        (groups, batch, *sizes, *w.kernel, each),
        (channel * each, image, *between, *within, channel),
    )


def windows(e: Emitter, x: Tensor, *, window: Any, groups: int) -> Tensor:
    """From (batch, channels, ...) to (batch, ..., groups, a filter's size)."""
    taps, count = _taps(e, x, Window(**window), groups), x.rank - 1
    taps = taps.transposed((*range(1, taps.rank), 0))
    rows = e.reshape(taps, (*taps.shape[:count], math.prod(taps.shape[count:-1]), groups))
    return rows.transposed((*range(count), count + 1, count))


def _spread_out(
    e: Emitter, x: Tensor, w: Window, sizes: Sequence[int], crops: Sequence[int]
) -> Tensor:
    """Zeros between and around the pixels, which make a transposed convolution a plain one.

    That one has the filters reversed, no padding and a stride of 1, and gives the spatial `sizes`.
    """
    (batch, channels, *pixels), zero = x.shape, np.zeros((), x.dtype)
    x = x.transposed((0, *range(2, x.rank), 1))
    x = e.reshape(x, (batch, *(n for size in pixels for n in (size, 1)), channels))
    gaps = [pair for stride in w.strides for pair in ((0, 0), (0, stride - 1))]
    x = padded(e, x, [(0, 0), *gaps, (0, 0)], "constant", zero)
    spaced = [size * stride for size, stride in zip(pixels, w.strides, strict=True)]
    x, pads = _channels_first(e.reshape(x, (batch, *spaced, channels))), [(0, 0), (0, 0)]
    for axis, (extent, size, crop) in enumerate(zip(w.extents, sizes, crops, strict=True), 2):
        start = crop - (extent - 1)
        x, before = x.sliced(axis, slice(max(start, 0), size + crop)), max(-start, 0)
        pads.append((before, size + extent - 1 - before - x.shape[axis]))
    return padded(e, x, pads, "constant", zero)


def _spread(e: Emitter, x: Tensor, sizes: Array, *, window: Any) -> Tensor:
    """The result of the transposed convolution is cropped evenly to `sizes`."""
    w = Window(**window | {"same": "upper"})
    wanted, crops = transposed_sizes(w, x.shape, [0] * len(w.kernel), integers(sizes))
    if any(crop >= extent for crop, extent in zip(crops, w.extents, strict=True)):
        raise ValueError(f"its result cannot be as small as {wanted}")
    return _spread_out(e, x, w, wanted, crops)


def _window_for(weights: Tensor, window: Any) -> Window:
    """The weights are (outputs, *kernel, inputs). An empty field of `window` has its default."""
    given, kernel = Window(**window), weights.shape[1:-1]
    ones, none = (1,) * len(kernel), ((0, 0),) * len(kernel)
    w = Window(
        kernel, given.strides or ones, given.dilations or ones, given.pads or none, given.same
    )
    if not kernel or not weights.size:
        raise ValueError("its weights need three axes or more, none empty")
    if tuple(given.kernel or kernel) != kernel or len(w.strides) != len(kernel):
        raise ValueError(f"its attributes do not fit its weights, whose kernel is {kernel}")
    return w


def _filtered(e: Emitter, taps: Tensor, filters: Tensor) -> Tensor:
    """The filters are (groups, outputs, *kernel, inputs). It gives (batch, channels, ...)."""
    (groups, outputs, *window), pixels = filters.shape, taps.shape[1 : 2 - filters.rank]
    if taps.shape[-1] != window[-1]:
        raise ValueError(f"its input must have {groups * window[-1]} channels")
    rows = e.reshape(taps, (groups, math.prod(pixels), math.prod(window)))
    columns = e.reshape(filters, (groups, outputs, math.prod(window))).transposed((0, 2, 1))
    y = products.matmul(e, rows, columns).transposed((1, 0, 2))
    return _channels_first(e.reshape(y, (*pixels, groups * outputs)))


def _share(channels: int, groups: int) -> int:
    if channels % groups:
        raise ValueError(f"groups is {groups}; it must divide the {channels} channels")
    return channels // groups


def _convolve(e: Emitter, x: Tensor, weights: Tensor, *, window: Any, groups: int) -> Tensor:
    """The weights are (outputs, *kernel, inputs / groups)."""
    taps = _taps(e, x, _window_for(weights, window), groups)
    grouped = groups, _share(weights.shape[0], groups), *weights.shape[1:]
    return _filtered(e, taps, e.reshape(weights, grouped))


def _convolve_transposed(
    e: Emitter,
    x: Tensor,
    weights: Tensor,
    *,
    window: Any,
    groups: int,
    extra: Sequence[int],
    wanted: Sequence[int] | None,
) -> Tensor:
    """The weights are (outputs / groups, *kernel, inputs). The rest is as in "conv_transpose"."""
    w = _window_for(weights, window)
    count = len(w.kernel)
    sizes, crops = transposed_sizes(w, x.shape, extra or [0] * count, wanted and wanted[-count:])
    if min(*x.shape[2:], *sizes) < 1:
        raise ValueError(f"its input has shape {x.shape}, too small for its window")
    plain = Window(w.kernel, (1,) * count, w.dilations, ((0, 0),) * count, None)
    taps = _taps(e, _spread_out(e, x, w, sizes, crops), plain, groups)
    for axis in range(2 + count, 2 + 2 * count):  # rather than the filters, which would be copied
        taps = taps.sliced(axis, slice(None, None, -1))
    grouped = e.reshape(weights, (*weights.shape[:-1], groups, _share(weights.shape[-1], groups)))
    return _filtered(e, taps, grouped.transposed((count + 1, *range(count + 1), count + 2)))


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


OPERATORS = {
    "windows": Operator(windows),
    "spread": Operator(_spread, 1),
    "convolve": Operator(_convolve),
    "convolve_transposed": Operator(_convolve_transposed),
    "dynamic_linear": Operator(_dynamic_linear, layers=linear_layers),
}

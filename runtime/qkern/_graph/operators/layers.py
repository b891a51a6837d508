"""The operators with weights.

Each has the attributes `filters`, which are the fields of a Layer that belong to its weights,
`input`, and `output` with `bounds`. Without an output quantization, it gives the int32 sums.

"conv" and "linear" may then have a second input: the first one's zero point, for one that comes
with the run or varies. `input` is (1.0, 0) in that case.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._backends.backend import Array
from ..._ops.elementwise import UNQUANTIZED, Quantization
from ..._ops.layout import Axes
from ..._ops.pool_windows import Windows
from ..emitter import Emitter
from ..steps import CodeBounds, Layer, Step
from ..tensors import Tensor, broadcast_shape
from ..window import Window
from .alignment import align
from .movement import integers
from .numbers import calculate
from .operator import Operator

_WORK_OF_A_STEP = 4096  # planning one takes about as long as computing this many elements


def _step(
    e: Emitter,
    layer: Layer,
    y: Tensor,
    x: Tensor,
    pads: Sequence[int] = (0, 0),
    *,
    input: Quantization,
    output: Quantization | None,
    bounds: CodeBounds | None,
) -> Step:
    """y and x are (batch, height, width, channels)."""
    pixels = math.prod((x if layer.kind == "conv_transpose" else y).shape[:3])
    return e.step(
        layer.kind,
        y.quantized(output or UNQUANTIZED),
        x.quantized(input),
        layer=layer,
        pads=(0, *pads)[-2:],
        bounds=bounds,
        multiplies=pixels * layer.weights.size,  # by the definition, whatever the algorithm
    )


def _spatial_layers(kind: str, filters: dict[str, Any], window: Any, **_: Any) -> list[Layer]:
    return [Layer(kind, **filters, strides=window["strides"], dilations=window["dilations"])]


def _convolve(
    e: Emitter, layer: Layer, x: Tensor, sizes: Sequence[int], pads: Sequence[int], **scaling: Any
) -> Tensor:
    """x is (batch, channels, ...), and the result has those spatial sizes."""
    inputs, order = layer.weights.shape[-1] * layer.groups, (0, *range(2, x.rank), 1)
    if x.shape[1] != inputs:
        raise ValueError(f"its input has shape {x.shape}; it must have {inputs} channels")
    if min(*x.shape[2:], *sizes) < 1:
        raise ValueError(f"its input has shape {x.shape}, too small for its window")
    y = e.empty((x.shape[0], len(layer.weights), *sizes), e.dtype, order)
    images = [
        t.stored_as((t.shape[0], *(1, *t.shape[2:])[-2:], t.shape[1]))
        for t in (y, e.dense(x, order))
    ]
    e.emit(_step(e, layer, images[0], images[1], pads, **scaling), work_each=layer.weights[0].size)
    return y


def sums_less(
    e: Emitter, sums_of: Callable[[Tensor], Tensor], x: Tensor, zero_point: Tensor, part: Axes
) -> Tensor:
    """The sums of x - zero_point. Those of ones in the shape `part` must broadcast to x's.

    A term may wrap, but the result fits int32, and so is exact.
    """
    sums, ones = sums_of(x), e.constant(np.ones((), x.dtype)).broadcast(part)
    offset = calculate(e, zero_point, function="cast", dtype=sums.dtype)
    excess = calculate(e, sums_of(ones), offset, function="multiply")
    return calculate(e, sums, excess, function="subtract")


def _conv(e: Emitter, x: Tensor, zero_point: Tensor | None = None, **attributes: Any) -> Tensor:
    def plain(codes: Tensor) -> Tensor:
        return _plain_conv(e, codes, **attributes)

    if zero_point is None:
        return plain(x)
    if zero_point.size != 1:
        raise ValueError(
            f"its input's zero point has shape {zero_point.shape}; it must be a scalar"
        )
    return sums_less(e, plain, x, zero_point.viewed((), ()), (1, *x.shape[1:]))


def _plain_conv(e: Emitter, x: Tensor, *, filters: Any, window: Any, **scaling: Any) -> Tensor:
    [layer], w = _spatial_layers("conv", filters, window), Window(**window)
    pads = w.pads_for(x.shape)
    sizes = Windows(w.kernel, w.strides, pads, w.dilations, False, True).output_sizes(x.shape[2:])
    return _convolve(e, layer, x, sizes, [before for before, _ in pads], **scaling)


def transposed_sizes(
    w: Window, shape: Sequence[int], extra: Sequence[int], wanted: Sequence[int] | None
) -> tuple[list[int], list[int]]:
    """The spatial sizes of a transposed convolution's result, and what is cropped before each."""
    sizes, crops = [], []
    for axis, size in enumerate(w.spatial(shape)):
        stride, (before, after) = w.strides[axis], w.pads[axis]
        whole = stride * (size - 1) + w.extents[axis] + extra[axis]
        length = whole - before - after
        if wanted or w.same:
            length = wanted[axis] if wanted else size * stride
            before = w.split(max(whole - length, 0))[0]
            if not 0 < length <= whole + max(stride - 1 - extra[axis], 0):
                raise ValueError(f"an input of shape {shape} cannot give output_shape {wanted}")
        sizes.append(length)
        crops.append(before)
    return sizes, crops


def _conv_transpose(
    e: Emitter,
    x: Tensor,
    *,
    filters: Any,
    window: Any,
    extra: Sequence[int],
    wanted: Sequence[int] | None,
    **scaling: Any,
) -> Tensor:
    """The pads crop the result, and `extra` lengthens it. Or it has the `wanted` sizes."""
    [layer], w = _spatial_layers("conv_transpose", filters, window), Window(**window)
    sizes, crops = transposed_sizes(w, x.shape, extra, wanted)
    return _convolve(e, layer, x, sizes, crops, **scaling)


def _conv_transpose_to(
    e: Emitter, x: Tensor, sizes: Array, *, window: Any, **attributes: Any
) -> Tensor:
    """The result has the spatial `sizes`. It is cropped evenly, with an odd one at the end."""
    wanted, window = integers(sizes), window | {"same": "upper"}
    return _conv_transpose(
        e, x, window=window, extra=[0] * len(wanted), wanted=wanted, **attributes
    )


def linear_layers(filters: dict[str, Any], **_: Any) -> list[Layer]:
    """The weights are (..., out, in): one matrix, or a stack of them."""
    outputs, inputs = filters["weights"].shape[-2:]
    return [
        Layer("conv", **filters | {"weights": matrix}, strides=(1,), dilations=(1,))
        for matrix in filters["weights"].reshape(-1, outputs, 1, 1, inputs)
    ]


def _as_rows(x: Tensor) -> Tensor:
    return x.stored_as((x.size // x.shape[-1], 1, 1, x.shape[-1]))


def _linear(e: Emitter, x: Tensor, zero_point: Tensor | None = None, **attributes: Any) -> Tensor:
    def plain(codes: Tensor) -> Tensor:
        return _plain_linear(e, codes, **attributes)

    if zero_point is None or not x.rank:
        return plain(x)
    row = (1, *x.shape[-1:])[-min(x.rank, 2) :]
    return sums_less(
        e, plain, x, align(e, zero_point, x.sliced(x.rank - 1, slice(1)), axis=-2), row
    )


def _plain_linear(
    e: Emitter, x: Tensor, *, filters: Any, least_rank: int, **scaling: Any
) -> Tensor:
    """x @ weights.T. The result has at least `least_rank` dimensions, as a bias may."""
    layers, (*stack, outputs, inputs) = linear_layers(filters), filters["weights"].shape
    if x.shape[-1:] != (inputs,):
        raise ValueError(f"its input has shape {x.shape}; its last dimension must be {inputs}")
    x = x.broadcast((1,) * (least_rank - x.rank) + x.shape)
    if not stack:  # the rows may lie in any order
        order = [*(axis for axis in x.order if axis != x.rank - 1), x.rank - 1]
        y = e.empty((*x.shape[:-1], outputs), e.dtype, order)
        step = _step(e, layers[0], _as_rows(y), _as_rows(e.dense(x, order)), **scaling)
        e.emit(step, work_each=inputs)
        return y

    batch, matrix = broadcast_shape(tuple(stack), x.shape[:-2]), x.shape[-2:]
    y = e.empty((*batch, *matrix[:-1], outputs), e.dtype)
    e.spend(math.prod(batch) * _WORK_OF_A_STEP)
    x, steps = e.dense(x).broadcast((*batch, *matrix)), []
    which = np.broadcast_to(np.arange(len(layers)).reshape(stack), batch)
    for index in itertools.product(*map(range, batch)):
        result, rows = (_as_rows(_at(tensor, index)) for tensor in (y, x))
        steps.append(_step(e, layers[which[index]], result, rows, **scaling))
    e.emit(*steps, work_each=inputs)
    return y


def _at(x: Tensor, index: Sequence[int]) -> Tensor:
    start = sum(i * stride for i, stride in zip(index, x.strides, strict=False))
    return x.viewed(x.shape[len(index) :], x.strides[len(index) :], start)


OPERATORS = {
    "conv": Operator(_conv, layers=partial(_spatial_layers, "conv")),
    "conv_transpose": Operator(_conv_transpose, layers=partial(_spatial_layers, "conv_transpose")),
    "conv_transpose_to": Operator(
        _conv_transpose_to, 1, layers=partial(_spatial_layers, "conv_transpose")
    ),
    "linear": Operator(_linear, layers=linear_layers),
}

"""Pools and means, of codes or of floats. An average of codes has an `input` and an `output`, and
may have the `rounding` "tflite"."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._backends.backend import Array
from ..._build.abi import CONSTANTS
from ..._ops.checks import CODE_RANGES
from ..._ops.elementwise import UNQUANTIZED, Quantization
from ..._ops.pool_windows import Windows, pool_layout, windows
from ..emitter import Emitter
from ..tensors import Tensor
from ..window import Window
from .movement import axes_of, without_axes
from .numbers import FLOAT64, calculate, mean, reduce, reduce_windows
from .operator import Operator
from .padding import padded

_INT64 = np.dtype(np.int64)


def _windows(x: Tensor, window: Any, ceil_mode: bool, counts_padding: bool = False) -> Windows:
    w = Window(**window)
    sizes = w.kernel, w.strides, w.pads_for(x.shape), w.dilations
    return windows(len(w.kernel), *sizes, ceil_mode, counts_padding)


def _pool_codes(
    e: Emitter,
    kind: str,
    x: Tensor,
    geometry: Windows,
    input: Quantization = UNQUANTIZED,
    output: Quantization = UNQUANTIZED,
    gives_indices: bool = False,
    **params: Any,
) -> Tensor:
    layout = pool_layout(x.shape, x.strides, geometry)
    shape = [layout.y_shape[axis] for axis in layout.logical]
    y = e.empty(shape, x.dtype, layout.order)
    indices = e.empty(shape, _INT64, layout.order) if gives_indices else None
    source = e.dense(x, layout.order).stored_as(layout.x_sizes).quantized(input)
    result = y.stored_as(layout.y_sizes).quantized(output)
    step = e.step(kind, result, source, indices, windows=geometry, **params)
    e.emit(step, work_each=math.prod(geometry.kernel))
    return indices or y


def _average_codes(
    e: Emitter,
    x: Tensor,
    geometry: Windows,
    tflite_flags: int,
    rounding: str | None = None,
    **scaling: Any,
) -> Tensor:
    if rounding is None:
        return _pool_codes(e, "average_pool", x, geometry, **scaling)
    return _pool_codes(e, "average_tflite", x, geometry, flags=tflite_flags, **scaling)


def _pool_numbers(
    e: Emitter, x: Tensor, geometry: Windows, function: str, padding: float, beyond: float
) -> Tensor:
    """One axis at a time. `beyond` is what a window finds past the padding, with `ceil_mode`."""
    counts = geometry.output_sizes(x.shape[2:])
    if min(counts) < 1:
        raise ValueError(f"its input has shape {x.shape}, too small for the window")
    for axis, count, kernel, stride, (before, after), dilation in zip(
        range(2, x.rank), counts, *geometry[:4], strict=True
    ):
        overhang = (
            (count - 1) * stride + (kernel - 1) * dilation + 1 - before - after - x.shape[axis]
        )
        for pair, fill in ((before, after), padding), ((0, max(overhang, 0)), beyond):
            pairs = [pair if i == axis else (0, 0) for i in range(x.rank)]
            x = padded(e, x, pairs, "constant", np.array(fill, x.dtype))
        firsts = x.sliced(axis, slice(0, (count - 1) * stride + 1, stride))
        dtype = FLOAT64 if function == "add" else x.dtype
        x = reduce_windows(e, firsts, kernel, dilation * x.strides[axis], function, dtype)
    return x


def _max_pool(e: Emitter, x: Tensor, *, window: Any, ceil_mode: bool) -> Tensor:
    geometry = _windows(x, window, ceil_mode)
    if x.dtype in CODE_RANGES:
        return _pool_codes(e, "max_pool", x, geometry)
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -math.inf
    return _pool_numbers(e, x, geometry, "maximum", lowest, lowest)


def _max_pool_indices(
    e: Emitter, x: Tensor, *, window: Any, ceil_mode: bool, column_major: bool
) -> Tensor:
    """They count through the whole tensor, and not through one plane."""

    def apply(function: str, a: Tensor, b: Any) -> Tensor:
        other = b if isinstance(b, Tensor) else e.constant(np.asarray(b, _INT64))
        return calculate(e, a, other, function=function)

    indices = _pool_codes(e, "max_pool", x, _windows(x, window, ceil_mode), gives_indices=True)
    if column_major and x.rank == 4:  # row * width + column becomes column * height + row
        height, width = x.shape[2:]
        rows = apply("multiply", apply("divide", indices, width), 1 - width * height)
        indices = apply("add", apply("multiply", indices, height), rows)
    e.spend(2 * x.shape[0] * x.shape[1])
    planes = np.arange(x.shape[0] * x.shape[1], dtype=_INT64) * math.prod(x.shape[2:])
    return apply("add", indices, planes.reshape(*x.shape[:2], *[1] * (x.rank - 2)))


def _plane_maximum(e: Emitter, x: Tensor) -> Tensor:
    if x.dtype in CODE_RANGES and x.rank in (3, 4):
        return _pool_codes(e, "max_pool", x, windows(x.rank - 2, x.shape[2:]))
    return reduce(e, x, range(2, x.rank), "maximum", x.dtype)


def _average_pool(
    e: Emitter, x: Tensor, *, window: Any, ceil_mode: bool, counts_padding: bool, **scaling: Any
) -> Tensor:
    geometry = _windows(x, window, ceil_mode, counts_padding)
    if scaling:
        return _average_codes(e, x, geometry, 0, **scaling)
    sums, one = _pool_numbers(e, x, geometry, "add", 0, 0), e.constant(np.ones((), FLOAT64))
    counts = one
    for i, size in enumerate(x.shape[2:]):  # a window's area is the product of its sides
        parts: list[Any] = [sizes[i : i + 1] for sizes in geometry[:4]]
        line = Windows._make([*parts, *geometry[4:]])
        sides = _pool_numbers(e, one.broadcast((1, 1, size)), line, "add", counts_padding, 0)
        sides = e.reshape(sides, (sides.size, *[1] * (x.rank - 3 - i)))
        counts = calculate(e, counts, sides, function="multiply")
    return calculate(e, sums, counts, function="divide", dtype=x.dtype)


def _mean(
    e: Emitter, x: Tensor, *, axes: Sequence[int] | None, keep: bool, **scaling: Any
) -> Tensor:
    """`axes` is None for the spatial ones, however many there are."""
    chosen = list(range(2, x.rank)) if axes is None else axes_of(axes, x.rank)
    average = partial(_average_codes, tflite_flags=CONSTANTS["QK_MEAN"], **scaling)
    y = _pool_axes(e, x, chosen, average) if scaling else mean(e, x, chosen)
    return y if keep else without_axes(y, chosen)


def _sum_codes(e: Emitter, x: Tensor, *, axes: Sequence[int], keep: bool, **scaling: Any) -> Tensor:
    chosen = axes_of(axes, x.rank)
    total = partial(_average_codes, tflite_flags=CONSTANTS["QK_SUM"], rounding="tflite", **scaling)
    y = _pool_axes(e, x, chosen, total)
    return y if keep else without_axes(y, chosen)


def reduce_axes(e: Emitter, x: Tensor, *, axes: Sequence[int], keep: bool, function: str) -> Tensor:
    """`function` is "add", "product", "maximum" or "minimum", of plain numbers."""
    chosen = axes_of(axes, x.rank)
    if function == "maximum" and x.dtype in CODE_RANGES:
        y = _pool_axes(e, x, chosen, lambda e, rows, whole: _pool_codes(e, "max_pool", rows, whole))
    else:
        y = reduce(e, x, chosen, function, x.dtype)
    return y if keep else without_axes(y, chosen)


def _size_product(e: Emitter, sizes: Array, *, axes: Sequence[int], keep: bool) -> Tensor:
    """Of integers that are known before the run, as when a model multiplies some of its sizes."""
    e.spend(sizes.size)
    product = sizes.prod(tuple(axes_of(axes, sizes.ndim)), sizes.dtype, keepdims=keep)
    return e.constant(np.asarray(product))


def _pool_axes(
    e: Emitter, x: Tensor, axes: Sequence[int], pool: Callable[[Emitter, Tensor, Windows], Tensor]
) -> Tensor:
    """One window for each row, once the reduced axes are neighbours in memory."""
    start = min((i for i, axis in enumerate(x.order) if axis in axes), default=0)
    outer = x.order[:start]
    inner = [axis for axis in x.order[start:] if axis not in axes]
    order = [*outer, *(axis for axis in x.order if axis in axes), *inner]
    batch, count, channels = (math.prod(x.shape[i] for i in part) for part in (outer, axes, inner))
    rows = e.dense(x, order).stored_as((batch, count, channels)).transposed((0, 2, 1))
    y = pool(e, rows, windows(1, count))
    shape = [1 if axis in axes else x.shape[axis] for axis in order]
    return y.stored_as(shape).transposed([order.index(axis) for axis in range(x.rank)])


OPERATORS = {
    "max_pool": Operator(_max_pool),
    "max_pool_indices": Operator(_max_pool_indices),
    "plane_maximum": Operator(_plane_maximum),
    "average_pool": Operator(_average_pool),
    "mean": Operator(_mean),
    "sum_codes": Operator(_sum_codes),
    "reduce": Operator(reduce_axes),
    "size_product": Operator(_size_product, 0),
}

"""Reductions of plain numbers along axes that are inputs, running sums, and arg max's relatives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._backends.backend import Array
from ..._ops.checks import axis_index
from ..emitter import Emitter
from ..tensors import Tensor
from .movement import axes_of, integers, without_axes
from .numbers import FLOAT64, INT64, calculate, mean, reduce, reduce_windows
from .operator import Operator
from .padding import padded
from .pools import reduce_axes
from .scores import arg_max

_TERMS = 16  # of one pass of a running sum


def _wide(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type of partial results, so that floats are rounded only once."""
    return dtype if dtype.kind in "biu" else FLOAT64


def _narrowed(e: Emitter, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    return x if x.dtype == dtype else calculate(e, x, function="cast", dtype=dtype)


def _of_nothing(function: str, dtype: np.dtype[Any]) -> Array:
    low, high, undefined = -math.inf, math.inf, math.nan
    if dtype.kind == "b":
        low, high, undefined = 0, 1, 0
    elif dtype.kind in "iu":
        low, high, undefined = np.iinfo(dtype).min, np.iinfo(dtype).max, 0
    values = {"add": 0, "product": 1, "maximum": low, "minimum": high, "mean": undefined}
    return np.array(values[function], dtype)


def _reduction(
    e: Emitter, x: Tensor, axes: Array, *, function: str, keep: bool, all_if_none: bool
) -> Tensor:
    """`function` is "add", "product", "maximum", "minimum" or "mean"."""
    chosen = axes_of(integers(axes), x.rank) if axes.size or all_if_none else []
    if not chosen:
        return x
    if not x.size:
        shape = tuple(1 if axis in chosen else size for axis, size in enumerate(x.shape))
        e.check_size(shape, x.dtype)
        y = e.constant(_of_nothing(function, x.dtype)).broadcast(shape)
    elif function == "mean":
        y = mean(e, x, chosen)
    elif len(chosen) > 1 and function in ("add", "product"):
        y = _narrowed(e, reduce(e, x, chosen, function, _wide(x.dtype)), x.dtype)
    else:
        y = reduce_axes(e, x, axes=chosen, keep=True, function=function)
    return y if keep else without_axes(y, chosen)


def _running_sum(e: Emitter, x: Tensor, along: Array, *, exclusive: bool, reverse: bool) -> Tensor:
    """Each pass adds windows of 16 sums, so an element covers the last 16 terms, then 256..."""
    if along.size != 1:
        raise ValueError(f"it has {along.size} axes; it must have one")
    axis = axis_index("axis", integers(along)[0], x.rank)
    length, dtype, direction = x.shape[axis], x.dtype, slice(None, None, -1 if reverse else 1)

    def after_zeros(x: Tensor, count: int) -> Tensor:
        pairs = [(count * (i == axis), 0) for i in range(x.rank)]
        return padded(e, x, pairs, "constant", np.zeros((), x.dtype)).sliced(axis, slice(length))

    x, covered = after_zeros(x.sliced(axis, direction), exclusive), 1
    while covered < length and x.size:
        taps = min(_TERMS, -(-length // covered))
        firsts = after_zeros(x, (taps - 1) * covered)
        x = reduce_windows(e, firsts, taps, covered * firsts.strides[axis], "add", _wide(dtype))
        covered *= taps
    return _narrowed(e, x, dtype).sliced(axis, direction)


def _arg_extreme(
    e: Emitter, x: Tensor, *, axis: int, smallest: bool, last: bool, keep: bool
) -> Tensor:
    """Where the largest element is, or the smallest. Of equals it takes the first, or the last."""
    axis = axis_index("axis", axis, x.rank)
    if smallest:  # -1 - x reverses the order of integers of any type, and never overflows
        start = np.array(-1 if x.dtype.kind in "iu" else 0).astype(x.dtype)
        x = calculate(e, e.constant(start), x, function="subtract")
    y = arg_max(e, x.sliced(axis, slice(None, None, -1 if last else 1)), axis=axis)
    if last:
        y = calculate(e, e.constant(np.array(x.shape[axis] - 1, INT64)), y, function="subtract")
    return e.reshape(y, (*x.shape[:axis], 1, *x.shape[axis + 1 :])) if keep else y


OPERATORS = {
    "reduction": Operator(_reduction, 1),
    "running_sum": Operator(_running_sum, 1),
    "arg_extreme": Operator(_arg_extreme),
}

"""Arithmetic on what a model leaves unquantized, in any type."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._backends.backend import Array
from ..._build.abi import CONSTANTS
from ..._ops.checks import axis_index
from ..._ops.layout import inverse
from ..emitter import Emitter, leader
from ..tensors import Tensor, broadcast_shape
from .arithmetic import arithmetic, has_kernel
from .movement import gather, integers
from .operator import Operator

BOOL, UINT8, INT64, FLOAT32, FLOAT64 = map(np.dtype, ("?", "u1", "i8", "f4", "f8"))
PREDICATES = frozenset({"equal", "less", "less_or_equal", "is_nan"})


def calculate(
    e: Emitter,
    x: Tensor,
    other: Tensor | None = None,
    *,
    function: str,
    alpha: float = 0.0,
    dtype: np.dtype[Any] | None = None,
) -> Tensor:
    """`function` is a QK_FUNCTION_*. The operands are both floats, or both integers.

    Unless it is given a type, the result has that of x, or is bool if the function is a predicate.
    """
    if dtype is None:
        dtype = BOOL if function in PREDICATES else x.dtype
    whole = broadcast_shape(x.shape, (other or x).shape)
    e.check_size(whole, dtype)
    # What the operands only repeat, such as the rows of a mask, is worked out once.
    operands = [operand.unrepeated() for operand in (x, other) if operand]
    if other and has_kernel(function, operands[0], operands[1], dtype):
        y = arithmetic(e, operands[0], operands[1], function)
    else:
        shape = broadcast_shape(operands[0].shape, operands[-1].shape)
        y = e.empty(shape, dtype, leader(*operands).broadcast(shape).order)
        spread = [operand.broadcast(shape) for operand in operands]
        e.emit(e.step("calculate", y, *spread, function=function, alpha=alpha))
    return y if y.shape == whole else y.broadcast(whole)


def _bits(x: Tensor) -> Tensor:
    return x._replace(dtype=np.dtype(f"u{x.dtype.itemsize}"))


def where(e: Emitter, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """b + (a - b) * condition on their bits, as integers that wrap. So it is exact for any type."""
    change = calculate(e, _bits(a), _bits(b), function="subtract")
    change = calculate(e, change, condition, function="multiply")
    return calculate(e, _bits(b), change, function="add")._replace(dtype=a.dtype)


def reduce_windows(
    e: Emitter, firsts: Tensor, taps: int, tap_step: int, function: str, dtype: np.dtype[Any]
) -> Tensor:
    """Combines each element with those that follow it `tap_step` bytes apart."""
    y = e.empty(firsts.shape, dtype, firsts.order)
    step = e.step("calculate", y, firsts, function=function, taps=taps, tap_step=tap_step)
    e.emit(step, work_each=taps)
    return y


def reduce(
    e: Emitter, x: Tensor, axes: Sequence[int], function: str, dtype: np.dtype[Any]
) -> Tensor:
    """It keeps the axes, with a size of 1."""
    for axis in axes:
        if not x.shape[axis]:
            raise ValueError(f"its input has shape {x.shape}, and axis {axis} must not be empty")
        firsts = x.sliced(axis, slice(1))
        x = reduce_windows(e, firsts, x.shape[axis], x.strides[axis], function, dtype)
    return x


def look_up_numbers(e: Emitter, x: Tensor, table: Tensor) -> Tensor:
    """x has one byte an element, and the table has an entry for each."""
    order = tuple(range(x.rank)) if e.is_output else x.order
    indices = e.dense(x, order).transposed(order)._replace(dtype=UINT8)
    return gather(e, table, indices, axis=0).transposed(inverse(order))


def _cast(e: Emitter, x: Tensor) -> Tensor:
    if f"QK_TYPE_{x.dtype.name.upper()}" not in CONSTANTS:  # a type of 8 bits or fewer
        values = np.arange(256, dtype=UINT8).view(x.dtype)
        wide = values.astype(FLOAT32 if "float" in x.dtype.name else np.int16)
        x = look_up_numbers(e, x, e.constant(wide))
    return calculate(e, x, function="cast", dtype=e.dtype)


def _range(e: Emitter, start: Array, limit: Array, step: Array) -> Tensor:
    if not start.size == limit.size == step.size == 1:
        raise ValueError("its start, limit and step must be single numbers")
    wide = INT64 if e.dtype.kind in "iu" else FLOAT64
    first, end, delta = (value.astype(wide).item() for value in (start, limit, step))
    if not delta or not math.isfinite(first + end + delta):
        raise ValueError(f"it cannot count from {first} to {end} in steps of {delta}")
    count = max(-((first - end) // delta) if wide == INT64 else math.ceil((end - first) / delta), 0)
    e.spend(2 * count)
    return e.constant((np.arange(count, dtype=wide) * delta + first).astype(e.dtype))


def _triangle(e: Emitter, x: Tensor, shift: Array, *, upper: bool) -> Tensor:
    """Zeros below a diagonal of each matrix, or above it. `shift` moves it to the right."""
    if x.rank < 2 or shift.size != 1:
        raise ValueError(f"it has {shift.size} diagonals for the shape {x.shape}")
    rows, columns = x.shape[-2:]
    e.spend(rows + columns)
    diagonal = np.arange(rows, dtype=INT64)[:, None] + min(max(integers(shift)[0], -rows), columns)
    places = e.constant(diagonal), e.constant(np.arange(columns, dtype=INT64))
    kept = calculate(e, *places[:: 1 if upper else -1], function="less_or_equal")
    return calculate(e, _bits(x), kept, function="multiply")._replace(dtype=x.dtype)


def _one_hot(e: Emitter, indices: Tensor, values: Tensor, depth: Array, *, axis: int) -> Tensor:
    """`values` are for off and on. An index may count from the end; one out of range is off."""
    if depth.size != 1 or values.shape != (2,) or (count := int(depth.item())) < 1:
        raise ValueError("it needs one positive depth, and two values")
    axis = axis_index("axis", axis, indices.rank + 1)
    e.spend(2 * count)
    indices = e.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    places = np.arange(count, dtype=INT64).reshape(count, *[1] * (indices.rank - 1 - axis))
    hits = (
        calculate(e, indices, e.constant(p), function="equal") for p in (places, places - count)
    )
    return gather(e, values, calculate(e, *hits, function="maximum", dtype=UINT8), axis=0)


def _parse(e: Emitter, strings: Array) -> Tensor:
    return e.constant(strings.astype(e.dtype))


def _softmax(
    e: Emitter, x: Tensor, *, axis: int, scale: float | None, flatten: bool = False
) -> Tensor:
    """With a scale, x is codes, whose distances from the largest index a table of powers.

    With `flatten`, the axis and all that follow it count as one.
    """
    axis = axis_index("axis", axis, x.rank)
    axes = range(axis, x.rank) if flatten else [axis]
    if not x.size:
        return e.empty(x.shape, e.dtype)
    top = reduce(e, x, axes, "maximum", x.dtype)
    if scale is None:
        terms = calculate(
            e, calculate(e, x, top, function="subtract", dtype=FLOAT64), function="exp"
        )
    else:
        powers = calculate(e, e.constant(np.arange(256) * -scale), function="exp")
        terms = look_up_numbers(e, calculate(e, top, x, function="subtract", dtype=UINT8), powers)
    total = reduce(e, terms, axes, "add", FLOAT64)
    return calculate(e, terms, total, function="divide", dtype=e.dtype)


def mean(e: Emitter, x: Tensor, axes: Sequence[int], dtype: np.dtype[Any] | None = None) -> Tensor:
    """It keeps the axes. The result has x's type, unless it is given another."""
    dtype = x.dtype if dtype is None else dtype
    if not axes:
        return calculate(e, x, function="cast", dtype=dtype)
    count = e.constant(np.array(math.prod(x.shape[axis] for axis in axes), FLOAT64))
    return calculate(e, reduce(e, x, axes, "add", FLOAT64), count, function="divide", dtype=dtype)


OPERATORS = {
    "calculate": Operator(calculate),
    "where": Operator(where),
    "triangle": Operator(_triangle, 1),
    "one_hot": Operator(_one_hot, 2),
    "range": Operator(_range, 0),
    "cast": Operator(_cast),
    "parse": Operator(_parse, 0),
    "softmax": Operator(_softmax),
    "look_up_numbers": Operator(lambda e, x, table: look_up_numbers(e, x, e.constant(table))),
}

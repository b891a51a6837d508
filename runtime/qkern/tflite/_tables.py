"""Functions of one element. However many of them follow 8-bit codes, they come to one table."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .._backends.backend import Array
from .._ops.activations import all_codes
from .._ops.checks import CODE_RANGES
from ._operation import UNBOUNDED, Operation
from ._quantization import UINT8, Bounds


def as_table(op: Operation, codes: int) -> tuple[int, Array]:
    """The earliest node of which `codes` is a function, element by element, and that function."""
    node = op.draft.node(codes)
    if node.operator == "look_up":
        return node.inputs[0], node.attributes["table"]
    return codes, all_codes(node.dtype)


def look_up(op: Operation, codes: int, table: Array) -> int:
    codes, first = as_table(op, codes)
    table = table[first.view(UINT8)]
    if table.dtype == op.draft.node(codes).dtype and (table == all_codes(table.dtype)).all():
        return codes
    operator = "look_up" if table.dtype in CODE_RANGES else "look_up_numbers"
    return op.emit(operator, [codes], table.dtype, table=np.array(table))


def map_floats(op: Operation, function: Callable[[int], int]) -> int:
    """`function` of the first input. If that came from codes, it is run on all 256, at once."""
    node = op.draft.node(op.node())
    if node.operator in ("dequantize", "cast", "look_up_numbers"):
        dtype = op.draft.node(node.inputs[0]).dtype
        if dtype in CODE_RANGES:
            codes = op.store(all_codes(dtype), dtype)
            floats = op.emit(node.operator, [codes], node.dtype, **node.attributes)
            return look_up(op, node.inputs[0], op.value(function(floats), "table"))
    return function(op.node())


def map_pairs(op: Operation, function: Callable[[int, int], int]) -> int:
    """`function` of the first two inputs, which are codes.

    It is one table if they are functions of the same codes, as in x * LOGISTIC(x), or if one of
    them is a single constant.
    """
    sources, tables = set(), []
    for index, other in (0, 1), (1, 0):
        node = op.node(index)
        value = op.draft.value(node)
        # A constant of more dimensions than the other operand would add to those of the result.
        if value is not None and value.size == 1 and value.ndim <= len(op.input(other).shape):
            tables.append(value.reshape(()))
        else:
            source, table = as_table(op, node)
            sources.add(source)
            tables.append(table)
    if len(sources) != 1:
        return function(op.node(0), op.node(1))
    results = function(*(op.store(table, table.dtype) for table in tables))
    return look_up(op, sources.pop(), op.value(results, "table"))


def clamped(op: Operation, numbers: int, bounds: Bounds) -> int:
    dtype = op.draft.node(numbers).dtype
    for function, bound in zip(("maximum", "minimum"), bounds, strict=True):
        if math.isfinite(bound):
            numbers = op.calculate(
                function, numbers, op.store(np.array(bound).astype(dtype), dtype)
            )
    return numbers


def activated(op: Operation, result: int) -> int:
    """With the fused activation, for an operator whose node takes none."""
    if op.activation == UNBOUNDED or op.output.dtype not in CODE_RANGES:
        return clamped(op, result, op.activation)
    bounds = op.output_quantization.code_bounds(op.activation)
    return look_up(op, result, all_codes(op.output.dtype).clip(*bounds))

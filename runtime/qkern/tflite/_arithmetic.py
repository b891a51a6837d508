"""Arithmetic with two operands, and the small operators on plain numbers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ._operation import Lowering, Operation
from ._quantization import FLOAT64
from ._tables import activated, map_floats, map_pairs


def _of_numbers(function: str, op: Operation) -> int:
    return activated(op, op.calculate(function, op.node(0), op.node(1)))


def _combine(operator: str, function: str, op: Operation) -> int:
    if not op.takes_codes(0, 1):
        return _of_numbers(function, op)
    y, inputs = op.output_quantization, (op.quantization(0).pair, op.quantization(1).pair)
    scaling = {"inputs": inputs, "output": y.pair, "bounds": y.code_bounds(op.activation)}
    return map_pairs(op, lambda a, b: op.emit(operator, [a, b], **scaling, rounding="tflite"))


def _extreme(function: str, op: Operation) -> int:
    """It compares codes as they are."""
    if not op.takes_codes(0, 1):
        return _of_numbers(function, op)
    return map_pairs(op, partial(op.calculate, function))


def _squared_difference(op: Operation) -> int:
    difference = op.calculate("subtract", op.node(0), op.node(1))
    return op.calculate("multiply", difference, difference)


def _unquantized(lowering: Lowering, op: Operation) -> int | list[int]:
    if op.takes_codes(0, 1):
        raise ValueError(f"it is not supported for {op.output.dtype}")
    return lowering(op)


def _floor_div(op: Operation) -> int:
    """A float64 holds the quotient of two int32 closely enough to round it down."""
    a, b = (op.emit("cast", [op.node(index)], FLOAT64) for index in (0, 1))
    return op.emit("cast", [op.calculate("floor", op.calculate("divide", a, b))], op.output.dtype)


def _floor_mod(op: Operation) -> int:
    if op.output.dtype.kind == "f":
        raise ValueError(f"it is not supported for {op.output.dtype}")
    return op.calculate(
        "subtract", op.node(0), op.calculate("multiply", _floor_div(op), op.node(1))
    )


def _of_floats(function: Callable[[Operation, int], int], op: Operation) -> int:
    if not op.takes_floats():
        raise ValueError(f"it is not supported for {op.output.dtype}")
    return map_floats(op, partial(function, op))


def _function(name: str) -> Lowering:
    return partial(_of_floats, lambda op, x: op.calculate(name, x))


def _negated(op: Operation, x: int) -> int:
    return op.calculate("multiply", x, op.store(-1, op.output.dtype))


def _inverse_root(op: Operation, x: int) -> int:
    return op.calculate("divide", op.store(1, op.output.dtype), op.calculate("sqrt", x))


LOWERINGS: dict[str, Lowering] = {
    "ADD": partial(_combine, "add", "add"),
    "SUB": partial(_combine, "sub", "subtract"),
    "MUL": partial(_combine, "mul", "multiply"),
    "MAXIMUM": partial(_extreme, "maximum"),
    "MINIMUM": partial(_extreme, "minimum"),
    "DIV": partial(_unquantized, partial(_of_numbers, "divide")),
    "FLOOR_DIV": partial(_unquantized, _floor_div),
    "FLOOR_MOD": partial(_unquantized, _floor_mod),
    "SQUARED_DIFFERENCE": partial(_unquantized, _squared_difference),
    "SQRT": _function("sqrt"),
    "FLOOR": _function("floor"),
    "CEIL": _function("ceil"),
    "ROUND": _function("round"),
    "NEG": partial(_of_floats, _negated),
    "RSQRT": partial(_of_floats, _inverse_root),
    "SQUARE": partial(_of_floats, lambda op, x: op.calculate("multiply", x, x)),
}

"""Comparisons, logic, and the operators that choose elements by them, such as Where."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from .._graph.operators.numbers import BOOL
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, INT64
from ._values import Deferred, Stored, Value


def _compare(function: str, node: Operation, swapped: bool = False) -> Value:
    node.common_type()
    a, b = node.input(0).plain(), node.input(1).plain()
    return node.calculate(function, b, a) if swapped else node.calculate(function, a, b)


def _truths(node: Operation, index: int) -> Stored:
    if (value := node.input(index)).dtype != BOOL:
        raise node.refusal(index, f"its input is {value.dtype}; it must be bool")
    return value.plain()


def _logic(function: str, node: Operation) -> Value:
    return node.calculate(function, _truths(node, 0), _truths(node, 1))


def _is_inf(node: Operation) -> Value:
    x = node.floats(0).plain()
    negative, positive = (node.attributes[f"detect_{sign}"] for sign in ("negative", "positive"))
    if negative and positive:
        x = node.calculate("absolute", x)
    return node.calculate("equal", x, math.inf if positive else -math.inf if negative else math.nan)


def _where(node: Operation) -> Value:
    condition, dtype = _truths(node, 0), node.common_type(1, 2)

    def choose(a: Stored, b: Stored) -> Stored:
        return node.emit("where", [condition, a, b], a.dtype)

    values = [node.input(1), node.input(2)]
    plain = choose(*(value.plain() for value in values))
    if dtype != FLOAT32:
        return plain
    return Deferred(plain, lambda output, bounds, *codes: choose(*codes), sources=values)


def _trilu(node: Operation) -> Value:
    x, shift = node.input(0).plain(), node.optional(1) or node.store(np.zeros((), INT64))
    return node.emit("triangle", [x, shift.plain()], x.dtype, upper=bool(node.attributes["upper"]))


def _one_hot(node: Operation) -> Value:
    indices, depth, values = (node.input(index).plain() for index in range(3))
    inputs = [node.cast(indices, INT64), values, depth]
    return node.emit("one_hot", inputs, values.dtype, axis=node.attributes["axis"])


LOWERINGS: dict[str, Lowering] = {
    "Equal": partial(_compare, "equal"),
    "Less": partial(_compare, "less"),
    "LessOrEqual": partial(_compare, "less_or_equal"),
    "Greater": partial(_compare, "less", swapped=True),
    "GreaterOrEqual": partial(_compare, "less_or_equal", swapped=True),
    "And": partial(_logic, "minimum"),
    "Or": partial(_logic, "maximum"),
    "Xor": partial(_logic, "subtract"),  # whatever is not 0 is stored as true
    "Not": lambda node: node.calculate("equal", _truths(node, 0), False),
    "IsNaN": lambda node: node.calculate("is_nan", node.floats(0).plain()),
    "IsInf": _is_inf,
    "Where": _where,
    "OneHot": _one_hot,
    "Trilu": _trilu,
}

"""Activations, arithmetic and Softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._backends.backend import Array
from .._ops.binary import add, mul
from .._ops.tensor import QTensor
from . import _functions
from ._element_types import is_float
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, Quantization
from ._values import Bounds, Deferred, Dequantized, Function, Mapped, Step, Value, on_grid


def _hard_sigmoid(x: Array, alpha: float, beta: float) -> Array:
    return np.asarray(np.clip(x * np.float32(alpha) + np.float32(beta), 0, 1))


# Each takes float32 values, and the node's attributes as keywords.
_ACTIVATIONS: dict[str, Function] = {
    "Elu": lambda x, alpha: np.where(x < 0, alpha * (_functions.exp(x) - 1), x),
    "Erf": _functions.erf,
    "Gelu": _functions.gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "LeakyRelu": lambda x, alpha: np.where(x < 0, x * np.float32(alpha), x),
    "Sigmoid": _functions.sigmoid,
    "Tanh": _functions.tanh,
}


def _in_float32(function: Function, x: Array) -> Array:
    return np.asarray(function(x), FLOAT32)


def _activation(function: Function, node: Operation) -> Value:
    if "approximate" in node.attributes:
        node.choice("approximate", ("none", "tanh"))
    x, function = node.input(0), partial(_in_float32, partial(function, **node.attributes))
    if isinstance(x, Mapped):
        return Mapped(node.label, x.source, function(x.table))
    if x.dtype != FLOAT32:
        raise node.refusal(0, f"its input is {x.dtype}; it must be float32")
    return node.step(function, [x.plain()], FLOAT32)


def _clamp(node: Operation, low: float, high: float) -> Value:
    x, low = node.input(0), min(low, high)
    if x.dtype.kind in "iu":
        low, high = max(low, np.iinfo(x.dtype).min), min(high, np.iinfo(x.dtype).max)
    function = partial(_clip, x.dtype.type(low), x.dtype.type(high))
    if isinstance(x, Mapped):
        return Mapped(node.label, x.source, function(x.table))
    if x.dtype != FLOAT32:
        return node.step(function, [x.plain()], x.dtype)

    def codes(output: Quantization, bounds: Bounds) -> Step:
        return x.codes(output, tuple(np.clip([low, high], *bounds).tolist()))

    return Deferred(node.label, lambda: node.step(function, [x.plain()], FLOAT32), codes)


def _clip(low: Any, high: Any, x: Array) -> Array:
    return np.asarray(np.clip(x, low, high))


def _clip_node(node: Operation) -> Value:
    low, high = (node.optional_constant(index, "bounds") for index in (1, 2))
    return _clamp(
        node, -math.inf if low is None else low.item(), math.inf if high is None else high.item()
    )


def _divide(a: Array, b: Array) -> Array:
    """Integers round towards zero."""
    return np.asarray(a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b)


def _arithmetic(
    function: Function, kernel: Callable[..., QTensor] | None, node: Operation
) -> Value:
    a, b = node.input(0), node.input(1)
    if a.dtype != b.dtype:
        raise node.refusal(a.dtype != FLOAT32, f"its inputs are {a.dtype} and {b.dtype}")

    def floats() -> Step:
        return node.step(function, [a.plain(), b.plain()], a.dtype)

    if table := _as_table(function, node):
        return table
    if not (kernel and isinstance(a, Dequantized) and isinstance(b, Dequantized)):
        return floats()
    first, second = a.quantization, b.quantization.stored_as(a.quantization.dtype)

    def codes(output: Quantization, bounds: Bounds) -> Step:
        call = partial(_binary, kernel, first, second, output, on_grid(bounds, output))
        return node.step(call, [a.codes(first), b.codes(second)], output.dtype)

    return Deferred(node.label, floats, codes, first.dtype)


def _as_table(function: Function, node: Operation) -> Mapped | None:
    """If the operands are scalars, or functions of the same codes, so is the result."""
    tables, sources = [], set()
    for value in (node.input(0), node.input(1)):
        step = value.source if isinstance(value, Mapped) else value
        if isinstance(step, Step) and step.constant is not None and not step.constant.ndim:
            tables.append(value.plain().constant)
        elif isinstance(value, Mapped):
            tables.append(value.table)
            sources.add(value.source)
    if len(tables) == 2 and len(sources) == 1:
        return Mapped(node.label, sources.pop(), function(*tables))
    return None


def _binary(
    kernel: Callable[..., QTensor],
    first: Quantization,
    second: Quantization,
    output: Quantization,
    bounds: Bounds | None,
    a: Array,
    b: Array,
) -> Array:
    x, y = first.attach(a), second.attach(b)
    if a.size < b.size:  # the result has the layout of the first
        x, y = y, x
    return kernel(x, y, output.scale, output.zero_point, activation=bounds).codes


def _softmax(node: Operation) -> Value:
    x, axis = node.input(0), node.attributes["axis"]
    if node.attributes.get("opset", 13) < 13:
        raise ValueError("it needs opset 13 or later")
    if not is_float(x.dtype):
        raise node.refusal(0, f"its input is {x.dtype}; it must be a float, or quantized")
    if isinstance(x, Dequantized):
        powers = _functions.exp(np.arange(256) * -x.quantization.scale)
        return node.step(partial(_softmax_of_codes, axis, powers), [x.source], FLOAT32)
    return node.step(partial(_softmax_of_floats, axis), [x.plain()], x.dtype)


def _softmax_of_codes(axis: int, powers: Array, x: Array) -> Array:
    terms = powers[(x.max(axis, keepdims=True) - x).view(np.uint8)]
    return np.asarray(terms / _functions.total(terms, axis), FLOAT32)


def _softmax_of_floats(axis: int, x: Array) -> Array:
    terms = _functions.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    return np.asarray(terms / _functions.total(terms, axis), x.dtype)


LOWERINGS: dict[str, Lowering] = {
    **{name: partial(_activation, function) for name, function in _ACTIVATIONS.items()},
    "Relu": partial(_clamp, low=0, high=math.inf),
    "Clip": _clip_node,
    "Add": partial(_arithmetic, np.add, add),
    "Mul": partial(_arithmetic, np.multiply, mul),
    "Sub": partial(_arithmetic, np.subtract, None),
    "Div": partial(_arithmetic, _divide, None),
    "Softmax": _softmax,
}

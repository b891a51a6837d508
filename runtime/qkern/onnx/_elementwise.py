"""Activations, arithmetic and Softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ._element_types import is_float
from ._layers import Product
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, Quantization
from ._values import Bounds, Deferred, Dequantized, Mapped, Stored, Value, code_bounds

_Function = Callable[[Operation, Stored], Stored]


def _calculate(function: str, node: Operation, x: Stored, other: Any = None) -> Stored:
    """`other` is a tensor, a number, or None."""
    if other is not None and not isinstance(other, Stored):
        other = node.store(np.array(other, x.dtype))
    alpha = {"alpha": node.attributes["alpha"]} if function in ("elu", "leaky_relu") else {}
    return node.emit("calculate", [x, other] if other else [x], x.dtype, function=function, **alpha)


def _clip(low: float, high: float, node: Operation, x: Stored) -> Stored:
    for function, bound, unbounded in ("maximum", low, -math.inf), ("minimum", high, math.inf):
        x = x if bound == unbounded else _calculate(function, node, x, bound)
    return x


def _hard_sigmoid(node: Operation, x: Stored) -> Stored:
    """The defaults are those of HardSwish, which has no attributes."""
    x = _calculate("multiply", node, x, node.attributes.get("alpha", 1 / 6))
    return _clip(0, 1, node, _calculate("add", node, x, node.attributes.get("beta", 0.5)))


def _gelu(node: Operation, x: Stored) -> Stored:
    functions = {"none": "gelu", "tanh": "gelu_tanh"}
    return _calculate(functions[node.choice("approximate", functions)], node, x)


_ACTIVATIONS: dict[str, _Function] = {
    "Elu": partial(_calculate, "elu"),
    "Erf": partial(_calculate, "erf"),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda node, x: _calculate("multiply", node, x, _hard_sigmoid(node, x)),
    "LeakyRelu": partial(_calculate, "leaky_relu"),
    "Sigmoid": partial(_calculate, "sigmoid"),
    "Tanh": partial(_calculate, "tanh"),
}


def _mapped(node: Operation, source: Stored, table: Stored) -> Mapped:
    return Mapped(node.label, source, node.view(table, 0, "table"))


def _activation(function: _Function, node: Operation) -> Value:
    x = node.input(0)
    if isinstance(x, Mapped):
        return _mapped(node, x.source, function(node, node.store(x.table)))
    if x.dtype != FLOAT32:
        raise node.refusal(0, f"its input is {x.dtype}; it must be float32")
    return function(node, x.plain())


def _clamp(node: Operation, low: float, high: float) -> Value:
    x, low = node.input(0), min(low, high)
    if isinstance(x, Mapped):
        return _activation(partial(_clip, low, high), node)
    plain = _clip(low, high, node, x.plain())
    if x.dtype != FLOAT32:
        return plain

    def within(bounds: Bounds) -> Bounds:
        return tuple(np.clip([low, high], *bounds).tolist())

    return Deferred(plain, lambda output, bounds, codes: codes, sources=[x], pass_on=within)


def _clip_node(node: Operation) -> Value:
    low, high = (node.optional_constant(index, "bounds") for index in (1, 2))
    bounds = -math.inf if low is None else low.item(), math.inf if high is None else high.item()
    if any(map(math.isnan, bounds)):
        raise ValueError("one of its bounds is NaN")
    return _clamp(node, *bounds)


def _arithmetic(function: str, operator: str | None, node: Operation) -> Value:
    """`operator` is the graph's, for codes."""
    a, b = node.input(0), node.input(1)
    if a.dtype != b.dtype:
        raise node.refusal(a.dtype != FLOAT32, f"its inputs are {a.dtype} and {b.dtype}")
    if table := _as_table(function, node):
        return table
    plain = _calculate(function, node, a.plain(), b.plain())
    if function == "add" and (layer := _as_bias(a, b, plain) or _as_bias(b, a, plain)):
        return layer
    if not (operator and isinstance(a, Dequantized) and isinstance(b, Dequantized)):
        return plain
    first, second = a.quantization, b.quantization.stored_as(a.quantization.dtype)

    def make(output: Quantization, bounds: Bounds) -> Stored:
        scaling = {"inputs": (first.pair, second.pair), "output": output.pair}
        operands, limits = [a.codes(first), b.codes(second)], code_bounds(bounds, output)
        return node.emit(operator, operands, output.dtype, **scaling, bounds=limits)

    return Deferred(plain, make, first.dtype)


def _as_bias(product: Value, other: Value, total: Stored) -> Value | None:
    if isinstance(product, Product) and (array := other.plain().constant) is not None:
        return product.with_bias(other, array, total)
    return None


def _as_table(function: str, node: Operation) -> Mapped | None:
    """If the operands are scalars, or functions of the same codes, so is the result."""
    values = node.input(0), node.input(1)
    if not any(isinstance(value, Mapped) for value in values):
        return None
    tables, sources = [], set()
    for value in values:
        stored = value.source if isinstance(value, Mapped) else value
        if isinstance(stored, Stored) and (array := stored.constant) is not None and not array.ndim:
            tables.append(value.plain())
        elif isinstance(value, Mapped):
            tables.append(node.store(value.table))
            sources.add(value.source)
    if len(tables) == 2 and len(sources) == 1:
        return _mapped(node, sources.pop(), _calculate(function, node, *tables))
    return None


def _softmax(node: Operation) -> Value:
    x, axis = node.input(0), node.attributes["axis"]
    if node.attributes.get("opset", 13) < 13:
        raise ValueError("it needs opset 13 or later")
    if not is_float(x.dtype):
        raise node.refusal(0, f"its input is {x.dtype}; it must be a float, or quantized")
    if isinstance(x, Dequantized):
        return node.emit("softmax", [x.source], FLOAT32, axis=axis, scale=x.quantization.scale)
    return node.emit("softmax", [x.plain()], x.dtype, axis=axis, scale=None)


LOWERINGS: dict[str, Lowering] = {
    **{name: partial(_activation, function) for name, function in _ACTIVATIONS.items()},
    "Relu": partial(_clamp, low=0, high=math.inf),
    "Clip": _clip_node,
    "Add": partial(_arithmetic, "add", "add"),
    "Mul": partial(_arithmetic, "multiply", "mul"),
    "Sub": partial(_arithmetic, "subtract", None),
    "Div": partial(_arithmetic, "divide", None),
    "Softmax": _softmax,
}

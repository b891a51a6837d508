"""Activations and arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from .._graph.operators.numbers import FLOAT64
from ._element_types import is_float
from ._layers import Product
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, INT64, Quantization
from ._values import Bounds, Deferred, Dequantized, Mapped, Stored, Value, code_bounds

_Function = Callable[[Operation, Stored], Stored]


def _simple(function: str, node: Operation, x: Stored) -> Stored:
    return node.calculate(function, x)


def _with_alpha(function: str, node: Operation, x: Stored) -> Stored:
    return node.calculate(function, x, alpha=node.attributes["alpha"])


def _clip(low: float, high: float, node: Operation, x: Stored) -> Stored:
    for function, bound, unbounded in ("maximum", low, -math.inf), ("minimum", high, math.inf):
        x = x if bound == unbounded else node.calculate(function, x, bound)
    return x


def _hard_sigmoid(node: Operation, x: Stored) -> Stored:
    """The defaults are those of HardSwish, which has no attributes."""
    x = node.calculate("multiply", x, node.attributes.get("alpha", 1 / 6))
    return _clip(0, 1, node, node.calculate("add", x, node.attributes.get("beta", 0.5)))


def _gelu(node: Operation, x: Stored) -> Stored:
    functions = {"none": "gelu", "tanh": "gelu_tanh"}
    return node.calculate(functions[node.choice("approximate", functions)], x)


def _swish(node: Operation, x: Stored) -> Stored:
    gate = node.calculate("sigmoid", node.calculate("multiply", x, node.attributes["alpha"]))
    return node.calculate("multiply", x, gate)


def _mish(node: Operation, x: Stored) -> Stored:
    return node.calculate("multiply", x, node.calculate("tanh", node.calculate("softplus", x)))


def _selu(node: Operation, x: Stored) -> Stored:
    return node.calculate("multiply", _with_alpha("elu", node, x), node.attributes["gamma"])


def _softsign(node: Operation, x: Stored) -> Stored:
    return node.calculate("divide", x, node.calculate("add", node.calculate("absolute", x), 1))


def _erfc(node: Operation, x: Stored) -> Stored:
    """ONNX has no such operator, but tf2onnx writes one for TensorFlow's GELU."""
    return node.calculate("subtract", node.store(np.ones((), x.dtype)), node.calculate("erf", x))


def _negated(node: Operation, x: Stored) -> Stored:
    return node.calculate("multiply", x, np.array(-1).astype(x.dtype))


_ACTIVATIONS: dict[str, _Function] = {
    **{
        name: partial(_simple, name.lower())
        for name in "Ceil Cos Erf Exp Floor Log Round Sigmoid Sign Sin Softplus Sqrt Tanh".split()
    },
    "Abs": partial(_simple, "absolute"),
    "Elu": partial(_with_alpha, "elu"),
    "com.microsoft.Erfc": _erfc,  # where `_file` puts what ONNX lacks
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda node, x: node.calculate("multiply", x, _hard_sigmoid(node, x)),
    "LeakyRelu": partial(_with_alpha, "leaky_relu"),
    "Log1p": partial(_simple, "log1p"),
    "Mish": _mish,
    "Neg": _negated,
    "Reciprocal": lambda node, x: node.calculate("divide", node.store(np.ones((), x.dtype)), x),
    "Selu": _selu,
    "Softsign": _softsign,
    "Swish": _swish,
}
# Those that take integers too.
_OF_INTEGERS: dict[str, _Function] = {
    **dict.fromkeys(("Ceil", "Floor", "Round"), lambda node, x: x),
    "Abs": lambda node, x: (
        node.calculate("maximum", x, _negated(node, x)) if x.dtype.kind == "i" else x
    ),
    "Neg": _negated,
    "Sign": lambda node, x: _clip(-1 if x.dtype.kind == "i" else 0, 1, node, x),
}


def _mapped(node: Operation, source: Stored, table: Stored) -> Mapped:
    return Mapped(node.label, source, node.view(table, 0, "table"))


def _activation(function: _Function, node: Operation) -> Value:
    x = node.input(0)
    if isinstance(x, Mapped):
        return _mapped(node, x.source, function(node, node.store(x.table)))
    if x.dtype.kind in "iu" and node.label.operator in _OF_INTEGERS:
        return _OF_INTEGERS[node.label.operator](node, x.plain())
    return function(node, node.floats(0).plain())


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
    given = [
        (name, x) for i, name in enumerate(("maximum", "minimum"), 1) if (x := node.optional(i))
    ]
    if not all(bound.plain().is_constant for _, bound in given):
        result = node.input(0)
        for function, bound in given:
            result = _arithmetic(function, None, replace(node, inputs=[result, bound]))
        return result
    low, high = (node.optional_constant(index, "bounds") for index in (1, 2))
    bounds = -math.inf if low is None else low.item(), math.inf if high is None else high.item()
    if any(map(math.isnan, bounds)):
        raise ValueError("one of its bounds is NaN")
    return _clamp(node, *bounds)


def _arithmetic(function: str, operator: str | None, node: Operation) -> Value:
    """`operator` is the graph's, for codes."""
    a, b = node.input(0), node.input(1)
    node.common_type()
    if table := _as_table(function, node):
        return table
    plain = node.calculate(function, a.plain(), b.plain())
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


def _of_many(function: str, operator: str | None, node: Operation) -> Value:
    """From left to right."""
    result = node.input(0)
    for other in node.inputs[1:]:
        result = _arithmetic(function, operator, replace(node, inputs=[result, other]))
    return result


def _mean(node: Operation) -> Value:
    count = node.store(np.array(len(node.inputs), node.floats(0).dtype))
    return _arithmetic("divide", None, replace(node, inputs=[_of_many("add", None, node), count]))


def _mod(node: Operation) -> Value:
    return _arithmetic("remainder" if node.attributes["fmod"] else "modulo", None, node)


def _power(node: Operation) -> Value:
    """The exponent may have another type."""
    x, exponent = node.input(0), node.input(1).plain()
    if x.dtype == exponent.dtype:
        return _arithmetic("power", None, node)
    if not is_float(x.dtype):
        wide = FLOAT64 if is_float(exponent.dtype) else INT64
        result = node.calculate("power", node.cast(x.plain(), wide), node.cast(exponent, wide))
        return node.cast(result, x.dtype)
    exponent = node.cast(exponent, FLOAT64)
    table = _as_table("power", replace(node, inputs=[x, exponent]))
    return table or node.calculate("power", x.plain(), exponent)


def _prelu(node: Operation) -> Value:
    """The slopes never give the result more axes, so a single one counts as a scalar."""
    slopes = node.input(1).plain().constant
    if slopes is not None and slopes.size == 1:
        node = replace(node, inputs=[node.input(0), node.store(slopes.reshape(()))])
    return _arithmetic("prelu", None, node)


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
        return _mapped(node, sources.pop(), node.calculate(function, *tables))
    return None


LOWERINGS: dict[str, Lowering] = {
    **{name: partial(_activation, function) for name, function in _ACTIVATIONS.items()},
    "Relu": partial(_clamp, low=0, high=math.inf),
    "Clip": _clip_node,
    "Add": partial(_arithmetic, "add", "add"),
    "Mul": partial(_arithmetic, "multiply", "mul"),
    "Sub": partial(_arithmetic, "subtract", None),
    "Div": partial(_arithmetic, "divide", None),
    "Pow": _power,
    "Mod": _mod,
    "PRelu": _prelu,
    "Min": partial(_of_many, "minimum", None),
    "Max": partial(_of_many, "maximum", None),
    "Sum": partial(_of_many, "add", "add"),
    "Mean": _mean,
}

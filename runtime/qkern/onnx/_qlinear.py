"""The operators that quantize and dequantize, and those that have both built in."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ._element_types import NUMBERS, element_type, is_float
from ._float_layers import move_axis, times
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, INT32, INT64, UINT8
from ._scaling import dequantize, quantize
from ._values import Stored, Sums, Value


class Form(NamedTuple):
    """A float operator between DequantizeLinear and QuantizeLinear, written as one node."""

    operator: str
    operands: slice  # where they lie among the inputs; a scale and a zero point follow each
    output: int  # where the output's scale lies
    bias: int | None = None
    weight_axis: int = -1


_ROWS = -2  # the axis along which the scales of a product's first operand and result may vary
_ONE, _TWO = slice(0, 1), slice(0, 4, 3)
FORMS = {
    "QLinearConv": Form("Conv", _TWO, 6, bias=8, weight_axis=0),
    "QLinearMatMul": Form("MatMul", _TWO, 6),
    "com.microsoft.QLinearConv": Form("Conv", _TWO, 6, bias=8, weight_axis=0),
    "com.microsoft.QGemm": Form("Gemm", _TWO, 7, bias=6),
    "com.microsoft.QLinearAdd": Form("Add", _TWO, 6),
    "com.microsoft.QLinearMul": Form("Mul", _TWO, 6),
    "com.microsoft.QLinearConcat": Form("Concat", slice(2, None, 3), 0),
    **{
        f"com.microsoft.QLinear{name}": Form(name, _ONE, 3)
        for name in "AveragePool GlobalAveragePool ReduceMean LeakyRelu Sigmoid Softmax".split()
    },
}


def lower_form(form: Form, lowering: Lowering, node: Operation) -> Value:
    attributes = dict(node.attributes)
    channels_last = attributes.pop("channels_last", 0)
    weight_axis = 0 if attributes.get("transB") else form.weight_axis
    operands: list[Value | None] = []
    for index in range(len(node.inputs))[form.operands]:
        source = node.input(index).plain()
        if channels_last and not operands:
            source = move_axis(node, source, -1, 1)
        axis = _ROWS if form.operator == "MatMul" and not operands else weight_axis
        operands.append(dequantize(node, source, index + 1, axis))
    if form.bias is not None:
        operands.append(_bias(node, form.bias))
    result = lowering(replace(node, inputs=operands, attributes=attributes))
    result = result if isinstance(result, Value) else result[0]
    if node.optional(form.output) is None and form.operator == "Gemm":
        return result
    dtype = (node.optional(form.output + 1) or node.input(form.operands.start)).dtype
    codes = quantize(node, result, form.output, dtype, _ROWS if form.operator == "MatMul" else 1)
    return move_axis(node, codes, 1, -1) if channels_last else codes


def _bias(node: Operation, index: int) -> Value | None:
    if (bias := node.optional(index)) is None or bias.dtype != INT32:
        return bias
    scales = (node.cast(node.input(i).plain(), FLOAT32) for i in (1, 4))
    units = times(node, node.calculate("multiply", *scales), node.attributes.get("alpha", 1))
    return Sums(bias.plain(), node.calculate("multiply", node.cast(bias.plain(), FLOAT32), units))


def _named_type(node: Operation, attribute: str, default: np.dtype[Any]) -> np.dtype[Any]:
    number = node.attributes.get(attribute)
    return element_type(number) if number else default


def _float_type(node: Operation, attribute: str) -> np.dtype[Any]:
    """It is that of the scale by default."""
    dtype = _named_type(node, attribute, node.input(1).dtype)
    if not is_float(dtype) or dtype not in NUMBERS:
        raise ValueError(f"it works in {dtype}; float16 and float32 are supported")
    return dtype


def _quantize_linear(node: Operation) -> Value:
    zero_point, axis = node.optional(2), node.attributes.get("axis", 1)
    if (given := node.input(0).dtype) not in NUMBERS:
        raise ValueError(f"its input is {given}, which is not supported")
    dtype = _named_type(node, "output_dtype", zero_point.dtype if zero_point else UINT8)
    return quantize(node, node.input(0), 1, dtype, axis, _float_type(node, "precision"))


def _dequantize_linear(node: Operation) -> Value:
    dtype = _float_type(node, "output_dtype")
    floats = dequantize(node, node.input(0).plain(), 1, node.attributes.get("axis", 1))
    return floats if dtype == FLOAT32 else node.cast(floats.plain(), dtype)


def dynamic_quantize_linear(node: Operation) -> list[Stored]:
    """The codes, the scale and the zero point."""
    x = node.input(0).plain()
    if x.dtype != FLOAT32:
        raise node.refusal(0, f"its input is {x.dtype}; it must be float32")
    chosen = node.emit("choose_quantization", [x], FLOAT32)
    scale, zero_point = (
        node.emit("gather", [chosen, node.store(np.array(index, INT64))], FLOAT32, axis=0)
        for index in (0, 1)
    )
    return [node.emit("quantize_by", [x, chosen], UINT8), scale, node.cast(zero_point, UINT8)]


LOWERINGS: dict[str, Lowering] = {
    "QuantizeLinear": _quantize_linear,
    "DequantizeLinear": _dequantize_linear,
    "DynamicQuantizeLinear": dynamic_quantize_linear,
}

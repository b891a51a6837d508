"""QuantizeLinear, DequantizeLinear, and the operators that have those two built in."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._ops.checks import CODE_RANGES
from ._element_types import element_type
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, INT32, UINT8, Quantization
from ._values import Missing, Stored, Value, dequantized


class Form(NamedTuple):
    """A float operator between DequantizeLinear and QuantizeLinear, written as one node."""

    operator: str
    operands: slice  # where they lie among the inputs; a scale and a zero point follow each
    output: int  # where the output's scale lies
    bias: int | None = None
    weight_axis: int = -1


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
    axis = 0 if attributes.get("transB") else form.weight_axis
    operands: list[Value | None] = []
    for index in range(len(node.inputs))[form.operands]:
        source = node.input(index).plain()
        if channels_last and not operands:
            source = node.emit("move_axis", [source], source.dtype, source=-1, destination=1)
        operands.append(_dequantize(node, source, index, axis))
    if form.bias is not None:
        operands.append(node.optional(form.bias))
    result = lowering(replace(node, inputs=operands, attributes=attributes))
    result = result if isinstance(result, Value) else result[0]
    if node.optional(form.output) is None and form.operator == "Gemm":
        return result
    dtype = (node.optional(form.output + 1) or node.input(form.operands.start)).dtype
    codes = _quantize(node, result, form.output, dtype, 1)
    if not channels_last:
        return codes
    return node.emit("move_axis", [codes], dtype, source=1, destination=-1)


def _quantization(node: Operation, index: int, dtype: np.dtype[Any], axis: int) -> Quantization:
    scale, zero_point = (
        node.constant(index, "scale"),
        node.optional_constant(index + 1, "zero point"),
    )
    return Quantization.checked(
        scale, zero_point, dtype, axis, node.attributes.get("block_size", 0)
    )


def _dequantize(node: Operation, source: Stored, index: int, axis: int) -> Value:
    if isinstance(source, Missing):
        zero_point = node.optional(index + 2)
        source = Missing(source.label, zero_point.dtype if zero_point else UINT8, node.draft)
    if source.dtype not in (*CODE_RANGES, INT32):
        raise ValueError(f"its input is {source.dtype}; uint8, int8 and int32 are supported")
    return dequantized(node.label, source, _quantization(node, index + 1, source.dtype, axis))


def _quantize(node: Operation, x: Value, index: int, dtype: np.dtype[Any], axis: int) -> Stored:
    if dtype not in CODE_RANGES:
        raise ValueError(f"its output is {dtype}; uint8 and int8 are supported")
    output = _quantization(node, index, dtype, axis)
    if output.axis is None:
        return x.codes(output)
    return node.emit("quantize_along", [x.plain()], dtype, **output.along)


def _require_float32(*dtypes: np.dtype[Any]) -> None:
    for dtype in dtypes:
        if dtype != FLOAT32:
            raise ValueError(f"it works in {dtype}; only float32 is supported")


def _named_type(node: Operation, attribute: str, default: np.dtype[Any]) -> np.dtype[Any]:
    number = node.attributes.get(attribute)
    return element_type(number) if number else default


def _quantize_linear(node: Operation) -> Value:
    x, zero_point = node.input(0), node.optional(2)
    _require_float32(x.dtype, _named_type(node, "precision", node.input(1).dtype))
    dtype = _named_type(node, "output_dtype", zero_point.dtype if zero_point else UINT8)
    return _quantize(node, x, 1, dtype, node.attributes.get("axis", 1))


def _dequantize_linear(node: Operation) -> Value:
    _require_float32(_named_type(node, "output_dtype", node.input(1).dtype))
    return _dequantize(node, node.input(0).plain(), 0, node.attributes.get("axis", 1))


LOWERINGS: dict[str, Lowering] = {
    "QuantizeLinear": _quantize_linear,
    "DequantizeLinear": _dequantize_linear,
}

"""The operators that ONNX Runtime's optimizer writes into encoders, taken apart again.

`_attention.py` has those for attention.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from . import _elementwise, _layers, _logic, _movement, _qlinear
from ._float_layers import times
from ._movement import moved
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, INT32, INT64
from ._values import Stored, Value

_PARTS = {
    name: lowering
    for module in (_elementwise, _layers, _logic, _movement, _qlinear)
    for name, lowering in module.LOWERINGS.items()
}
_EPSILON = 1e-12  # ONNX Runtime's default


def part(node: Operation, operator: str, /, *inputs: Value | None, **attributes: Any) -> Value:
    """The result of one of ONNX's operators, under the node's own label."""
    result = _PARTS[operator](replace(node, inputs=inputs, attributes=attributes, outputs=1))
    return result if isinstance(result, Value) else result[0]


def plus(node: Operation, x: Value, other: Value | None) -> Value:
    return x if other is None else part(node, "Add", x, other)


def integers(node: Operation, *values: int) -> Stored:
    return node.store(np.array(values, INT64))


def size_of(node: Operation, x: Value, axis: int) -> Stored:
    """As a vector of one element."""
    return node.emit("shape", [x.plain()], INT64, start=axis, end=axis + 1 or None)


# ---- Elementwise ----


def _gelu(approximate: str, node: Operation) -> Value:
    return part(node, "Gelu", plus(node, node.input(0), node.optional(1)), approximate=approximate)


def _quick_gelu(node: Operation) -> Value:
    x = node.floats(0)
    alpha = node.store(np.array(node.attributes.get("alpha", 1.702), x.dtype))
    return part(node, "Mul", x, part(node, "Sigmoid", part(node, "Mul", x, alpha)))


def _quantized_where(node: Operation) -> Value:
    a, b = (part(node, "DequantizeLinear", *node.inputs[i : i + 3]) for i in (1, 4))
    y = part(node, "Where", node.input(0), a, b)
    return part(node, "QuantizeLinear", y, node.input(7), node.input(8))


# ---- Products ----


def _fused_matmul(node: Operation) -> Value:
    operands = []
    for index, name in enumerate("AB"):
        x = node.input(index)
        for flag, source in (f"transBatch{name}", 0), (f"trans{name}", -1):
            if node.attributes.get(flag):
                x = moved(replace(node, inputs=[x]), "move_axis", source=source, destination=-2)
        operands.append(x)
    product, alpha = part(node, "MatMul", *operands), node.attributes.get("alpha", 1)
    return product if alpha == 1 else times(node, product.plain(), alpha)


def scaled_product(node: Operation, *places: int) -> Value:
    """The inputs at `places` are those of MatMulIntegerToFloat, in its order.

    It is spelled as ONNX Runtime's quantizer spells a dynamic layer.
    """
    a, b, a_scale, b_scale = map(node.input, places[:4])
    a_zero_point, b_zero_point, bias = map(node.optional, places[4:])
    sums = part(node, "MatMulInteger", a, b, a_zero_point, b_zero_point).plain()
    units = node.calculate("multiply", *(node.cast(s.plain(), FLOAT32) for s in (a_scale, b_scale)))
    floats = node.calculate("multiply", node.cast(sums, FLOAT32), units)
    return plus(node, node.cast(floats, a_scale.dtype), bias)


def _dynamic_matmul(node: Operation) -> Value:
    inputs = [*_qlinear.dynamic_quantize_linear(node), *node.inputs[1:]]
    return scaled_product(replace(node, inputs=inputs), 0, 3, 1, 4, 2, 5, 6)


# ---- Normalizations ----


def _normalized(
    node: Operation, operator: str, x: Value, *weights: Value | None, epsilon: float = _EPSILON
) -> Value:
    values = [x, *(value for value in weights if value)]
    checked = replace(node, inputs=values)
    inputs = [checked.floats(index).plain() for index in range(len(values))]
    axis, epsilon = node.attributes.get("axis", -1), node.attributes.get("epsilon", epsilon)
    return node.emit(operator, inputs, x.dtype, axis=axis, epsilon=epsilon)


def _simplified_norm(node: Operation) -> Value:
    if node.outputs > 1:
        raise ValueError("its second output is for training, and is not supported")
    return _normalized(node, "rms_norm", node.input(0), node.input(1), epsilon=1e-5)


def _skip_norm(has_offset: bool, node: Operation) -> list[Value]:
    """The outputs are the result, the mean, the reciprocal of the deviation, and the sum."""
    total = plus(node, plus(node, node.input(0), node.optional(3 + has_offset)), node.input(1))
    operator, offset = ("layer_norm", node.optional(3)) if has_offset else ("rms_norm", None)
    result = _normalized(node, operator, total, node.input(2), offset)
    statistics = (
        node.emit("layer_statistic", [total.plain()], FLOAT32, axis=-1, epsilon=epsilon)
        for epsilon in (None, node.attributes.get("epsilon", _EPSILON))
    )
    return [result, *statistics, total]


def _embed_norm(node: Operation) -> list[Value]:
    """The outputs are the result, the length of each sequence by the mask, and the sum."""
    words, rows = node.input(0), partial(part, node, "Gather", axis=0)
    if positions := node.optional(8):
        places = rows(node.input(3), positions)
    else:
        places = part(node, "Slice", node.input(3), integers(node, 0), size_of(node, words, 1))
    total = plus(node, rows(node.input(2), words), places)
    if node.optional(1):
        total = plus(node, total, rows(node.input(4), node.input(1)))
    if mask := node.optional(7):
        ones = node.cast(node.calculate("equal", mask.plain(), 1), INT32)
        summing = {"function": "add", "keep": False, "all_if_none": False}
        lengths = node.emit("reduction", [ones, integers(node, 1)], INT32, **summing)
    else:
        lengths = node.emit("fill", [size_of(node, words, 0)], INT32, value=np.zeros((), INT32))
    return [_normalized(node, "layer_norm", total, node.input(5), node.input(6)), lengths, total]


def _quantized_embed_norm(node: Operation) -> list[Value]:
    """Inputs 2 to 6 are codes. Their scales lie 6 places later, and their zero points 11."""
    tables = [
        node.optional(i)
        and part(node, "DequantizeLinear", node.input(i), node.input(i + 6), node.input(i + 11))
        for i in range(2, 7)
    ]
    return _embed_norm(replace(node, inputs=[*node.inputs[:2], *tables, node.optional(7)]))


LOWERINGS: dict[str, Lowering] = {
    "com.microsoft.BiasGelu": partial(_gelu, "none"),
    "com.microsoft.FastGelu": partial(_gelu, "tanh"),
    "com.microsoft.QuickGelu": _quick_gelu,
    "com.microsoft.QLinearWhere": _quantized_where,
    "com.microsoft.FusedMatMul": _fused_matmul,
    "com.microsoft.MatMulIntegerToFloat": lambda node: scaled_product(node, *range(7)),
    "com.microsoft.DynamicQuantizeMatMul": _dynamic_matmul,
    "com.microsoft.SimplifiedLayerNormalization": _simplified_norm,
    "com.microsoft.SkipLayerNormalization": partial(_skip_norm, True),
    "com.microsoft.SkipSimplifiedLayerNormalization": partial(_skip_norm, False),
    "com.microsoft.EmbedLayerNormalization": _embed_norm,
    "com.microsoft.QEmbedLayerNormalization": _quantized_embed_norm,
}

"""The operators with weights: Conv, ConvTranspose, Gemm and MatMul, and their integer forms.

Each runs on the integer kernels if those take its operands, and else on plain numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._graph.operators.numbers import FLOAT64
from .._ops.checks import CODE_RANGES, integer
from . import _float_layers
from ._float_layers import move_axis
from ._integer_layer import IntegerLayer
from ._integer_layer import Product as Product
from ._movement import moved
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, INT32, INT64, Quantization
from ._values import (
    Bounds,
    Deferred,
    Dequantized,
    Stored,
    Value,
    as_codes,
    code_bounds,
    dequantized,
)
from ._weights import filters_of, weights_of
from ._window import output_sizing, window_of

_Finish = Callable[[IntegerLayer], Value]
# Takes a node whose first input is codes. It gives None if the kernels cannot take the weights.
_OnCodes = Callable[[Operation, _Finish], Value | None]


def _layer(
    node: Operation, operator: str, x: Stored, filters: Any, /, **attributes: Any
) -> IntegerLayer:
    scaling = node.quantized(0).quantization.pair
    return IntegerLayer(node, operator, x, filters, **attributes, input=scaling)


def _conv(node: Operation, finish: _Finish) -> Value | None:
    if (weights := weights_of(node, 0)) is None or weights.codes.ndim > 4:
        return None
    window = window_of(node, weights.codes.shape[2:])
    outputs, inputs, *kernel = weights.codes.shape
    groups = integer("groups", node.attributes["group"], 1)
    if outputs % groups:
        raise ValueError(f"groups is {groups}; it must divide the {outputs} output channels")
    shape = (outputs, *(1, *kernel)[-2:], inputs)
    filters = filters_of(node, weights, np.moveaxis(weights.codes, 1, -1), shape, outputs)
    return finish(_layer(node, "conv", node.quantized(0).source, filters, window=window._asdict()))


def _conv_transpose(node: Operation, finish: _Finish) -> Value | None:
    if (weights := weights_of(node, 1)) is None or weights.codes.ndim > 4:
        return None
    window = window_of(node, weights.codes.shape[2:])
    inputs, group_outputs, *kernel = weights.codes.shape
    groups = integer("groups", node.attributes["group"], 1)
    if inputs % groups:
        raise ValueError(f"groups is {groups}; it must divide the {inputs} input channels")
    geometry = {"window": window._asdict(), **output_sizing(node, window)}
    arranged = np.moveaxis(weights.codes.reshape(groups, -1, group_outputs, *kernel), 1, -1)
    shape = (groups * group_outputs, *(1, *kernel)[-2:], inputs // groups)
    filters = filters_of(node, weights, arranged, shape, shape[0])
    return finish(_layer(node, "conv_transpose", node.quantized(0).source, filters, **geometry))


def _gemm(node: Operation, finish: _Finish) -> Value | None:
    alpha, transposed = node.attributes["alpha"], node.attributes["transB"]
    weights, x = weights_of(node, 0 if transposed else 1), node.quantized(0).source
    if weights is None or weights.codes.ndim != 2 or not math.isfinite(alpha):
        return None
    codes = weights.codes if transposed else weights.codes.T
    filters = filters_of(node, weights, codes, codes.shape, len(codes))
    filters["scales"] *= np.float32(alpha)
    if node.attributes["transA"]:
        x = move_axis(node, x, -1, -2)
    return finish(_layer(node, "linear", x, filters, least_rank=0))


def _matmul(node: Operation, finish: _Finish) -> Value | None:
    if (weights := weights_of(node, -1)) is None:
        return None
    is_vector = weights.codes.ndim == 1
    codes = weights.codes[None] if is_vector else weights.codes.swapaxes(-1, -2)
    filters = filters_of(node, weights, codes, codes.shape, codes.shape[-2])
    result = finish(_layer(node, "linear", node.quantized(0).source, filters, least_rank=0))
    if not is_vector:
        return result
    return moved(replace(node, inputs=[result]), "squeeze", [node.store(np.array([-1], INT64))])


def _has_a_row_of_bias_at_most(node: Operation) -> bool:
    if (bias := node.optional(2)) is None:
        return True
    array = bias.plain().constant
    return array is not None and math.prod(array.shape[:-1]) == 1


def _either(on_codes: _OnCodes, otherwise: Callable[[Operation], Value], node: Operation) -> Value:
    node = replace(node, inputs=[as_codes(node.input(0)), *node.inputs[1:]])
    fits = isinstance(node.input(0), Dequantized) and _has_a_row_of_bias_at_most(node)
    return (on_codes(node, IntegerLayer.result) if fits else None) or otherwise(node)


def _codes_product(
    node: Operation, a: Dequantized, b: Dequantized, dtype: np.dtype[Any], **result: Any
) -> Stored:
    operands, inputs = [a.source, b.source], (a.quantization.pair, b.quantization.pair)
    return node.emit("matmul_codes", operands, dtype, inputs=inputs, **result, rounding="onnx")


def _of_activations(node: Operation) -> Value:
    a, b = node.input(0), as_codes(node.input(1))
    if not (isinstance(a, Dequantized) and isinstance(b, Dequantized)):
        return _float_layers.matmul(node)

    def make(output: Quantization, bounds: Bounds) -> Stored:
        limits = code_bounds(bounds, output)
        return _codes_product(node, a, b, output.dtype, output=output.pair, bounds=limits)

    sums = node.cast(_codes_product(node, a, b, INT32, output=None, bounds=None), FLOAT32)
    unit = np.float32(a.quantization.scale) * np.float32(b.quantization.scale)
    return Deferred(node.calculate("multiply", sums, unit), make)


def matmul(node: Operation) -> Value:
    return _either(_matmul, _of_activations, node)


# ---- The inputs are codes, weights and their zero points; every scale is 1 ----


def _codes(node: Operation, index: int) -> Stored:
    codes, zero_point = node.input(index).plain(), node.optional(index + 2)
    if codes.dtype not in CODE_RANGES:
        raise node.refusal(index, f"its input is {codes.dtype}; it must be uint8 or int8")
    if zero_point and zero_point.dtype != codes.dtype:
        reason = f"a zero point is {zero_point.dtype}, and its tensor is {codes.dtype}"
        raise node.refusal(index + 2, reason)
    return codes


def _fixed(node: Operation, index: int, axis: int) -> Value | None:
    """An operand, if its zero point is constant and has one dimension at most."""
    codes, given = _codes(node, index), node.optional(index + 2)
    if given and not given.plain().is_constant:
        return None
    zero_point = node.optional_constant(index + 2, "zero point")
    if zero_point is not None and zero_point.ndim > 1 and zero_point.size > 1:
        return None
    quantization = Quantization.checked(np.ones(()), zero_point, codes.dtype, axis)
    return dequantized(node.label, codes, quantization)


def _with_constant_weights(on_codes: _OnCodes, axis: int, node: Operation) -> Value | None:
    x, weights = _fixed(node, 0, axis), _fixed(node, 1, axis)
    if weights is None:
        return None
    if isinstance(x, Dequantized):
        return on_codes(replace(node, inputs=[x, weights]), IntegerLayer.sums)
    codes, zero_point = _codes(node, 0), node.input(2).plain()
    x = Dequantized(node.label, codes, Quantization(1.0, 0, codes.dtype))
    return on_codes(replace(node, inputs=[x, weights]), lambda layer: layer.sums(zero_point))


def _conv_integer(node: Operation) -> Value:
    if result := _with_constant_weights(_conv, 0, node):
        return result
    operands = []
    for index, axis in enumerate((1, 0)):
        x = node.cast(_codes(node, index), FLOAT64)  # which holds every sum exactly
        if zero_point := node.optional(index + 2):
            offsets = node.emit("align", [zero_point.plain(), x], zero_point.dtype, axis=axis)
            x = node.calculate("subtract", x, node.cast(offsets, FLOAT64))
        operands.append(x)
    return node.cast(_float_layers.conv(replace(node, inputs=operands)).plain(), INT32)


def _matmul_integer(node: Operation) -> Value:
    if result := _with_constant_weights(_matmul, -1, node):
        return result
    a, b = _fixed(node, 0, -2), _fixed(node, 1, -1)
    if isinstance(a, Dequantized) and isinstance(b, Dequantized):
        return _codes_product(node, a, b, INT32, output=None, bounds=None)
    codes = [_codes(node, index) for index in (0, 1)]
    zero_points = [
        (node.optional(index) or node.store(np.zeros((), x.dtype))).plain()
        for index, x in enumerate(codes, 2)
    ]
    return node.emit("matmul_offset_codes", [*codes, *zero_points], INT32)


LOWERINGS: dict[str, Lowering] = {
    "Conv": partial(_either, _conv, _float_layers.conv),
    "ConvTranspose": partial(_either, _conv_transpose, _float_layers.conv_transpose),
    "Gemm": partial(_either, _gemm, _float_layers.gemm),
    "MatMul": matmul,
    "ConvInteger": _conv_integer,
    "MatMulInteger": _matmul_integer,
}

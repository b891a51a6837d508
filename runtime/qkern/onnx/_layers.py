"""The operators with weights: Conv, ConvTranspose, Gemm and MatMul, and their integer forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends.backend import Array
from .._ops.checks import CODE_RANGES, axis_index, integer
from ._movement import moved
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, INT8, INT32, INT64, Quantization
from ._values import (
    Bounds,
    Deferred,
    Dequantized,
    Parameter,
    Stored,
    Value,
    code_bounds,
    dequantized,
)
from ._window import window_of

_BIAS_ERROR = 1 / 32  # in output steps: the most that an Add may lose by becoming a bias
# Each filter or tap may become a group, a phase or a layer, which costs this many weights' work.
_WORK_OF_A_PART = 256


class _Weights(NamedTuple):
    number: int  # of their node
    codes: Array
    quantization: Quantization


def _weights(node: Operation, output_axis: int) -> _Weights:
    value = node.input(1)
    if not isinstance(value, Dequantized | Parameter):
        transposed = node.label.operator == "ConvTranspose"
        hint = "; ONNX Runtime quantizes this operator only in the QDQ form" * transposed
        raise node.refusal(1, f"its weights are not quantized{hint}")
    codes, quantization = node.view(value.source, 1, "weights"), value.quantization
    if codes.dtype not in CODE_RANGES or quantization.block or not codes.ndim:
        raise ValueError("its weights must be 8-bit, quantized per tensor or per output channel")
    if not codes.size:
        raise ValueError(f"its weights have shape {codes.shape}; they need all axes, none empty")
    if quantization.axis is not None:
        axis = axis_index("axis", quantization.axis, codes.ndim)
        depthwise = codes.shape[:2] == (node.attributes.get("group"), 1) and axis == 0
        if axis != output_axis % codes.ndim and not depthwise:
            raise ValueError(
                f"its weights are quantized along axis {axis}, "
                f"and its output channels are on axis {output_axis % codes.ndim}"
            )
        if quantization.scale.size != codes.shape[axis]:
            raise ValueError(f"its weights need {codes.shape[axis]} scales, or one")
    return _Weights(value.source.number, codes, quantization)


def _filters(
    node: Operation, weights: _Weights, arranged: Array, shape: tuple[int, ...], outputs: int
) -> dict[str, Any]:
    """The attribute of that name. `arranged` is a view of the codes, in the graph's order."""
    key = weights.number, arranged.shape, arranged.strides, shape
    lowest, _ = CODE_RANGES[arranged.dtype]
    if arranged.size > node.draft.elements:  # so they were made up, as by ConstantOfShape
        node.draft.spend(_WORK_OF_A_PART * math.prod(shape[:-1]))
    if key not in node.filters:
        node.draft.spend(arranged.size)
        codes = np.array(arranged, order="C").reshape(shape).view(INT8)
        codes ^= np.int8(0 if lowest else -128)
        node.filters[key] = codes
    quantization = weights.quantization
    return {
        "weights": node.filters[key],
        "scales": np.resize(np.asarray(quantization.scale, FLOAT32), outputs),
        "zero_points": np.resize(
            np.asarray(quantization.zero_point - lowest - 128, INT32), outputs
        ),
        "bias": None,
        "rounding": "onnx",
        "groups": node.attributes.get("group", 1),
    }


def _units(node: Operation, filters: dict[str, Any]) -> Array:
    """What one in a sum stands for, in each output channel."""
    return np.asarray(filters["scales"] * np.float32(node.quantized(0).quantization.scale))


def _bias(node: Operation, value: Value, bias: Array, units: Array, factor: float = 1.0) -> Array:
    """int32 if it is in the accumulator's units, as quantizers leave it, and else float."""
    if isinstance(value, Parameter) and value.source.dtype == INT32:
        own = value.quantization
        if np.allclose(own.scale * factor, units, 1e-6, 0) and not np.any(own.zero_point):
            bias = node.view(value.source, 2, "bias")
    bias = bias if bias.dtype == INT32 else bias.astype(FLOAT32) * np.float32(factor)
    return np.broadcast_to(bias.reshape(-1), units.shape).copy()


def _own_bias(node: Operation, units: Array) -> Array | None:
    if (value := node.optional(2)) is None:
        return None
    bias = node.constant(2, "bias")
    if bias.shape[-1:] not in ((), (1,), units.shape) or math.prod(bias.shape[:-1]) != 1:
        raise ValueError(f"its bias has shape {bias.shape}; it must be {units.shape}")
    return _bias(node, value, bias, units, node.attributes.get("beta", 1.0))


class Product(Deferred):
    """The result of a layer that has no bias, so that an Add of a constant can become one."""

    with_bias: Callable[[Value, Array, Stored], Value | None]


def _result(
    node: Operation, operator: str, x: Stored, filters: dict[str, Any], /, **attributes: Any
) -> Value:
    """`x` is the codes of the node's first input."""
    units, spatial = _units(node, filters), len(attributes.get("window", {}).get("kernel", ()))
    attributes["input"] = node.quantized(0).quantization.pair
    sums = node.emit(operator, [x], INT32, filters=filters, output=None, bounds=None, **attributes)
    if node.label.operator in ("ConvInteger", "MatMulInteger"):
        return sums

    def make(
        bias: Array | None, more: dict[str, Any], output: Quantization, bounds: Bounds
    ) -> Stored:
        scaling = {"output": output.pair, "bounds": code_bounds(bounds, output)}
        layer = attributes | more | scaling | {"filters": filters | {"bias": bias}}
        return node.emit(operator, [x], output.dtype, **layer)

    def with_bias(value: Value, array: Array, total: Stored) -> Value | None:
        along = (len(units), *[1] * spatial)
        fits = array.size == 1 or (array.size == len(units) and array.shape[-len(along) :] == along)
        if not fits or (spatial and array.ndim > 2 + spatial) or not np.isfinite(array).all():
            return None
        bias = _bias(node, value, array, units)
        lost = 0 if bias.dtype == INT32 else np.max(abs(bias - np.rint(bias / units) * units))
        more = {} if spatial else {"least_rank": array.ndim}

        def make_if_close(output: Quantization, bounds: Bounds) -> Stored | None:
            return make(bias, more, output, bounds) if lost <= _BIAS_ERROR * output.scale else None

        return Deferred(total, make_if_close, x.dtype)

    def each_channel(function: str, floats: Stored, values: Array) -> Stored:
        other = node.store(values.reshape(-1, *[1] * spatial))
        return node.emit("calculate", [floats, other], FLOAT32, function=function)

    floats = each_channel("multiply", node.emit("cast", [sums], FLOAT32), units)
    if (own := _own_bias(node, units)) is None:
        product = Product(floats, partial(make, None, {}), x.dtype)
        product.with_bias = with_bias
        return product
    offsets = own.astype(FLOAT32) * units if own.dtype == INT32 else own
    return Deferred(each_channel("add", floats, offsets), partial(make, own, {}), x.dtype)


def _conv(node: Operation) -> Value:
    weights = _weights(node, 0)
    window = window_of(node, weights.codes.shape[2:])
    outputs, inputs, *kernel = weights.codes.shape
    groups = integer("groups", node.attributes["group"], 1)
    if outputs % groups:
        raise ValueError(f"groups is {groups}; it must divide the {outputs} output channels")
    shape = (outputs, *(1, *kernel)[-2:], inputs)
    filters = _filters(node, weights, np.moveaxis(weights.codes, 1, -1), shape, outputs)
    return _result(node, "conv", node.quantized(0).source, filters, window=window._asdict())


def _conv_transpose(node: Operation) -> Value:
    weights = _weights(node, 1)
    window = window_of(node, weights.codes.shape[2:])
    inputs, group_outputs, *kernel = weights.codes.shape
    groups, count = integer("groups", node.attributes["group"], 1), len(kernel)
    if inputs % groups:
        raise ValueError(f"groups is {groups}; it must divide the {inputs} input channels")
    extra = node.sizes("output_padding", count, 0)
    if any(n >= max(steps) for n, *steps in zip(extra, *window[1:3], strict=True)):
        raise ValueError(f"output_padding is {extra}; it must be less than the stride or dilation")
    arranged = np.moveaxis(weights.codes.reshape(groups, -1, group_outputs, *kernel), 1, -1)
    shape = (groups * group_outputs, *(1, *kernel)[-2:], inputs // groups)
    return _result(
        node,
        "conv_transpose",
        node.quantized(0).source,
        _filters(node, weights, arranged, shape, shape[0]),
        window=window._asdict(),
        extra=extra,
        wanted=node.attributes.get("output_shape", [])[-count:] or None,
    )


def _gemm(node: Operation) -> Value:
    alpha, transposed = node.attributes["alpha"], node.attributes["transB"]
    weights, x = _weights(node, 0 if transposed else 1), node.quantized(0).source
    if weights.codes.ndim != 2 or not alpha > 0:
        raise ValueError("its weights must be a matrix, and alpha must be positive")
    codes = weights.codes if transposed else weights.codes.T
    filters = _filters(node, weights, codes, codes.shape, len(codes))
    filters["scales"] *= np.float32(alpha)
    if node.attributes["transA"]:
        x = node.emit("move_axis", [x], x.dtype, source=-1, destination=-2)
    return _result(node, "linear", x, filters, least_rank=0)


def _matmul(node: Operation) -> Value:
    weights, x = _weights(node, -1), node.quantized(0).source
    is_vector = weights.codes.ndim == 1
    if is_vector and weights.quantization.axis is not None:
        raise ValueError("its weights are a vector, so they must have one scale")
    codes = weights.codes[None] if is_vector else weights.codes.swapaxes(-1, -2)
    filters = _filters(node, weights, codes, codes.shape, codes.shape[-2])
    result = _result(node, "linear", x, filters, least_rank=0)
    if not is_vector:
        return result
    return moved(replace(node, inputs=[result]), "squeeze", [node.store(np.array([-1], INT64))])


def _integer(lowering: Lowering, weight_axis: int, node: Operation) -> Any:
    """The inputs are codes, weights and their zero points; every scale is 1."""
    operands: list[Value] = []
    for index, axis in enumerate((0, weight_axis)):
        source = node.input(index).plain()
        zero_point = node.optional_constant(index + 2, "zero point")
        quantization = Quantization.checked(np.ones(()), zero_point, source.dtype, axis)
        operands.append(dequantized(node.label, source, quantization))
    return lowering(replace(node, inputs=operands))


LOWERINGS: dict[str, Lowering] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "ConvInteger": partial(_integer, _conv, 0),
    "MatMulInteger": partial(_integer, _matmul, -1),
}

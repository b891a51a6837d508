"""The operators with weights: Conv, ConvTranspose, Gemm and MatMul, and their integer forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._backends.backend import Array
from .._build.abi import CONSTANTS
from .._ops.checks import CODE_RANGES
from .._ops.conv import Conv1d, Conv2d, Linear
from .._ops.conv_transpose import ConvTranspose1d, ConvTranspose2d
from .._ops.layer import StaticLayer
from .._ops.padding import pad
from .._ops.tensor import QTensor, wrap
from ._movement import moved
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, INT32, Quantization
from ._values import (
    Bounds,
    Deferred,
    Dequantized,
    Function,
    Parameter,
    Step,
    Value,
    dequantized,
    on_grid,
)
from ._window import Window


def _with_onnx_multiplier(layer: type[StaticLayer]) -> Callable[..., StaticLayer]:
    return type(layer.__name__, (layer,), {"_flags": CONSTANTS["QKERN_ONNX_MULTIPLIER"]})


_LINEAR = _with_onnx_multiplier(Linear)
_CONV = {1: _with_onnx_multiplier(Conv1d), 2: _with_onnx_multiplier(Conv2d)}
_TRANSPOSED = {1: _with_onnx_multiplier(ConvTranspose1d), 2: _with_onnx_multiplier(ConvTranspose2d)}


@dataclass(frozen=True)
class LayerCall:
    """A step that runs a layer. With no output quantization it gives the int32 sums."""

    layer: StaticLayer
    input: Quantization
    output: Quantization | None
    before: Callable[[QTensor], QTensor] | None = None
    after: Callable[[Array, Array], Array] | None = None  # takes the input, then the result

    def __call__(self, codes: Array) -> Array:
        x, output = self.operand(codes), self.output
        if output is None:
            y = self.layer.accumulate(x)
        else:
            y = self.layer(x, output.scale, output.zero_point).codes
        return self.after(codes, y) if self.after else y

    def operand(self, codes: Array) -> QTensor:
        x = self.input.attach(codes)
        return self.before(x) if self.before else x

    def multiplies(self, codes: Array) -> int:
        """Those of the definition, whatever the algorithm."""
        x_shape, y_shape = self.layer._shapes(self.operand(codes).shape)
        transposed = isinstance(self.layer, ConvTranspose1d | ConvTranspose2d)
        return math.prod((x_shape if transposed else y_shape)[:3]) * self.layer._weight.codes.size

    def rehearse(self, codes: Array) -> Array:
        """Pack the weights for this input, and return zeros in the shape of the result."""
        x = self.operand(codes)
        self.layer.describe(x)
        batch, *plane, channels = self.layer._shapes(x.shape)[1]
        dtype = self.output.dtype if self.output else INT32
        if isinstance(self.layer, Linear):
            return np.zeros((*x.shape[:-1], channels), dtype)
        y = np.moveaxis(np.zeros((batch, *plane[4 - len(x.shape) :], channels), dtype), -1, 1)
        return self.after(codes, y) if self.after else y


# From a bias, an activation and the output's quantization to the function of a step.
_Maker = Callable[[Array | None, Bounds | None, Quantization | None], Function]


def _maker(layer: Callable[..., StaticLayer], x: Dequantized, **hooks: Any) -> _Maker:
    return lambda bias, bounds, output: LayerCall(
        layer(bias, activation=bounds), x.quantization, output, **hooks
    )


def _result(
    node: Operation, make: _Maker, scales: Array, bias: Array | None, spatial: int = 0
) -> Value:
    """`scales` are those of the weights, for each output channel."""
    x = node.quantized(0)

    def sums() -> Step:
        return node.step(make(None, None, None), [x.source], INT32)

    def codes(output: Quantization, bounds: Bounds) -> Step:
        return node.step(make(bias, on_grid(bounds, output), output), [x.source], output.dtype)

    def floats() -> Step:
        units = scales * np.float32(x.quantization.scale)
        offsets = np.zeros_like(units) if bias is None else bias.astype(FLOAT32)
        if bias is not None and bias.dtype == INT32:
            offsets *= units
        along = [values.reshape(-1, *[1] * spatial) for values in (units, offsets)]
        return node.step(partial(_scaled, *along), [sums()], FLOAT32)

    if node.label.operator in ("ConvInteger", "MatMulInteger"):
        return sums()
    return Deferred(node.label, floats, codes, x.source.dtype)


def _scaled(units: Array, offsets: Array, sums: Array) -> Array:
    return np.asarray(sums.astype(FLOAT32) * units + offsets)


def _weights(node: Operation, output_axis: int) -> QTensor:
    value = node.input(1)
    if not isinstance(value, Dequantized | Parameter):
        transposed = node.label.operator == "ConvTranspose"
        hint = "; ONNX Runtime quantizes this operator only in the QDQ form" * transposed
        raise node.refusal(1, f"its weights are not quantized{hint}")
    codes, quantization = value.source.constant, value.quantization
    if codes is None:
        raise node.refusal(1, "its weights must be constant")
    if codes.dtype not in CODE_RANGES or quantization.block or not codes.ndim:
        raise ValueError("its weights must be 8-bit, quantized per tensor or per output channel")
    weights = QTensor(codes, quantization.scale, quantization.zero_point, quantization.axis)
    depthwise = codes.shape[:2] == (node.attributes.get("group"), 1) and weights.axis == 0
    if weights.axis not in (None, output_axis % codes.ndim) and not depthwise:
        raise ValueError(
            f"its weights are quantized along axis {weights.axis}, "
            f"and its output channels are on axis {output_axis % codes.ndim}"
        )
    return weights


def _scales(weights: QTensor, outputs: int) -> Array:
    return np.resize(np.asarray(weights.scale, FLOAT32), outputs)


def _bias(node: Operation, scales: Array, factor: float = 1.0) -> Array | None:
    """int32 if it is in the accumulator's units, as quantizers leave it, and else float."""
    value = node.optional(2)
    if value is None:
        return None
    bias = node.constant(2, "bias")
    if bias.shape[-1:] not in ((), (1,), scales.shape) or math.prod(bias.shape[:-1]) != 1:
        raise ValueError(f"its bias has shape {bias.shape}; it must be {scales.shape}")
    if isinstance(value, Parameter) and value.source.dtype == INT32:
        units = scales * np.float32(node.quantized(0).quantization.scale)
        own = value.quantization
        if np.allclose(own.scale * factor, units, 1e-6, 0) and not np.any(own.zero_point):
            assert value.source.constant is not None
            bias = value.source.constant
    bias = bias if bias.dtype == INT32 else bias.astype(FLOAT32) * np.float32(factor)
    return np.broadcast_to(bias.reshape(-1), scales.shape)


def _conv(node: Operation) -> Value:
    weights = _weights(node, 0)
    window = Window.of(node, weights.shape[2:])
    pads, before = window.pads, partial(_checked_rank, window)
    if window.same and max(window.strides) > 1:  # the padding depends on the image's size
        before = partial(_padded, window)
    elif window.same:
        pads = window.pads_for(weights.shape)
    layer = partial(
        _CONV[len(pads)],
        weights,
        stride=window.strides,
        padding=pads,
        dilation=window.dilations,
        groups=node.attributes["group"],
    )
    scales = _scales(weights, weights.shape[0])
    make = _maker(layer, node.quantized(0), before=before)
    return _result(node, make, scales, _bias(node, scales), len(pads))


def _checked_rank(window: Window, x: QTensor) -> QTensor:
    window.spatial(x.shape)
    return x


def _padded(window: Window, x: QTensor) -> QTensor:
    return pad(x, [amount for pair in reversed(window.pads_for(x.shape)) for amount in pair])


def _conv_transpose(node: Operation) -> Value:
    weights = _weights(node, 1)
    window, groups = Window.of(node, weights.shape[2:]), node.attributes["group"]
    count = len(window.kernel)
    pads, extra, after = window.pads, node.sizes("output_padding", count, 0), None
    wanted = node.attributes.get("output_shape")
    if wanted or window.same:  # make all that there could be, and crop it
        after = partial(_cropped, window, extra, wanted and wanted[-count:])
        pads = [(0, 0)] * count
        extra = [max(e, stride - 1) for e, stride in zip(extra, window.strides, strict=True)]
    layer = partial(
        _TRANSPOSED[count],
        weights,
        stride=window.strides,
        padding=pads,
        output_padding=extra,
        dilation=window.dilations,
        groups=groups,
    )
    scales = _scales(weights, weights.shape[1] * groups)
    make = _maker(layer, node.quantized(0), before=partial(_checked_rank, window), after=after)
    return _result(node, make, scales, _bias(node, scales), count)


def _cropped(
    window: Window, extra: list[int], wanted: list[int] | None, x: Array, y: Array
) -> Array:
    parts = [slice(None)] * 2
    for axis, size in enumerate(x.shape[2:]):
        stride = window.strides[axis]
        length = wanted[axis] if wanted else size * stride
        total = stride * (size - 1) + extra[axis] + window.extents[axis] - length
        start = window.split(max(total, 0))[0]
        if not 0 < length <= y.shape[2 + axis] - start:
            raise ValueError(f"an input of shape {x.shape} cannot give output_shape {wanted}")
        parts.append(slice(start, start + length))
    return y[tuple(parts)]


def _gemm(node: Operation) -> Value:
    alpha, transposed = node.attributes["alpha"], node.attributes["transB"]
    weights = _weights(node, 0 if transposed else 1)
    if len(weights.shape) != 2 or not alpha > 0:
        raise ValueError("its weights must be a matrix, and alpha must be positive")
    codes = weights.codes if transposed else weights.codes.T
    scales = _scales(weights, len(codes)) * np.float32(alpha)
    layer = partial(_LINEAR, QTensor(codes, scales, weights.zero_point, 0))
    make = _maker(
        layer, node.quantized(0), before=_transpose if node.attributes["transA"] else None
    )
    return _result(node, make, scales, _bias(node, scales, node.attributes.get("beta", 1.0)))


def _transpose(x: QTensor) -> QTensor:
    return wrap(x.codes.swapaxes(-1, -2), x.scale, x.zero_point)


def _matmul(node: Operation) -> Value:
    weights, x = _weights(node, -1), node.quantized(0)
    is_vector = len(weights.shape) == 1
    if is_vector and weights.axis is not None:
        raise ValueError("its weights are a vector, so they must have one scale")
    *stack, depth, outputs = (*weights.shape, 1) if is_vector else weights.shape
    scales = _scales(weights, outputs)
    makers = [
        _maker(partial(_LINEAR, QTensor(matrix.T, scales, weights.zero_point, 0)), x)
        for matrix in weights.codes.reshape(-1, depth, outputs)
    ]

    def make_stack(*arguments: Any) -> Function:
        return partial(_stacked, tuple(stack), [make(*arguments) for make in makers])

    result = _result(node, make_stack if stack else makers[0], scales, None)
    return moved(replace(node, inputs=[result]), _only_column) if is_vector else result


def _only_column(x: Array) -> Array:
    return x[..., 0]


def _stacked(stack: tuple[int, ...], layers: list[Function], x: Array) -> Array:
    """A product with a stack of matrices, which broadcasts against that of `x`."""
    shape = np.broadcast_shapes(stack, x.shape[:-2])
    x = np.broadcast_to(x, shape + x.shape[-2:])
    which = np.broadcast_to(np.arange(len(layers)).reshape(stack), shape)
    products = np.stack([layers[which[i]](x[i]) for i in np.ndindex(shape)])
    return products.reshape(shape + products.shape[1:])


def _integer(lowering: Lowering, weight_axis: int, node: Operation) -> Any:
    """The inputs are codes, weights and their zero points; every scale is 1."""
    operands: list[Value] = []
    for index, axis in enumerate((0, weight_axis)):
        source, zero_point = (
            node.input(index).plain(),
            node.optional_constant(index + 2, "zero point"),
        )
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

"""The operators without weights. Parameters have the names that PyTorch's functions give them."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .._backends.backend import Array
from .._backends.float_mode import in_default_float_mode
from .._ops import activations, binary, padding, pooling, resize
from .._ops.checks import activation_bounds
from .._ops.concat import concat as concat_codes
from .._ops.matmul import matmul as multiply_matrices
from .._ops.quantize import quantize as quantize_floats
from .._ops.tensor import QTensor, wrap
from . import _averages, _nearest, _results
from ._bridge import floats
from ._dispatcher import Floats, Integers, Reals, Scalar, Sizes, operator

_CODE_TYPES = {"uint8": np.uint8, "int8": np.int8}
_SHUFFLES = {
    name: getattr(torch, name) for name in ("channel_shuffle", "pixel_shuffle", "pixel_unshuffle")
}
_MAX_POOLS: dict[int, Any] = {1: pooling.max_pool1d, 2: pooling.max_pool2d}


@operator(_results.quantized)
def quantize(x: Floats, scale: Scalar, zero_point: Scalar, dtype: str) -> QTensor:
    return quantize_floats(floats("the input", x), scale, zero_point, _CODE_TYPES[dtype])


@operator(_results.dequantized)
def dequantize(x: QTensor) -> Array:
    return x.dequantize()


@operator(_results.same)
def relu(x: QTensor) -> QTensor:
    return activations.relu(x)


@operator(_results.same)
def clamp(x: QTensor, min: Scalar | None = None, max: Scalar | None = None) -> QTensor:
    return activations.clamp(x, activation_bounds((min, max)))


@operator(_results.same)
def leaky_relu(
    x: QTensor,
    negative_slope: Scalar = 0.01,
    scale: Scalar | None = None,
    zero_point: Scalar | None = None,
) -> QTensor:
    return activations.leaky_relu(x, negative_slope, scale, zero_point)


@operator(_results.same)
def sigmoid(x: QTensor) -> QTensor:
    return activations.sigmoid(x)


@operator(_results.same)
def scaled_sigmoid(x: QTensor, scale: Scalar, zero_point: Scalar) -> QTensor:
    return activations.elementwise(_logistic, x, scale, zero_point)


def _logistic(v: Any) -> Any:
    return 1 / (1 + np.exp(-np.maximum(v, -700), dtype=np.float64))


@operator(_results.same)
def hardsigmoid(x: QTensor) -> QTensor:
    return activations.hardsigmoid(x)


@operator(_results.same)
def hardswish(x: QTensor, scale: Scalar, zero_point: Scalar) -> QTensor:
    return activations.hardswish(x, scale, zero_point)


@operator(_results.same)
def tanh(x: QTensor) -> QTensor:
    return activations.tanh(x)


@operator(_results.same)
def gelu(x: QTensor) -> QTensor:
    return activations.gelu(x, x.scale, x.zero_point)


@operator(_results.same)
def elu(x: QTensor, alpha: Scalar, scale: Scalar, zero_point: Scalar) -> QTensor:
    def function(v: Any) -> Any:
        return np.where(v > 0, v, alpha * np.expm1(np.minimum(v, 0), dtype=np.float64))

    return activations.elementwise(function, x, scale, zero_point)


@operator(_results.broadcast)
def add(x: QTensor, y: QTensor, scale: Scalar, zero_point: Scalar, relu: bool) -> QTensor:
    return binary.add(x, y, scale, zero_point, activation="relu" if relu else None)


@operator(_results.broadcast)
def mul(x: QTensor, y: QTensor, scale: Scalar, zero_point: Scalar) -> QTensor:
    return binary.mul(x, y, scale, zero_point)


@operator(_results.matrix_product)
def matmul(x: QTensor, y: QTensor, scale: Scalar, zero_point: Scalar) -> QTensor:
    return multiply_matrices(x, y, scale, zero_point)


@operator(_results.same)
@in_default_float_mode
def add_scalar(x: QTensor, y: Scalar) -> QTensor:
    """The zero point moves; if it cannot, the range grows to take in zero."""
    limits, steps = np.iinfo(x.dtype), round(float(y) / x.scale)
    moved = x.zero_point - steps
    if limits.min <= moved <= limits.max:
        return QTensor(x.codes.copy(order="K"), x.scale, moved)
    scale = (max(limits.max, moved) - min(limits.min, moved)) / 255 * x.scale
    ratio = np.float32(x.scale) * (1 / np.float32(scale))
    shifted = activations.elementwise(
        lambda codes: (codes + steps) * ratio,
        QTensor(x.codes, 1.0, x.zero_point),
        1.0,
        limits.min if moved < limits.min else limits.max,
    )
    return QTensor(shifted.codes, scale, shifted.zero_point)


@operator(_results.same)
@in_default_float_mode
def mul_scalar(x: QTensor, y: Scalar) -> QTensor:
    codes, scale, zero_point = x.codes, x.scale * abs(float(y)), x.zero_point
    if y == 0:
        return QTensor(np.zeros_like(codes), 1.0, 0)
    if y < 0:  # mirror the codes about the middle of their range
        return QTensor(~codes, scale, ~x.dtype.type(zero_point))
    return QTensor(codes.copy(order="K"), scale, zero_point)


@operator(_results.joined)
def cat(
    tensors: list[QTensor],
    dim: int = 0,
    scale: Scalar | None = None,
    zero_point: Scalar | None = None,
) -> QTensor:
    return concat_codes(tensors, dim, scale, zero_point)


@operator(_results.padded)
def pad(x: QTensor, pad: Sizes, mode: str = "constant", value: Scalar | None = None) -> QTensor:
    return padding.pad(x, pad, mode, value)


@operator(_results.interpolated)
def interpolate(
    x: QTensor, size: Sizes | None, scale_factor: Reals | None, mode: str, recompute: bool
) -> QTensor:
    codes = _nearest.interpolate(x.codes, _unpacked(size), _unpacked(scale_factor), mode, recompute)
    return wrap(codes, x.scale, x.zero_point)


@operator(_results.interpolated)
@in_default_float_mode
def blend(
    x: QTensor,
    size: Sizes | None,
    scale_factor: Reals | None,
    mode: str,
    align_corners: bool,
    recompute: bool,
) -> QTensor:
    """Linear or bilinear interpolation."""
    size, scale_factor = _unpacked(size), _unpacked(scale_factor)
    if recompute and size is None and scale_factor is not None:
        sizes = np.multiply(x.shape[2:], scale_factor)
        size, scale_factor = [int(n) for n in sizes], None
    return resize.interpolate(x, size, scale_factor, mode, align_corners)


def _unpacked(value: Any) -> Any:
    """A graph gives a single value as a sequence of one."""
    return value[0] if type(value) is tuple and len(value) == 1 else value


@operator(_results.shuffled)
def shuffle(x: QTensor, name: str, factor: int) -> QTensor:
    """PyTorch's own, but a compiler would give its result another layout than an eager call."""
    return wrap(_SHUFFLES[name](torch.from_numpy(x.codes), factor).numpy(), x.scale, x.zero_point)


@operator(_results.max_pooled)
def max_pool(
    x: QTensor,
    dimensions: int,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> QTensor:
    pool = _MAX_POOLS[dimensions]
    result: QTensor = pool(x, kernel_size, stride, padding, dilation, ceil_mode)
    return result


@operator(_results.max_pooled_with_indices)
def max_pool_with_indices(
    x: QTensor,
    dimensions: int,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> tuple[QTensor, Array]:
    pool = _MAX_POOLS[dimensions]
    values, indices = pool(x, kernel_size, stride, padding, dilation, ceil_mode, True)
    return values, indices


@operator(_results.averaged)
def avg_pool2d(
    x: QTensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
) -> QTensor:
    return _averages.avg_pool2d(x, kernel_size, stride, padding, ceil_mode, count_include_pad)


@operator(_results.adapted)
def adaptive_avg_pool2d(x: QTensor, output_size: Sizes) -> QTensor:
    return _averages.adaptive_avg_pool2d(x, output_size)


@operator(_results.reduced)
def mean(x: QTensor, dim: Integers, keepdim: bool) -> QTensor:
    return _averages.mean(x, dim, keepdim)

"""The operators with weights. Those come as tensors, with a scale and a zero point a channel."""

from __future__ import annotations

from typing import Any

import torch

from .._backends.backend import Array
from .._ops.conv import Conv1d, Conv2d, Linear
from .._ops.conv_transpose import ConvTranspose1d, ConvTranspose2d
from .._ops.dynamic import DynamicLinear
from .._ops.layer import StaticLayer
from .._ops.tensor import QTensor
from . import _results
from ._bridge import floats
from ._dispatcher import Floats, Integers, operator
from ._packing import packed_once

# By whether it is transposed, and the rank of its weight.
_CONVOLUTIONS: dict[tuple[bool, int], Any] = {
    (False, 3): Conv1d,
    (False, 4): Conv2d,
    (True, 3): ConvTranspose1d,
    (True, 4): ConvTranspose2d,
}


def channel_axis(shape: tuple[int, ...], transposed: bool, groups: int) -> int:
    """The axis of a weight that its scales lie along."""
    return 1 if transposed and shape[:2] != (groups, 1) else 0


def _arrays(
    codes: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor, bias: Any, axis: int = 0
) -> tuple[QTensor, Array | None]:
    for name, tensor in ("weight_scale", scale), ("bias", bias):
        if tensor is not None and tensor.dtype not in (torch.float32, torch.float64):
            raise TypeError(f"{name} has been rounded to {tensor.dtype}; it must stay float32")
    weight = QTensor(codes.numpy(), floats("weight_scale", scale), zero_point.numpy(), axis)
    return weight, None if bias is None else floats("bias", bias)


@packed_once
def packed_dynamic_linear(*weights: Any) -> DynamicLinear:
    return DynamicLinear(*_arrays(*weights), per_row=True)


@packed_once
def packed_linear(codes: Any, scale: Any, zero_point: Any, bias: Any, relu: bool) -> StaticLayer:
    return Linear(*_arrays(codes, scale, zero_point, bias), activation="relu" if relu else None)


@packed_once
def packed_convolution(codes: Any, scale: Any, zero_point: Any, bias: Any, *options: Any) -> Any:
    relu, transposed, stride, padding, dilation, output_padding, groups = options
    return _CONVOLUTIONS[transposed, codes.dim()](
        *_arrays(codes, scale, zero_point, bias, channel_axis(codes.shape, transposed, groups)),
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        activation="relu" if relu else None,
        **({"output_padding": output_padding} if transposed else {}),
    )


@operator(_results.multiplied)
def dynamic_linear(
    x: Floats,
    weight_codes: torch.Tensor,
    weight_scale: torch.Tensor,
    weight_zero_point: torch.Tensor,
    bias: torch.Tensor | None,
) -> torch.Tensor:
    layer = packed_dynamic_linear(weight_codes, weight_scale, weight_zero_point, bias)
    result = torch.from_numpy(layer(floats("input", x)))
    return result if x.dtype is torch.float32 else result.to(x.dtype)


@operator(_results.multiplied)
def linear(
    x: QTensor,
    weight_codes: torch.Tensor,
    weight_scale: torch.Tensor,
    weight_zero_point: torch.Tensor,
    bias: torch.Tensor | None,
    scale: torch.Tensor,
    zero_point: torch.Tensor,
    relu: bool,
) -> QTensor:
    layer = packed_linear(weight_codes, weight_scale, weight_zero_point, bias, (relu,))
    return layer(x, scale.item(), zero_point.item())


@operator(_results.convolved)
def convolution(
    x: QTensor,
    weight_codes: torch.Tensor,
    weight_scale: torch.Tensor,
    weight_zero_point: torch.Tensor,
    bias: torch.Tensor | None,
    scale: torch.Tensor,
    zero_point: torch.Tensor,
    relu: bool,
    transposed: bool,
    stride: Integers,
    padding: Integers,
    dilation: Integers,
    output_padding: Integers,
    groups: int,
) -> QTensor:
    options = relu, transposed, stride, padding, dilation, output_padding, groups
    layer = packed_convolution(weight_codes, weight_scale, weight_zero_point, bias, options)
    result: QTensor = layer(x, scale.item(), zero_point.item())
    return result

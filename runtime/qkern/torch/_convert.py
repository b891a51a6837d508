"""Our modules in place of those of an eager-mode, statically quantized model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from .. import _activations
from .._binary import add, mul
from .._concat import concat
from .._conv import Conv1d, Conv2d, Linear
from .._conv_transpose import ConvTranspose1d, ConvTranspose2d
from .._layer import StaticLayer
from .._padding import pad
from .._quantize import quantize
from .._tensor import QTensor
from ._bridge import Module, floats, swapped
from ._tensor import Quantized, clamp, overwritten, unwrapped

_CODE_TYPES = {"torch.quint8": np.uint8, "torch.qint8": np.int8}
# What a `forward` may read from its layers, as in `x.view(-1, self.head.in_features)`.
_SETTINGS = {
    *"in_features out_features in_channels out_channels scale zero_point".split(),
    *"kernel_size stride padding output_padding dilation groups".split(),
}


class Quantize(Module):
    def __init__(self, stub: Any) -> None:
        super().__init__()
        if str(stub.dtype) not in _CODE_TYPES:
            raise ValueError(f"it makes {stub.dtype}; quint8 and qint8 are supported")
        self.output = *_output(stub), _CODE_TYPES[str(stub.dtype)]

    def forward(self, x: torch.Tensor) -> Quantized:
        return Quantized(quantize(floats("the input", x), *self.output))


class DeQuantize(Module):
    def forward(self, x: Any) -> Any:
        return x.dequantize()


class Wrapper(Module):
    """A `QuantWrapper`, so that a pickle of the model names nothing deprecated."""

    def forward(self, x: torch.Tensor) -> Any:
        return self.dequant(self.module(self.quant(x)))


class Operator(Module):
    """`function(x, *arguments)`."""

    def __init__(self, function: Callable[..., QTensor], *arguments: Any, inplace: bool = False):
        super().__init__()
        self.function, self.arguments, self.inplace = function, arguments, inplace

    def forward(self, x: Quantized) -> Quantized:
        result = self.function(unwrapped(x), *self.arguments)
        return overwritten(x, result) if self.inplace else Quantized(result)

    def extra_repr(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))


class Functional(Module):
    """What a `FloatFunctional` becomes."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.output = _output(module)

    def add(self, x: Quantized, y: Quantized) -> Quantized:
        return Quantized(add(unwrapped(x), unwrapped(y), *self.output))

    def add_relu(self, x: Quantized, y: Quantized) -> Quantized:
        return Quantized(add(unwrapped(x), unwrapped(y), *self.output, activation="relu"))

    def mul(self, x: Quantized, y: Quantized) -> Quantized:
        return Quantized(mul(unwrapped(x), unwrapped(y), *self.output))

    def cat(self, x: Sequence[Quantized], dim: int = 0) -> Quantized:
        return Quantized(concat([unwrapped(item) for item in x], dim, *self.output))

    def add_scalar(self, x: Quantized, y: float) -> Quantized:
        """The zero point moves; if it cannot, the range grows to take in zero."""
        tensor = unwrapped(x)
        limits, steps = np.iinfo(tensor.dtype), round(float(y) / tensor.scale)
        moved = tensor.zero_point - steps
        if limits.min <= moved <= limits.max:
            return Quantized(QTensor(tensor.codes.copy(order="K"), tensor.scale, moved))
        scale = (max(limits.max, moved) - min(limits.min, moved)) / 255 * tensor.scale
        ratio = np.float32(tensor.scale) * (1 / np.float32(scale))
        shifted = _activations.elementwise(
            lambda codes: (codes + steps) * ratio,
            QTensor(tensor.codes, 1.0, tensor.zero_point),
            1.0,
            limits.min if moved < limits.min else limits.max,
        )
        return Quantized(QTensor(shifted.codes, scale, shifted.zero_point))

    def mul_scalar(self, x: Quantized, y: float) -> Quantized:
        tensor = unwrapped(x)
        codes, scale, zero_point = tensor.codes, tensor.scale * abs(float(y)), tensor.zero_point
        if y == 0:
            return Quantized(QTensor(np.zeros_like(codes), 1.0, 0))
        if y < 0:  # mirror the codes about the middle of their range
            return Quantized(QTensor(~codes, scale, ~tensor.dtype.type(zero_point)))
        return Quantized(QTensor(codes.copy(order="K"), scale, zero_point))

    def matmul(self, x: Quantized, y: Quantized) -> Quantized:
        raise NotImplementedError("qkern.torch cannot convert FloatFunctional.matmul")


def _output(module: Any) -> tuple[float, int]:
    return float(module.scale), int(module.zero_point)


def _weights(module: Any) -> tuple[QTensor, Any]:
    weight, bias = module._weight_bias()
    codes, bias = weight.int_repr().numpy(), None if bias is None else floats("bias", bias)
    if weight.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        return QTensor(codes, weight.q_scale(), weight.q_zero_point()), bias
    scales, zero_points = weight.q_per_channel_scales(), weight.q_per_channel_zero_points()
    return QTensor(codes, scales.numpy(), zero_points.numpy(), weight.q_per_channel_axis()), bias


def _linear(module: Any, activation: str | None = None) -> Module:
    return Operator(Linear(*_weights(module), activation=activation), *_output(module))


def _conv(kind: Callable[..., StaticLayer], module: Any, activation: str | None = None) -> Module:
    options = {name: getattr(module, name) for name in ("stride", "padding", "dilation", "groups")}
    if module.transposed:
        options["output_padding"] = module.output_padding
    if module.padding_mode == "zeros":
        return Operator(kind(*_weights(module), activation=activation, **options), *_output(module))
    amounts = [amount for amount in reversed(options.pop("padding")) for _ in range(2)]
    layer = kind(*_weights(module), activation=activation, **options)
    return Operator(_padded, amounts, module.padding_mode, layer, *_output(module))


def _padded(x: QTensor, amounts: list[int], mode: str, layer: StaticLayer, *output: Any) -> QTensor:
    return layer(pad(x, amounts, mode), *output)


def _elu(x: QTensor, alpha: float, scale: float, zero_point: int) -> QTensor:
    def function(v: Any) -> Any:
        return np.where(v > 0, v, alpha * np.expm1(np.minimum(v, 0), dtype=np.float64))

    return _activations.elementwise(function, x, scale, zero_point)


def _sigmoid(x: QTensor, scale: float, zero_point: int) -> QTensor:
    return _activations.elementwise(_logistic, x, scale, zero_point)


def _logistic(v: Any) -> Any:
    return 1 / (1 + np.exp(-np.maximum(v, -700), dtype=np.float64))


# By class name, so that nothing deprecated has to be imported.
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "Quantize": Quantize,
    "DeQuantize": lambda module: DeQuantize(),
    "QFunctional": Functional,
    "Linear": _linear,
    "LinearReLU": partial(_linear, activation="relu"),
    "Conv1d": partial(_conv, Conv1d),
    "Conv2d": partial(_conv, Conv2d),
    "ConvReLU1d": partial(_conv, Conv1d, activation="relu"),
    "ConvReLU2d": partial(_conv, Conv2d, activation="relu"),
    "ConvTranspose1d": partial(_conv, ConvTranspose1d),
    "ConvTranspose2d": partial(_conv, ConvTranspose2d),
    "ReLU6": lambda m: Operator(clamp, 0.0, 6.0, inplace=m.inplace),
    "Hardswish": lambda m: Operator(_activations.hardswish, *_output(m)),
    "LeakyReLU": lambda m: Operator(_activations.leaky_relu, m.negative_slope, *_output(m)),
    "ELU": lambda m: Operator(_elu, m.alpha, *_output(m)),
    "Sigmoid": lambda m: Operator(_sigmoid, m.output_scale, m.output_zero_point),
    "Dropout": lambda module: torch.nn.Identity(),
}


def convert(module: torch.nn.Module) -> Any:
    """A copy of an eager-mode, statically quantized model that runs on qkern's kernels.

    Raises ValueError with a list of the quantized modules that have no counterpart.
    """
    model = swapped(module, _replacement)
    if not any(isinstance(child, Quantize) for child in model.modules()):
        raise ValueError(
            "the model has no quantized QuantStub: it must come from torch.ao.quantization.convert "
            "in eager mode. For a float model there is qkern.torch.quantize_dynamic"
        )
    for child in model.modules():
        if type(child).__name__ == "QuantWrapper" and type(child).__module__.startswith("torch."):
            child.__class__ = Wrapper
    return model


def _replacement(module: torch.nn.Module) -> Any:
    homes = [kind.__module__.split(".") for kind in type(module).__mro__]
    if not any(home[:3] == ["torch", "ao", "nn"] and "quantized" in home for home in homes):
        return None
    if "dynamic" in homes[0]:
        raise ValueError("it is quantized dynamically; use quantize_dynamic on the float model")
    name = type(module).__name__
    if name not in _CONVERTERS or homes[0][0] != "torch" or "reference" in homes[0]:
        raise ValueError("qkern has no such operator; leave it in float, between stubs")
    replacement = _CONVERTERS[name](module)
    for setting in _SETTINGS & vars(module).keys():
        setattr(replacement, setting, getattr(module, setting))
    return replacement

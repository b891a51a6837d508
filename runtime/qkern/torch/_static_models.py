"""Converts an eager-mode, statically quantized model."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from .._backends.float_mode import in_default_float_mode
from .._ops.tensor import QTensor
from . import _modules
from ._bridge import floats, swapped
from ._state import Module, Output

_CODE_TYPES = {"torch.quint8": np.uint8, "torch.qint8": np.int8}
# What a `forward` may read from its layers, as in `x.view(-1, self.head.in_features)`.
_SETTINGS = {
    *"in_features out_features in_channels out_channels".split(),
    *"kernel_size stride padding output_padding dilation groups".split(),
}


def _output(module: Any) -> Output:
    return float(module.scale), int(module.zero_point)


def _weights(module: Any) -> tuple[QTensor, Any]:
    weight, bias = module._weight_bias()
    codes, bias = weight.int_repr().numpy(), None if bias is None else floats("bias", bias)
    if weight.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        return QTensor(codes, weight.q_scale(), weight.q_zero_point()), bias
    scales, zero_points = weight.q_per_channel_scales(), weight.q_per_channel_zero_points()
    return QTensor(codes, scales.numpy(), zero_points.numpy(), weight.q_per_channel_axis()), bias


def _stub(module: Any) -> Module:
    if str(module.dtype) not in _CODE_TYPES:
        raise ValueError(f"it makes {module.dtype}; quint8 and qint8 are supported")
    return _modules.Quantize(_output(module), _CODE_TYPES[str(module.dtype)])


def _linear(module: Any, relu: bool = False) -> Module:
    return _modules.Linear(*_weights(module), _output(module), relu)


def _conv(module: Any, relu: bool = False) -> Module:
    weight, bias = _weights(module)
    count = len(weight.shape) - 2
    stride, padding, dilation, extra = (
        tuple(np.broadcast_to(getattr(module, name), count).tolist())
        for name in ("stride", "padding", "dilation", "output_padding")
    )
    geometry = _modules.Geometry(module.transposed, stride, padding, dilation, extra, module.groups)
    return _modules.Convolution(weight, bias, _output(module), relu, geometry, module.padding_mode)


# By class name, so that nothing deprecated has to be imported.
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "Quantize": _stub,
    "DeQuantize": lambda m: _modules.DeQuantize(),
    "QFunctional": lambda m: _modules.Functional(_output(m)),
    "Linear": _linear,
    "LinearReLU": partial(_linear, relu=True),
    **dict.fromkeys(("Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d"), _conv),
    **dict.fromkeys(("ConvReLU1d", "ConvReLU2d"), partial(_conv, relu=True)),
    "ReLU6": lambda m: _modules.ReLU6(m.inplace),
    "Hardswish": lambda m: _modules.Activation("hardswish", _output(m)),
    "LeakyReLU": lambda m: _modules.Activation("leaky_relu", _output(m), m.negative_slope),
    "ELU": lambda m: _modules.Activation("elu", _output(m), m.alpha),
    "Sigmoid": lambda m: _modules.Activation(
        "scaled_sigmoid", (m.output_scale, m.output_zero_point)
    ),
    "Dropout": lambda m: torch.nn.Identity(),
}
# These compute nothing quantized. They keep their children, and only change their class.
_RECLASSED = {
    "QuantWrapper": _modules.Wrapper,
    "FloatFunctional": _modules.FloatFunctional,
    "FXFloatFunctional": _modules.FloatFunctional,
}


@in_default_float_mode
def convert(module: torch.nn.Module) -> Any:
    """A copy of an eager-mode, statically quantized model that runs on qkern's kernels.

    Raises ValueError with a list of the quantized modules that have no counterpart.
    """
    model = swapped(module, _replacement)
    if not any(isinstance(child, _modules.Quantize) for child in model.modules()):
        raise ValueError(
            "the model has no quantized QuantStub: it must come from torch.ao.quantization.convert "
            "in eager mode. For a float model there is qkern.torch.quantize_dynamic"
        )
    for child in model.modules():
        if type(child).__name__ in _RECLASSED and type(child).__module__.startswith("torch."):
            child.__class__ = _RECLASSED[type(child).__name__]
    return model


def _replacement(module: torch.nn.Module) -> Any:
    kinds = [kind for kind in type(module).__mro__ if kind.__name__ not in _RECLASSED]
    homes = [kind.__module__.split(".") for kind in kinds]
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

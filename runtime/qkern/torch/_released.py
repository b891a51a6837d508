"""FOR OLD FILES ONLY: the private names and the forms that qkern 0.1.0 wrote into pickles.

What is loaded through these names turns into today's module. Nothing else may use them.
`_released_state` does the same for a `state_dict`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from .._ops.activations import hardswish, leaky_relu
from .._ops.conv import Linear
from .._ops.conv_transpose import ConvTranspose1d, ConvTranspose2d
from . import _modules
from ._float_models import DynamicLinear, quantize_dynamic
from ._quantized import Quantized
from ._static_models import convert

State = dict[str, Any]

# These were functions. A pickle holds them only as an Operator's `function`, so a name will do.
_CLAMP, _ELU, _PADDED, _SIGMOID = "clamp", "_elu", "_padded", "_sigmoid"


def _reborn_as(build: Callable[[State], torch.nn.Module]) -> type:
    """A class whose objects become what `build` gives. It pops what it has used from the state."""

    class Released(torch.nn.Module):  # type: ignore[misc]
        def __setstate__(self, state: State) -> None:
            state = dict(state)
            module = build(state)
            state.pop("scale", None)
            state.pop("zero_point", None)
            # Hooks, the training flag and the settings carry over.
            self.__class__ = type(module)
            self.__setstate__(
                vars(module) | state | {"_buffers": module._buffers | state["_buffers"]}
            )

    return Released


def _quantize(state: State) -> torch.nn.Module:
    scale, zero_point, dtype = state.pop("output")
    return _modules.Quantize((scale, zero_point), dtype)


def _dynamic_linear(state: State) -> torch.nn.Module:
    layer = state.pop("_layer").__getstate__()
    return DynamicLinear(layer["weight"], layer["bias"])


def _layer(layer: Any, scale: float, zero_point: int, pad: Any = None, mode: str = "zeros") -> Any:
    state = layer.__getstate__()
    weight, bias, options = state["weight"], state["bias"], state["options"]
    common = weight, bias, (scale, zero_point), options["activation"] is not None
    if isinstance(layer, Linear):
        return _modules.Linear(*common)
    padding = tuple(pad[::-2] if pad else (before for before, _ in options["padding"]))
    geometry = _modules.Geometry(
        isinstance(layer, ConvTranspose1d | ConvTranspose2d),
        options["stride"],
        padding,
        options["dilation"],
        options.get("output_padding", (0,) * len(padding)),
        options["groups"],
    )
    return _modules.Convolution(*common, geometry, mode)


_ACTIVATIONS = {
    hardswish: "hardswish",
    leaky_relu: "leaky_relu",
    _ELU: "elu",
    _SIGMOID: "scaled_sigmoid",
}


def _operator(state: State) -> Any:
    function, arguments, inplace = (state.pop(key) for key in ("function", "arguments", "inplace"))
    if function == _CLAMP:
        return _modules.ReLU6(inplace)
    if function == _PADDED:
        amounts, mode, layer, scale, zero_point = arguments
        return _layer(layer, scale, zero_point, amounts, mode)
    if function in _ACTIVATIONS:
        return _modules.Activation(_ACTIVATIONS[function], arguments[-2:], *arguments[:-2])
    return _layer(function, *arguments)


_NAMES: dict[str, dict[str, Any]] = {
    "_convert": {
        "convert": convert,
        "Quantize": _reborn_as(_quantize),
        "DeQuantize": _modules.DeQuantize,
        "Wrapper": _modules.Wrapper,
        "Operator": _reborn_as(_operator),
        "Functional": _reborn_as(lambda state: _modules.Functional(state.pop("output"))),
        **{name: name for name in (_ELU, _PADDED, _SIGMOID)},
    },
    "_dynamic": {
        "quantize_dynamic": quantize_dynamic,
        "DynamicLinear": _reborn_as(_dynamic_linear),
    },
    "_tensor": {"Quantized": Quantized, _CLAMP: _CLAMP},
}


def keep_names_alive() -> None:
    """Pickle imports this package before it looks for one of its modules, and so finds these."""
    for name, contents in _NAMES.items():
        module = sys.modules[f"{__package__}.{name}"] = ModuleType(f"{__package__}.{name}")
        vars(module).update(contents)

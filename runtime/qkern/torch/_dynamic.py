"""Dynamic quantization of a float model. It uses nothing of PyTorch's quantized API."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .. import _dynamic
from .._backend import Array
from .._quantize import quantize
from .._tensor import QTensor
from ._bridge import Module, floats, swapped


class DynamicLinear(Module):
    """int8 weights between float tensors. Each row of the input is quantized by its own range."""

    def __init__(self, weight: QTensor, bias: Array | None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self._layer = _dynamic.DynamicLinear(weight, bias, per_row=True)

    @property
    def weight(self) -> QTensor:
        """Not a torch tensor, which is how models tell that their layers have been quantized."""
        return self._layer._weight

    @property
    def bias(self) -> torch.Tensor | None:
        return None if self._layer._bias is None else torch.tensor(self._layer._bias)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        result = torch.from_numpy(self._layer(floats("input", input)))
        return result if input.dtype is torch.float32 else result.to(input.dtype)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"

    def get_extra_state(self) -> dict[str, Any]:
        weight, bias = self.weight, self._layer._bias
        arrays = {"codes": weight.codes, "scale": weight.scale, "bias": bias}
        return {name: None if a is None else torch.tensor(a) for name, a in arrays.items()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        weight = QTensor(state["codes"].numpy(), state["scale"].numpy(), 0, axis=0)
        if weight.shape != self.weight.shape:
            raise ValueError(f"the saved weight has shape {weight.shape}, not {self.weight.shape}")
        bias = None if state["bias"] is None else floats("bias", state["bias"])
        self._layer = _dynamic.DynamicLinear(weight, bias, per_row=True)


def quantize_dynamic(module: torch.nn.Module) -> Any:
    """A copy of a float model, for inference, in which every `nn.Linear` has int8 weights."""
    model = swapped(module, _replacement)
    for child in model.modules():
        # These would hand the layers' weights to a fused float operator.
        if isinstance(child, torch.nn.TransformerEncoderLayer):
            child.activation_relu_or_gelu = 0
        elif isinstance(child, torch.nn.TransformerEncoder):
            child.use_nested_tensor = False
    return model


def _replacement(module: torch.nn.Module) -> Module | None:
    # A subclass may compute something else, or have its weight read directly, as in attention.
    if type(module) is not torch.nn.Linear or not module.weight.numel():
        return None
    # So may a layer with its own forward, or one whose hooks compute its weight, as pruning does.
    if vars(module).keys() & {"forward", "weight", "bias"}:
        return None
    weight = quantize(floats("weight", module.weight), zero_point=0, dtype=np.int8, axis=0)
    return DynamicLinear(weight, None if module.bias is None else floats("bias", module.bias))

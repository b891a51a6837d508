"""Dynamic quantization of a float model. It uses nothing of PyTorch's quantized API."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .._backends.backend import Array
from .._ops.quantize import quantize
from .._ops.tensor import QTensor
from . import _layers
from ._bridge import floats, swapped
from ._released_state import released_state_upgraded
from ._state import Module, Weighted, weights_in
from ._tracing import tracing


class DynamicLinear(Weighted):
    """int8 weights between float tensors. Each row of the input is quantized by its own range."""

    def __init__(self, weight: QTensor, bias: Array | None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self._keep_weights(weight, bias)

    def _packed(self, *weights: Any) -> Any:
        return _layers.packed_dynamic_linear(*weights)

    @property
    def weight(self) -> QTensor:
        """Not a torch tensor, which is how models tell that their layers have been quantized."""
        if tracing():
            return _WeightInGraph((self.out_features, self.in_features))
        weight: QTensor = self._packed(*weights_in(self._buffers))._weight
        return weight

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return _layers.dynamic_linear(input, *weights_in(self._buffers))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        with released_state_upgraded(self, state, prefix, errors=rest[-1]):
            super()._load_from_state_dict(state, prefix, *rest)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"


class _WeightInGraph(QTensor):
    """Has a weight's shape and type, but not its values, which a graph would keep as constants."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int8)

    def _refuse(self) -> Any:
        raise NotImplementedError("the values of a quantized layer's weight cannot be traced")

    codes = scale = zero_point = property(_refuse)
    dequantize = _refuse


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

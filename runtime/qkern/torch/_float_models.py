"""Dynamic quantization of a float model. It uses nothing of PyTorch's quantized API."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._backends.backend import Array
from .._ops.quantize import quantize
from .._ops.tensor import QTensor, wrap
from . import _layers
from ._bridge import floats, swapped
from ._released_state import released_state_upgraded, upgrade_float_weight
from ._state import Module, Weighted, weights_in
from ._tracing import tracing

_WEIGHT_BUFFERS = "weight_codes", "weight_scale", "weight_zero_point"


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

    def __setattr__(self, name: str, value: Any) -> None:
        """Models tie a layer to another by assigning it that one's parameters. It takes copies."""
        is_parameter = isinstance(value, torch.nn.Parameter)
        # Hugging Face may find what to tie by a pattern, which the weight's buffers all match.
        if name == "weight" or (is_parameter and name in _WEIGHT_BUFFERS):
            bias = None if self.bias is None else floats("bias", self.bias)
            self._keep_weights(self._filters_of(value), bias)
        elif name == "bias" and is_parameter:
            _require_shape(name, value.shape, (self.out_features,))
            self._keep(name, floats(name, value), np.float32)
        else:
            super().__setattr__(name, value)

    def _filters_of(self, weight: torch.Tensor | QTensor) -> QTensor:
        """`weight` is shaped as the float layer's was."""
        filters = weight if isinstance(weight, QTensor) else _quantized(weight)
        _require_shape("weight", filters.shape, (self.out_features, self.in_features))
        return filters

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return _layers.dynamic_linear(input, *weights_in(self._buffers))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        with released_state_upgraded(self, state, prefix, errors=rest[-1]):
            super()._load_from_state_dict(state, prefix, *rest)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"


class DynamicConv1D(DynamicLinear):
    """For Hugging Face's `Conv1D`, a linear layer whose weight is (in, out)."""

    @property
    def nx(self) -> int:
        return int(self.in_features)

    @property
    def nf(self) -> int:
        return int(self.out_features)

    @property
    def weight(self) -> QTensor:
        return _WeightInGraph((self.nx, self.nf)) if tracing() else _transposed(super().weight)

    def _filters_of(self, weight: torch.Tensor | QTensor) -> QTensor:
        _require_shape("weight", weight.shape, (self.nx, self.nf))
        return _transposed(weight) if isinstance(weight, QTensor) else _quantized(weight.T)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        upgrade_float_weight(self, state, prefix, errors=rest[-1])
        super()._load_from_state_dict(state, prefix, *rest)


def _quantized(weight: torch.Tensor) -> QTensor:
    return quantize(floats("weight", weight), zero_point=0, dtype=np.int8, axis=0)


def _transposed(weight: QTensor) -> QTensor:
    axis = None if weight.axis is None else 1 - weight.axis
    return wrap(weight.codes.T, weight.scale, weight.zero_point, axis)


def _require_shape(name: str, shape: Sequence[int], wanted: tuple[int, ...]) -> None:
    if tuple(shape) != wanted:
        raise ValueError(
            f"{name} has shape {tuple(shape)}, and this quantized layer's has {wanted}; "
            "resize the float model, and quantize it again"
        )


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
    """A copy of a float model, for inference, in which every linear layer has int8 weights.

    Those are the `nn.Linear`s, and Hugging Face's `Conv1D`s.
    """
    model = swapped(module, _replacement)
    for child in model.modules():
        # These would hand the layers' weights to a fused float operator.
        if isinstance(child, torch.nn.TransformerEncoderLayer):
            child.activation_relu_or_gelu = 0
        elif isinstance(child, torch.nn.TransformerEncoder):
            child.use_nested_tensor = False
    return model


def _is_conv1d(kind: type) -> bool:
    """By name, so that transformers need not be imported."""
    return kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")


def _replacement(module: torch.nn.Module) -> Module | None:
    # A subclass may compute something else, or have its weight read directly, as in attention.
    kind = type(module)
    if not (kind is torch.nn.Linear or _is_conv1d(kind)) or not module.weight.numel():
        return None
    # So may a layer with its own forward, or one whose hooks compute its weight, as pruning does.
    if vars(module).keys() & {"forward", "weight", "bias"}:
        return None
    bias = None if module.bias is None else floats("bias", module.bias)
    if _is_conv1d(kind):
        return DynamicConv1D(_quantized(module.weight.T), bias)
    return DynamicLinear(_quantized(module.weight), bias)

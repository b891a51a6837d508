"""Whether PyTorch is recording a graph, and the quantized tensor that it can record."""

from __future__ import annotations

from typing import Any

import torch

from .._ops.checks import scale_value, zero_point_value
from .._ops.tensor import QTensor, wrap
from ._dynamo import mend_dispatch

# PyTorch 2.2 has only the second.
_in_dynamo = getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling
_in_jit_trace = torch._C._is_tracing
_dispatch_modes = torch._C._len_torch_dispatch_stack


def tracing() -> bool:
    """True if this thread's calls are being watched, and so must pass through the dispatcher."""
    if _in_dynamo():
        return mend_dispatch()
    watched: bool = _in_jit_trace() or _dispatch_modes() > 0
    return watched


class Traced:
    """A QTensor in a graph. Its scale and zero point are tensors, since a load can change them."""

    def __init__(self, codes: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor) -> None:
        self.codes, self.scale, self.zero_point = codes, scale, zero_point

    @property
    def shape(self) -> Any:
        return self.codes.shape


Codes = QTensor | Traced


def to_traced(x: QTensor) -> Traced:
    return Traced(torch.from_numpy(x.codes), scalar(x.scale), scalar(x.zero_point, torch.int64))


def to_qtensor(codes: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor) -> QTensor:
    array = codes.numpy()
    return wrap(
        array,
        scale_value("scale", scale.item()),
        zero_point_value("zero_point", zero_point.item(), array.dtype),
    )


def scalar(value: Any, dtype: torch.dtype = torch.float64) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        return torch.scalar_tensor(value, dtype=dtype, device="cpu")
    return value.detach() if value.requires_grad else value


def number(value: Any) -> Any:
    """The Python number in a scale or a zero point, for a model's `forward` to read."""
    if not isinstance(value, torch.Tensor):
        return value
    if torch.jit.is_tracing():
        raise NotImplementedError(
            "torch.jit.trace would keep this scale or zero point as a constant; use torch.export"
        )
    return value.item()

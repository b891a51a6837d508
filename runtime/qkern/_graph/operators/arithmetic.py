"""Elementwise arithmetic of float32, on kernels. It gives the bytes that plain C would."""

from __future__ import annotations

import numpy as np

from ..._ops.binary import broadcast_plan
from ..emitter import Emitter, leader
from ..tensors import Tensor, broadcast_shape

_FUNCTIONS = frozenset({"add", "subtract", "multiply", "divide", "minimum", "maximum"})
_LEAST = 64  # elements; for fewer a kernel gains nothing


def has_kernel(function: str, x: Tensor, other: Tensor, dtype: np.dtype[np.generic]) -> bool:
    is_float32 = x.dtype == other.dtype == dtype == np.float32
    return is_float32 and function in _FUNCTIONS and max(x.size, other.size) >= _LEAST


def arithmetic(e: Emitter, x: Tensor, other: Tensor, function: str) -> Tensor:
    y, tensors = paired(e, x, other, b_leads=leader(x, other) is other)
    e.emit(e.step("arithmetic", *tensors, function=function))
    return y


def paired(
    e: Emitter, a: Tensor, b: Tensor, *, b_leads: bool = False
) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
    """A result in the layout of the leader, and then it, a and b as C's broadcasting takes them."""
    shape, (first, second) = broadcast_shape(a.shape, b.shape), (b, a) if b_leads else (a, b)
    plan = broadcast_plan(first.shape, first.strides, second.shape, second.strides)
    y, sources = e.empty(shape, a.dtype, plan.order), []
    for x, c_shape in zip((first, second), plan.c_shapes, strict=False):
        x = x.broadcast(shape if plan.spelled_out else (1,) * (y.rank - x.rank) + x.shape)
        sources.append(e.dense(x, plan.order).stored_as(c_shape).quantized(x.quantization))
    a, b = sources[::-1] if b_leads else sources
    return y, (y.stored_as(plan.c_shapes[2]), a, b)

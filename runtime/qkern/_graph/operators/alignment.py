"""Scales and zero points that are tensors, laid out to broadcast to what they describe."""

from __future__ import annotations

import numpy as np

from ..emitter import Emitter
from ..tensors import Tensor
from .movement import gather
from .operator import Operator


def align(e: Emitter, values: Tensor, x: Tensor, *, axis: int, block: int = 0) -> Tensor:
    """There is one value, a vector along `axis`, or a tensor that broadcasts to x already.

    Or the values have x's shape, but for one to each `block` indices of the axis.
    """
    if values.size == 1:
        return values.viewed((), ())
    mismatch = ValueError(
        f"scales or zero points of shape {values.shape} do not fit axis {axis} of shape {x.shape}"
    )
    if values.rank > 1 and not block:
        pairs = zip(values.shape[::-1], x.shape[::-1], strict=False)
        if values.rank > x.rank or any(own not in (1, size) for own, size in pairs):
            raise mismatch
        return values
    if not -x.rank <= axis < x.rank or block < 0:
        raise mismatch
    axis %= x.rank
    outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if values.shape != ((*outer, -(-size // block), *inner) if block else (size,)):
        raise mismatch
    if not block:
        return e.reshape(values, (size, *[1] * len(inner)))
    e.spend(size)
    return gather(e, values, e.constant(np.arange(size) // block), axis=axis)


OPERATORS = {"align": Operator(align)}

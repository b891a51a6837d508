"""Matrix products of unquantized numbers."""

from __future__ import annotations

import numpy as np

from ..emitter import Emitter
from ..tensors import Tensor, broadcast_shape
from .matrices import multiply_matrices
from .movement import without_axes
from .operator import Operator


def dot(e: Emitter, a: Tensor, b: Tensor) -> Tensor:
    """The sum of a * b along the last axis, in plain C. The other axes broadcast."""
    if not a.rank or a.shape[-1:] != b.shape[-1:] or not a.shape[-1]:
        raise ValueError(f"its input has shape {a.shape}; its last dimension must be {b.shape[-1]}")
    shape = broadcast_shape(a.shape[:-1], b.shape[:-1])
    firsts = [
        without_axes(x.sliced(x.rank - 1, slice(1)), [x.rank - 1]).broadcast(shape) for x in (a, b)
    ]
    y = e.empty(shape, a.dtype)
    taps = {"taps": a.shape[-1], "tap_step": a.strides[-1], "other_tap_step": b.strides[-1]}
    e.emit(e.step("calculate", y, *firsts, function="multiply", **taps), work_each=a.shape[-1])
    return y


def _with_axis(x: Tensor, axis: int) -> Tensor:
    """A new axis of size 1, before the one that has that index."""
    return x.viewed(
        (*x.shape[:axis], 1, *x.shape[axis:]), (*x.strides[:axis], 0, *x.strides[axis:])
    )


def _product(e: Emitter, a: Tensor, b: Tensor) -> Tensor:
    """(..., rows, depth) by (..., depth, columns). The first axes broadcast, and depth is not 0."""
    if a.dtype == np.float32:
        return multiply_matrices(e, a, b)
    columns = b.transposed((*range(b.rank - 2), b.rank - 1, b.rank - 2))
    return dot(e, _with_axis(a, -1), _with_axis(columns, -2))


def matmul(e: Emitter, a: Tensor, b: Tensor) -> Tensor:
    """As in NumPy, for two tensors of one type. Integers wrap."""
    if not a.rank or not b.rank or a.shape[-1] != b.shape[-min(b.rank, 2)]:
        raise ValueError(f"its inputs have the shapes {a.shape} and {b.shape}, which do not fit")
    left = a if a.rank > 1 else _with_axis(a, 0)
    right = b if b.rank > 1 else _with_axis(b, 1)
    shape = (*broadcast_shape(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    e.check_size(shape, a.dtype)
    if a.shape[-1]:
        y = _product(e, left, right)
    else:
        y = e.constant(np.zeros((), a.dtype)).broadcast(shape)
    return without_axes(y, [y.rank - back for back, x in ((2, a), (1, b)) if x.rank == 1])


OPERATORS = {"dot": Operator(dot), "matmul": Operator(matmul)}

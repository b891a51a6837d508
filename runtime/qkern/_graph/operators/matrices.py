"""Batches of float32 matrices, as the kernels of products and of attention take them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._ops.layout import Axes
from ..emitter import Emitter
from ..tensors import Tensor, broadcast_shape, merged_axes

_BATCH_LOOPS = 2  # that C has


def with_adjacent_columns(e: Emitter, x: Tensor) -> Tensor:
    return x if x.shape[-1] == 1 or x.strides[-1] == x.dtype.itemsize else e.dense(x)


def in_batches(
    e: Emitter, batch: Axes, columns: int, operands: dict[str, Tensor]
) -> tuple[Tensor, list[Tensor], dict[str, Any]]:
    """A result, the operands, and the params that say where the matrices of all of those lie.

    The result has the rows and the layout of the first operand, so heads that were interleaved in
    that are so again.
    """
    tensors = [x.broadcast((*batch, *x.shape[-2:])) for x in operands.values()]
    first = tensors[0]
    shape, last = (*first.shape[:-1], columns), first.rank - 1
    y = e.empty(shape, first.dtype, [*(axis for axis in first.order if axis != last), last])
    if len(loops := _loops(batch, [y, *tensors])) > _BATCH_LOOPS:
        y, tensors = e.empty(shape, first.dtype), [e.dense(x) for x in tensors]
        loops = _loops(batch, [y, *tensors])
    loops = [(1, (0,) * (1 + len(tensors)))] * (_BATCH_LOOPS - len(loops)) + loops
    fields: dict[str, Any] = {"batches": [size for size, _ in loops]}
    for i, (name, x) in enumerate(zip(("y", *operands), (y, *tensors), strict=True)):
        row = x.strides[-2] if x.shape[-2] > 1 else 0
        fields[name] = {"batches": [s[i] for _, s in loops], "row": row, "column": x.strides[-1]}
    return y, tensors, fields


def _loops(batch: Axes, tensors: Sequence[Tensor]) -> list[tuple[int, Axes]]:
    return merged_axes(batch, *(x.strides[:-2] for x in tensors))


def multiply_matrices(e: Emitter, a: Tensor, b: Tensor) -> Tensor:
    """(..., rows, depth) by (..., depth, columns). The first axes broadcast, and depth is not 0."""
    batch, (depth, columns) = broadcast_shape(a.shape[:-2], b.shape[:-2]), b.shape[-2:]
    a = with_adjacent_columns(e, a)
    shares_b = batch and math.prod(b.shape[:-2]) == 1
    if shares_b and (all_rows := a.reshaped((a.size // depth, depth))):  # so b is packed once
        y = multiply_matrices(e, all_rows, b.viewed(b.shape[-2:], b.strides[-2:]))
        return y.stored_as((*batch, a.shape[-2], columns))
    y, tensors, fields = in_batches(e, batch, columns, {"a": a, "b": b})
    fields |= {"rows": a.shape[-2], "depth": depth, "columns": columns}
    step = e.step("multiply_matrices", y, *tensors, fields=fields, multiplies=y.size * depth)
    e.emit(step, work_each=depth)
    return y

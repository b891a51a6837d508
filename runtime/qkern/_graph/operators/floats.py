"""The operators on float32 that have kernels of their own. `recognition` makes their nodes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._ops.checks import axis_index
from ..._ops.layout import Axes
from ..emitter import Emitter
from ..tensors import Tensor, broadcast_shape
from .matrices import in_batches, with_adjacent_columns
from .movement import axes_of
from .numbers import FLOAT32, calculate, where
from .operator import Operator
from .products import matmul


def _number(e: Emitter, value: float) -> Tensor:
    return e.constant(np.array(value, FLOAT32))


def _map(kind: str, e: Emitter, x: Tensor, **params: Any) -> Tensor:
    y, row = e.empty(x.shape, FLOAT32, x.order), (1, 1, 1, x.size)
    e.emit(e.step(kind, y.stored_as(row), e.dense(x, x.order).stored_as(row), **params))
    return y


def _gelu(e: Emitter, x: Tensor) -> Tensor:
    return _map("gelu", e, x)


def _sigmoid(e: Emitter, x: Tensor, *, linear: float, cubic: float) -> Tensor:
    """Of linear * x + cubic * x^3."""
    return _map("sigmoid", e, x, fields={"linear": linear, "cubic": cubic})


# ---- Along rows ----


def _chosen(x: Tensor, axes: Sequence[int] | None, onwards: bool) -> list[int]:
    """With `onwards`, the one axis and all that follow it. None is for the spatial ones."""
    if axes is None:
        return list(range(2, x.rank))
    if onwards:
        return list(range(axis_index("axis", axes[0], x.rank), x.rank))
    return sorted(axes_of(axes, x.rank))


def _along_rows(
    kind: str, e: Emitter, x: Tensor, axes: Sequence[int], *others: Tensor, **fields: Any
) -> Tensor:
    order = [*(axis for axis in x.order if axis not in axes), *axes]
    y, size = e.empty(x.shape, FLOAT32, order), math.prod(x.shape[axis] for axis in axes)
    fields |= {"rows": x.size // max(size, 1), "size": size}
    e.emit(e.step(kind, y, e.dense(x, order), *others, fields=fields))
    return y


def _softmax(e: Emitter, x: Tensor, *, axis: int, onwards: bool) -> Tensor:
    return _along_rows("softmax_floats", e, x, _chosen(x, [axis], onwards))


def _normalize(
    e: Emitter,
    x: Tensor,
    gain: Tensor | None = None,
    offset: Tensor | None = None,
    *,
    axes: Sequence[int] | None,
    onwards: bool,
    epsilon: float,
) -> Tensor:
    """Layer normalization. The gain and the offset broadcast in any way."""
    axes = _chosen(x, axes, onwards)
    row = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    one, zero = _number(e, 1), _number(e, 0)
    weights = [gain or one, offset or zero]
    is_by_row = all(_fits(w.shape, row) for w in weights)
    rows = [e.dense(w.broadcast(row)) for w in (weights if is_by_row else (one, zero))]
    y = _along_rows("layer_norm", e, x, axes, *rows, epsilon=epsilon)
    if is_by_row:
        return y
    return calculate(
        e, calculate(e, y, weights[0], function="multiply"), weights[1], function="add"
    )


def _fits(shape: Axes, within: Axes) -> bool:
    pairs = zip(shape[::-1], within[::-1], strict=False)
    return len(shape) <= len(within) and all(n in (1, size) for n, size in pairs)


# ---- Attention ----


def _attention(
    e: Emitter,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: Tensor,
    mask: Tensor | None = None,
    *,
    axis: int,
    onwards: bool,
    zeroes_nans: bool,
) -> Tensor:
    """softmax(q @ k * scale + mask) @ v: one step if the shapes are the usual ones, else several.

    The bytes are the same either way.
    """
    if (batch := _batch_of(q, k, v, scale, mask, axis)) is None:
        scores = calculate(e, matmul(e, q, k), scale, function="multiply")
        scores = calculate(e, scores, mask, function="add") if mask else scores
        shares = _softmax(e, scores, axis=axis, onwards=onwards)
        if zeroes_nans:
            shares = where(e, calculate(e, shares, function="is_nan"), _number(e, 0), shares)
        return matmul(e, shares, v)

    (queries, depth), (keys, value_depth) = q.shape[-2:], v.shape[-2:]
    operands = {"q": with_adjacent_columns(e, q), "k": k, "v": v}
    if mask:
        mask = mask.unrepeated()
        mask = mask.broadcast((*(1, 1, *mask.shape)[-max(mask.rank, 2) : -1], keys))
        operands["mask"] = with_adjacent_columns(e, mask)
    y, tensors, fields = in_batches(e, batch, value_depth, operands)
    fields |= {"queries": queries, "depth": depth, "keys": keys, "value_depth": value_depth}
    fields |= {"scale": e.value(scale).item(), "has_mask": bool(mask), "zeroes_nans": zeroes_nans}
    each = keys * (depth + value_depth) // value_depth
    e.emit(
        e.step("attention", y, *tensors, fields=fields, multiplies=y.size * each), work_each=each
    )
    return y


def _batch_of(
    q: Tensor, k: Tensor, v: Tensor, scale: Tensor, mask: Tensor | None, axis: int
) -> Axes | None:
    """None unless the step can take these."""
    matrices = q, k, v
    if min(x.rank for x in matrices) < 2 or not all(x.size for x in matrices):
        return None
    if q.shape[-1] != k.shape[-2] or k.shape[-1] != v.shape[-2]:
        return None
    scores = (*broadcast_shape(q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-1])
    if axis not in (-1, len(scores) - 1) or (mask and not _fits(mask.shape, scores)):
        return None
    if not (scale.is_constant and scale.size == 1 and scale.rank <= len(scores)):
        return None
    return broadcast_shape(scores[:-2], v.shape[:-2])


OPERATORS = {
    "gelu_floats": Operator(_gelu),
    "sigmoid_floats": Operator(_sigmoid),
    "softmax_floats": Operator(_softmax),
    "normalize": Operator(_normalize),
    "attention": Operator(_attention),
}

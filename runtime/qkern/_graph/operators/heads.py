"""What attention needs around its two products, where that depends on ranks or sizes."""

from __future__ import annotations

import numpy as np

from ..emitter import Emitter
from ..tensors import Tensor
from .movement import without_axes
from .numbers import BOOL, INT64, calculate, where
from .operator import Operator


def _split_heads(
    e: Emitter, x: Tensor, queries: Tensor | None = None, *, count: int | None
) -> Tensor:
    """To (batch, heads, tokens, a head's size), from (batch, tokens, all heads) or from that.

    If the `queries`, which are split already, have more heads, neighbours among those share one.
    """
    if x.rank == 3 and count and not x.shape[2] % count:
        x = e.reshape(x, (*x.shape[:2], count, x.shape[2] // count)).transposed((0, 2, 1, 3))
    if x.rank != 4 or (count and x.shape[1] != count):
        raise ValueError(f"one of its inputs has shape {x.shape}, which makes no {count} heads")
    batch, own, *rest = x.shape
    if queries is None or (heads := queries.shape[1]) == own:
        return x
    if not own or heads % own:
        raise ValueError(f"its {heads} heads of queries cannot share {own} of keys or values")
    shared = e.reshape(x, (batch, own, 1, *rest)).broadcast((batch, own, heads // own, *rest))
    return e.reshape(shared, (batch, heads, *rest))


def _join_heads(e: Emitter, y: Tensor, like: Tensor) -> Tensor:
    """Undoes what "split_heads" does to `like`."""
    batch, heads, tokens, size = y.shape
    if like.rank == 4:
        return y
    return e.reshape(y.transposed((0, 2, 1, 3)), (batch, tokens, heads * size))


def _positions(e: Emitter, x: Tensor) -> Tensor:
    e.spend(x.shape[2])
    return e.constant(np.arange(x.shape[2], dtype=INT64))


def _either(e: Emitter, is_open: Tensor, closed: float) -> Tensor:
    return where(e, is_open, *(e.constant(np.array(number, e.dtype)) for number in (0, closed)))


def _causal_mask(e: Emitter, queries: Tensor, keys: Tensor, *, closed: float) -> Tensor:
    """To add to scores: `closed` where the key comes after the query, and else 0."""
    rows = e.reshape(_positions(e, queries), (queries.shape[2], 1))
    return _either(e, calculate(e, _positions(e, keys), rows, function="less_or_equal"), closed)


def _key_mask(e: Emitter, mask: Tensor, keys: Tensor, *, closed: float) -> Tensor:
    """Likewise, from any of ONNX Runtime's masks of integers.

    Those are positive for the open keys, as (batch, keys) or (batch, queries, keys). Or they are
    a vector of where the open keys end in each sequence, and then perhaps of where they start.
    """
    batch, _, count, _ = keys.shape
    if mask.rank in (2, 3) and mask.shape[0] in (1, batch) and mask.shape[-1] == count:
        is_open = calculate(e, e.constant(np.zeros((), mask.dtype)), mask, function="less")
    elif mask.shape in ((batch,), (2 * batch,)):
        limits = calculate(e, mask, function="cast", dtype=INT64)
        limits = e.reshape(limits, (1 if mask.size == batch else 2, batch, 1))
        ends, starts = (without_axes(limits.sliced(0, part), [0]) for part in _FIRST_AND_LAST)
        is_open = calculate(e, _positions(e, keys), ends, function="less")
        if mask.size > batch:
            has_begun = calculate(e, starts, _positions(e, keys), function="less_or_equal")
            is_open = calculate(e, is_open, has_begun, function="minimum", dtype=BOOL)
    else:
        raise ValueError(f"its mask has shape {mask.shape}, for {batch} sequences of {count} keys")
    shape = is_open.shape[0], 1, *(1, *is_open.shape[1:])[-2:]
    return _either(e, e.reshape(is_open, shape), closed)


_FIRST_AND_LAST = slice(1), slice(-1, None)

OPERATORS = {
    "split_heads": Operator(_split_heads),
    "join_heads": Operator(_join_heads),
    "causal_mask": Operator(_causal_mask, reads_elements=False),
    "key_mask": Operator(_key_mask),
}

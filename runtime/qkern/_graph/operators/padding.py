"""Padding, of any type."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..._backends.backend import Array
from ..emitter import Emitter
from ..tensors import Tensor
from .movement import axes_of, concat, gather, integers
from .operator import Operator

Pairs = Sequence[tuple[int, int]]  # before and after, for each axis

_C_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate"}


def pairs_of(pads: Array, axes: Array, rank: int) -> list[tuple[int, int]]:
    """`pads` has the amount before each of the axes, and then that after each."""
    chosen, amounts = axes_of(integers(axes), rank), integers(pads)
    if len(amounts) != 2 * len(chosen):
        raise ValueError(f"pads is {amounts}; it must have {2 * len(chosen)} values")
    pairs = [(0, 0)] * rank
    for i, axis in enumerate(chosen):
        pairs[axis] = amounts[i], amounts[len(chosen) + i]
    return pairs


def _pad(e: Emitter, x: Tensor, pads: Array, axes: Array, *, mode: str, fill: Array) -> Tensor:
    """Negative amounts crop, and do so first."""
    pairs, shape = pairs_of(pads, axes, x.rank), x.shape
    for axis, (before, after) in enumerate(pairs):
        start, end = max(-before, 0), shape[axis] + min(after, 0)
        if start > end and mode == "constant" and shape[axis] + before + after >= 0:
            start, end, pairs[axis] = (
                0,
                0,
                (shape[axis] + before + after, 0),
            )  # only padding is left
        if start > end:
            raise ValueError(f"pads is {integers(pads)}, which crops more than shape {shape} has")
        x = x.sliced(axis, slice(start, end))
    return padded(e, x, [(max(before, 0), max(after, 0)) for before, after in pairs], mode, fill)


def padded(e: Emitter, x: Tensor, pairs: Pairs, mode: str, fill: Array) -> Tensor:
    """`mode` is one of NumPy's, and `fill` is a scalar of x's type."""
    changed = [axis for axis, pair in enumerate(pairs) if any(pair)]
    shape = [size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True)]
    e.check_size(shape, x.dtype)
    once = mode != "reflect" or all(max(pairs[axis]) < x.shape[axis] for axis in changed)
    if changed and mode in _C_MODES and once and len(set(fill.tobytes())) == 1:
        return _as_bytes(e, x, e.empty(shape, x.dtype, x.order), pairs, mode, fill.tobytes()[0])
    for axis in changed:
        if mode == "constant":
            before, after = (
                e.constant(fill).broadcast((*x.shape[:axis], size, *x.shape[axis + 1 :]))
                for size in pairs[axis]
            )
            x = concat(e, before, x, after, axis=axis)
        else:
            e.spend(2 * shape[axis])
            sources = np.pad(np.arange(x.shape[axis]), pairs[axis], mode)  # type: ignore[call-overload]
            x = gather(e, x, e.constant(sources), axis=axis)
    return x


def _as_bytes(e: Emitter, x: Tensor, y: Tensor, pairs: Pairs, mode: str, byte: int) -> Tensor:
    """The C library pads codes, so the bytes of an element are one more axis."""
    axes = [*((x.shape[axis], *pairs[axis]) for axis in x.order), (x.dtype.itemsize, 0, 0)]
    y_bytes, x_bytes = (
        tensor._replace(dtype=np.dtype(np.uint8)).stored_as((1, 1, 1, tensor.nbytes))
        for tensor in (y, e.dense(x, x.order))
    )
    e.emit(e.step("pad", y_bytes, x_bytes, axes=axes, mode=_C_MODES[mode], byte=byte))
    return y


OPERATORS = {"pad": Operator(_pad, 1)}

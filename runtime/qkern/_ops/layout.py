"""Memory formats. Shapes are logically channels-first; the layout is in the strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from .._backends.backend import Array, Backend
from .checks import CODE_RANGES

Axes = tuple[int, ...]

_WORTH_A_CALL = 4096  # bytes; NumPy has copied fewer before the kernel could start


@lru_cache(maxsize=256)
def memory_order(shape: Axes, strides: Axes) -> Axes:
    """The axes from the outermost in memory to the innermost, for any view.

    An axis of size 1 fits anywhere. It goes where a usual format would have it, and if both fit,
    where its stride suggests, so that padding or joining it keeps a channels-last chain whole.
    """
    rank, steps = len(shape), [abs(stride) for stride in strides]
    fixed = [axis for axis in range(rank) if shape[axis] > 1 and steps[axis]]
    by_step = sorted(fixed, key=lambda axis: -steps[axis])
    formats = [tuple(range(rank))]
    for channels in (1, 0) if rank == 3 else (1,) if rank > 3 else ():
        last = (*range(channels), *range(channels + 1, rank), channels)
        suggested = steps[channels] and any(
            steps[channels] < steps[axis] or steps[channels] <= steps[axis] * (shape[axis] - 1)
            for axis in range(channels + 1, rank)
        )
        formats.insert(0 if suggested and channels else len(formats), last)
    for order in formats:
        if [axis for axis in order if axis in fixed] == by_step:
            return order
    moved = dict(zip(fixed, by_step, strict=True))
    return tuple(moved.get(axis, axis) for axis in range(rank))


def inverse(order: Sequence[int]) -> Axes:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@lru_cache(maxsize=256)
def order_and_back(shape: Axes, strides: Axes) -> tuple[Axes, Axes]:
    order = memory_order(shape, strides)
    return order, inverse(order)


def dense(backend: Backend, array: Array) -> Array:
    """The array itself if it is C-contiguous, and else a copy that is."""
    if array.flags.c_contiguous:
        return array
    backend.require_room("x", array.nbytes)
    return _rearranged(backend, array)


def _rearranged(backend: Backend, array: Array) -> Array:
    """Every copy that an operator makes for the sake of layout is made here."""
    if array.dtype in CODE_RANGES and array.size >= _WORTH_A_CALL:
        order, blocks = _swapped_blocks(array.shape, array.strides)
        if blocks:
            stored = np.ascontiguousarray(array.transpose(order)).reshape(blocks)
            return transposed(backend, stored).reshape(array.shape)
    return np.ascontiguousarray(array)


def transposed(backend: Backend, codes: Array) -> Array:
    """Dense codes of four dimensions, with the middle two swapped."""
    outer, rows, columns, inner = codes.shape
    result, call = np.empty((outer, columns, rows, inner), codes.dtype), backend.call()
    call.run(
        "qkern_transpose",
        backend.context,
        call.tensor(codes, codes.shape),
        call.tensor(result, result.shape, writes=True),
    )
    return result


@lru_cache(maxsize=256)
def _swapped_blocks(shape: Axes, strides: Axes) -> tuple[Axes, Axes]:
    """The memory order and its four sizes, if swapping the middle two would put it in order."""
    order = memory_order(shape, strides)
    axes = [axis for axis in order if shape[axis] > 1]
    wanted = sorted(axes)
    misplaced = [i for i, axis in enumerate(axes) if axis != wanted[i]]
    if not misplaced:
        return order, ()
    start, end = misplaced[0], misplaced[-1] + 1
    middle = axes.index(wanted[start])
    outer, rows, columns, inner = axes[:start], axes[start:middle], axes[middle:end], axes[end:]
    if outer + columns + rows + inner != wanted:
        return order, ()
    parts = (outer, rows, columns, inner)
    return order, tuple(math.prod(shape[axis] for axis in part) for part in parts)

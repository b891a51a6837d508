"""Picking and rearranging elements, by more than one index or axis at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from ..._backends.backend import Array
from ..._ops.checks import axis_index
from ..._ops.layout import inverse
from ..emitter import Emitter
from ..tensors import Tensor, broadcast_shape, dense_strides
from .movement import axes_of, concat, gather, integers, without_axes
from .numbers import calculate
from .operator import Operator
from .padding import Pairs, padded

_INT64 = np.dtype(np.int64)

# ---- Slices, which are views ----


def _box(e: Emitter, x: Tensor, starts: Array, sizes: Array) -> Tensor:
    """A size of -1 takes the rest of its axis."""
    firsts, lengths = integers(starts), integers(sizes)
    mismatch = f"a slice of {lengths} from {firsts} does not fit the shape {x.shape}"
    if not len(firsts) == len(lengths) == x.rank:
        raise ValueError(mismatch)
    for axis, (first, length) in enumerate(zip(firsts, lengths, strict=True)):
        end = x.shape[axis] if length == -1 else first + length
        if not 0 <= first <= end <= x.shape[axis]:
            raise ValueError(mismatch)
        x = x.sliced(axis, slice(first, end))
    return x


def _piece(e: Emitter, x: Tensor, sizes: Array, *, axis: int, count: int, index: int) -> Tensor:
    """One of `count`, which are equal if there are no sizes. A size of -1 takes the rest."""
    axis = axis_index("axis", axis, x.rank)
    size = x.shape[axis]
    lengths = integers(sizes) or [size // count] * count
    if lengths.count(-1) == 1:
        lengths[lengths.index(-1)] = size - sum(lengths) - 1
    if len(lengths) != count or sum(lengths) != size or min(lengths) < 0:
        raise ValueError(f"{size} elements cannot be split into {count} parts as {lengths}")
    start = sum(lengths[:index])
    return x.sliced(axis, slice(start, start + lengths[index]))


def _strided_slice(
    e: Emitter,
    x: Tensor,
    starts: Array,
    ends: Array,
    steps: Array,
    *,
    open_starts: int,
    open_ends: int,
    ellipsis: int,
    new_axes: int,
    dropped: int,
    relative: bool,
) -> Tensor:
    """NumPy's x[a, b:c:d, None, ...]. Each mask has a bit for each item of the subscript.

    A `dropped` item is a single index. With `relative`, an end counts from its start.
    """
    if not starts.size == ends.size == steps.size:
        raise ValueError(f"it has {starts.size} starts, {ends.size} ends and {steps.size} strides")
    items = list(zip(integers(starts), integers(ends), integers(steps), strict=True))
    e.check_size([1] * len(items), x.dtype)
    spare = x.rank - sum(not (ellipsis | new_axes) >> i & 1 for i in range(len(items)))
    if spare < 0:
        raise ValueError(f"it slices more axes than the shape {x.shape} has")
    axis = 0
    for i, (start, end, step) in enumerate(items):
        if ellipsis >> i & 1:
            axis, spare = axis + spare, 0
        elif new_axes >> i & 1:
            x, axis = e.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])), axis + 1
        elif dropped >> i & 1:
            index = 0 if open_starts >> i & 1 else axis_index("index", start, x.shape[axis])
            x = without_axes(x.sliced(axis, slice(index, index + 1)), [axis])
        else:
            first = None if open_starts >> i & 1 else start
            if relative:
                end += slice(first, None, step).indices(x.shape[axis])[0]
            x = x.sliced(axis, slice(first, None if open_ends >> i & 1 else end, step))
            axis += 1
    return x


def _reverse(e: Emitter, x: Tensor, axes: Array) -> Tensor:
    for axis in axes_of(integers(axes), x.rank) if axes.size else ():
        x = x.sliced(axis, slice(None, None, -1))
    return x


# ---- Repeating ----


def _broadcast(e: Emitter, x: Tensor, shape: Array) -> Tensor:
    sizes = tuple(integers(shape))
    e.check_size(sizes, x.dtype)
    if broadcast_shape(x.shape, sizes) != sizes:
        raise ValueError(f"the shape {x.shape} cannot be broadcast to {sizes}")
    return x.broadcast(sizes)


def _expand(e: Emitter, x: Tensor, shape: Array) -> Tensor:
    """Unlike with `_broadcast`, a size of 1 or a missing one keeps that of x."""
    sizes = broadcast_shape(x.shape, tuple(integers(shape)))
    e.check_size(sizes, x.dtype)
    return x.broadcast(sizes)


def _tile(e: Emitter, x: Tensor, counts: Array) -> Tensor:
    if counts.size != x.rank:
        raise ValueError(f"it has {counts.size} counts for the shape {x.shape}")
    pairs = list(zip(integers(counts), x.shape, strict=True))
    e.check_size(spread := _flat(pairs), x.dtype)
    repeated = e.reshape(x, _flat((1, size) for size in x.shape)).broadcast(spread)
    return e.reshape(repeated, [count * size for count, size in pairs])


def _flat(pairs: Iterable[Sequence[int]]) -> tuple[int, ...]:
    return tuple(itertools.chain(*pairs))


# ---- Gathers ----


def _checked(e: Emitter, indices: Tensor, size: int) -> Tensor:
    """As int64. Looking them up fails the run if one is out of range, which a sum could hide."""
    e.spend(size)
    return gather(e, e.constant(np.arange(size, dtype=_INT64)), indices, axis=0)


def _gather_nd(e: Emitter, x: Tensor, indices: Tensor, *, batch_axes: int = 0) -> Tensor:
    """The last axis of the indices holds a place in the first axes of x.

    Before those, x may have `batch_axes` that go together with the first axes of the indices.
    """
    last, batch = indices.rank - 1, x.shape[:batch_axes]
    if not 0 <= batch_axes <= last or not 0 < indices.shape[-1] <= x.rank - batch_axes:
        raise ValueError(f"indices of shape {indices.shape} do not fit the shape {x.shape}")
    if indices.shape[:batch_axes] != batch:
        raise ValueError(f"the shapes {x.shape} and {indices.shape} share no {batch_axes} axes")
    depth, places = batch_axes + indices.shape[-1], None
    if batch:
        e.spend(math.prod(batch))
        numbers = np.arange(math.prod(batch), dtype=_INT64)
        places = e.constant(numbers.reshape(*batch, *[1] * (last - batch_axes)))
    for i, size in enumerate(x.shape[batch_axes:depth]):
        column = _checked(e, without_axes(indices.sliced(last, slice(i, i + 1)), [last]), size)
        places = calculate(e, _times(e, places, size), column, function="add") if places else column
    assert places
    return gather(e, e.reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:])), places, axis=0)


def _times(e: Emitter, places: Tensor, factor: int) -> Tensor:
    if factor == 1:
        return places
    return calculate(e, places, e.constant(np.array(factor, _INT64)), function="multiply")


def _gather_elements(e: Emitter, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """NumPy's take_along_axis, but the indices may cover only the start of the other axes."""
    axis = axis_index("axis", axis, x.rank)
    others = [i for i in range(x.rank) if i != axis]
    if indices.rank != x.rank or any(indices.shape[i] > x.shape[i] for i in others):
        raise ValueError(f"indices of shape {indices.shape} do not fit the shape {x.shape}")
    strides = dense_strides(x.shape, 1)
    e.spend(2 * math.prod(indices.shape[i] or 1 for i in others))
    firsts = np.zeros([1] * x.rank, _INT64)
    for i in others:
        steps = np.arange(indices.shape[i], dtype=_INT64) * strides[i]
        firsts = firsts + steps.reshape(len(steps), *[1] * (x.rank - 1 - i))
    places = _times(e, _checked(e, indices, x.shape[axis]), strides[axis])
    places = calculate(e, places, e.constant(firsts), function="add")
    return gather(e, e.reshape(x, (x.size,)), places, axis=0)


def _scatter_nd(e: Emitter, x: Tensor, updates: Tensor, indices: Array) -> Tensor:
    """x, with the updates in the places that `_gather_nd` would read. It gathers from both."""
    depth = indices.shape[-1] if indices.ndim and indices.dtype.kind == "i" else 0
    if not 0 < depth <= x.rank or updates.shape != (*indices.shape[:-1], *x.shape[depth:]):
        shapes = f"indices of shape {indices.shape} and updates of shape {updates.shape}"
        raise ValueError(f"{shapes} do not fit the shape {x.shape}")
    outer, inner, count = x.shape[:depth], x.shape[depth:], indices.size // depth
    rows = math.prod(outer)
    e.spend(rows + 4 * indices.size)
    places, sizes = indices.reshape(count, depth).astype(_INT64), np.array(outer, _INT64)
    if (outside := ((places < -sizes) | (places >= sizes)).any(1)).any():
        raise ValueError(f"index {places[outside][0].tolist()} is out of bounds for {x.shape}")
    sources = np.arange(rows, dtype=_INT64)
    flat = (places % sizes * dense_strides(outer, 1)).sum(1)
    np.maximum.at(sources, flat, np.arange(rows, rows + count))  # the last update of a place wins
    both = concat(e, e.reshape(x, (rows, *inner)), e.reshape(updates, (count, *inner)), axis=0)
    return gather(e, both, e.constant(sources.reshape(outer)), axis=0)


def _gather_batched(
    e: Emitter, x: Tensor, indices: Tensor, *, axis: int, batch_axes: int
) -> Tensor:
    """The first `batch_axes` axes of x and of the indices go together."""
    axis = axis_index("axis", axis, x.rank)
    count = batch_axes + indices.rank if batch_axes < 0 else batch_axes
    if not 0 <= count <= min(axis, indices.rank) or x.shape[:count] != indices.shape[:count]:
        raise ValueError(f"the shapes {x.shape} and {indices.shape} share no {batch_axes} axes")
    outer, picked, inner = x.shape[:axis], indices.shape[count:], x.shape[axis + 1 :]
    rows, length = math.prod(outer), x.shape[axis]
    e.spend(rows)
    firsts = (np.arange(rows, dtype=_INT64) * length).reshape((*outer, *[1] * len(picked)))
    spread = (*x.shape[:count], *[1] * (axis - count), *picked)
    places = e.reshape(_checked(e, indices, length), spread)
    places = calculate(e, places, e.constant(firsts), function="add")
    return gather(e, e.reshape(x, (rows * length, *inner)), places, axis=0)


# ---- Between pixels and channels, in images of (batch, height, width, channels) ----


def _with_middle_swapped(
    e: Emitter, x: Tensor, split: Sequence[int], joined: Sequence[int], block: int
) -> Tensor:
    if math.prod(split) != x.size:
        raise ValueError(f"the shape {x.shape} cannot be divided into blocks of {block}")
    return e.reshape(e.reshape(x, split).transposed((0, 1, 3, 2, 4, 5)), joined)


def _image_shape(x: Tensor) -> Sequence[int]:
    if x.rank != 4:
        raise ValueError(f"its input has shape {x.shape}, not 4 dimensions")
    return x.shape


def _depth_to_space(e: Emitter, x: Tensor, *, block: int, by_channel: bool = False) -> Tensor:
    """The depth has each place's channels together or, `by_channel`, each channel's places."""
    batch, height, width, depth = _image_shape(x)
    channels = depth // block**2
    split = batch, height, width, block, block, channels
    if by_channel and channels * block**2 == depth:
        x = e.reshape(x, (*split[:3], channels, block, block)).transposed((0, 1, 2, 4, 5, 3))
    joined = batch, height * block, width * block, channels
    return _with_middle_swapped(e, x, split, joined, block)


def _space_to_depth(e: Emitter, x: Tensor, *, block: int, by_channel: bool = False) -> Tensor:
    batch, height, width, channels = _image_shape(x)
    split = batch, height // block, block, width // block, block, channels
    pixels = batch, height // block, width // block
    y = _with_middle_swapped(e, x, split, (*pixels, block**2, channels), block)
    y = y.transposed((0, 1, 2, 4, 3)) if by_channel else y
    return e.reshape(y, (*pixels, channels * block**2))


# ---- Between pixels and the batch. Converters put these around a layer to dilate it. ----


def _blocks_and_edges(x: Tensor, block: Array, edges: Array) -> tuple[list[int], Pairs]:
    """For the axes that follow the batch: a block's size, and the amounts before and after."""
    sizes, amounts = integers(block), integers(edges)
    if not 0 < len(sizes) < x.rank or len(amounts) != 2 * len(sizes) or min(sizes) < 1:
        raise ValueError(f"blocks of {sizes} and edges of {amounts} do not fit the shape {x.shape}")
    if min(amounts) < 0:
        raise ValueError(f"its edges are {amounts}; none may be negative")
    return sizes, list(zip(amounts[::2], amounts[1::2], strict=True))


def _places_first(spatial: int) -> list[int]:
    """From (batch, blocks, place in a block, ..., the rest) to (places, batch, blocks, rest)."""
    return [*range(2, 2 * spatial + 1, 2), 0, *range(1, 2 * spatial + 2, 2)]


def _space_to_batch(e: Emitter, x: Tensor, block: Array, pads: Array, *, fill: Array) -> Tensor:
    sizes, pairs = _blocks_and_edges(x, block, pads)
    batch, rest = x.shape[0], x.shape[1 + len(sizes) :]
    x = padded(e, x, [(0, 0), *pairs, *[(0, 0)] * len(rest)], "constant", fill)
    counts = [length // size for length, size in zip(x.shape[1:], sizes, strict=False)]
    split = batch, *_flat(zip(counts, sizes, strict=True)), math.prod(rest)
    if e.check_size(split, x.dtype) != x.size * x.dtype.itemsize:
        raise ValueError(f"the shape {x.shape} cannot be divided into blocks of {sizes}")
    x = e.reshape(x, split).transposed(_places_first(len(sizes)))
    return e.reshape(x, (batch * math.prod(sizes), *counts, *rest))


def _batch_to_space(e: Emitter, x: Tensor, block: Array, crops: Array) -> Tensor:
    sizes, pairs = _blocks_and_edges(x, block, crops)
    counts, rest = x.shape[1 : 1 + len(sizes)], x.shape[1 + len(sizes) :]
    batch, spare = divmod(x.shape[0], math.prod(sizes))
    lengths = [count * size for count, size in zip(counts, sizes, strict=True)]
    if spare or any(sum(pair) > length for pair, length in zip(pairs, lengths, strict=True)):
        raise ValueError(f"the shape {x.shape} does not fit blocks of {sizes}, cropped by {pairs}")
    e.check_size(split := (*sizes, batch, *counts, math.prod(rest)), x.dtype)
    x = e.reshape(x, split).transposed(inverse(_places_first(len(sizes))))
    x = e.reshape(x, (batch, *lengths, *rest))
    for axis, (before, after) in enumerate(pairs, 1):
        x = x.sliced(axis, slice(before, x.shape[axis] - after))
    return x


OPERATORS = {
    "box": Operator(_box, 1),
    "piece": Operator(_piece, 1),
    "strided_slice": Operator(_strided_slice, 1),
    "reverse": Operator(_reverse, 1),
    "broadcast": Operator(_broadcast, 1),
    "expand": Operator(_expand, 1),
    "tile": Operator(_tile, 1),
    "space_to_batch": Operator(_space_to_batch, 1),
    "batch_to_space": Operator(_batch_to_space, 1),
    "gather_nd": Operator(_gather_nd),
    "gather_elements": Operator(_gather_elements),
    "scatter_nd": Operator(_scatter_nd, 2),
    "gather_batched": Operator(_gather_batched),
    "depth_to_space": Operator(_depth_to_space),
    "space_to_depth": Operator(_space_to_depth),
}

"""Constants, shapes, and the operators that only move elements. Most are views."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..._backends.backend import Array
from ..._ops.checks import axis_index
from ..emitter import Emitter, leader
from ..tensors import Tensor
from .operator import Operator

_MOST_INTEGERS = 2**16
_FEW = 64  # integers, as in a shape


def integers(array: Array) -> list[int]:
    """Sizes, axes and the like."""
    if array.dtype.kind not in "iu" or array.size > _MOST_INTEGERS:
        raise ValueError(f"it is given {array.size} of {array.dtype} where a few integers belong")
    return list(array.reshape(-1).tolist())


def axes_of(axes: Sequence[int], rank: int) -> list[int]:
    """No axes means all of them."""
    found = [axis_index("axis", axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ValueError(f"axes {found} has a repeat")
    return found or list(range(rank))


def _shape(e: Emitter, x: Tensor, *, start: int | None, end: int | None) -> Tensor:
    return e.constant(np.array(x.shape[start:end], np.int64))


def _fill(e: Emitter, shape: Array, *, value: Array) -> Tensor:
    sizes = tuple(integers(shape))
    e.check_size(sizes, value.dtype)
    return e.constant(value).broadcast(sizes)


def _choose(e: Emitter, a: Tensor, b: Tensor, condition: Array) -> Tensor:
    if condition.size != 1:
        raise ValueError(f"its condition has shape {condition.shape}; it must be one value")
    return a if condition.item() else b


def _flatten(e: Emitter, x: Tensor, *, axis: int) -> Tensor:
    if not -x.rank <= axis <= x.rank:
        raise ValueError(f"axis is {axis}, and its input has shape {x.shape}")
    return e.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _reshape(e: Emitter, x: Tensor, shape: Array, *, allowzero: int = 0) -> Tensor:
    """A size of 0 keeps that of x, unless `allowzero`, and one of -1 takes the rest.

    Beside a 0, any size would do for -1. It gets the one that it has in a batch that is not empty.
    """
    sizes = [n if n or allowzero else x.shape[i] for i, n in enumerate(integers(shape))]
    e.check_size([1] * len(sizes), x.dtype)
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)):
        sizes[sizes.index(-1)] = x.size // rest
    elif sizes.count(-1) == 1:
        whole, rest = (abs(math.prod(filter(None, each))) for each in (x.shape, sizes))
        sizes[sizes.index(-1)] = -1 if whole % rest else whole // rest
    if math.prod(sizes) != x.size or min(sizes, default=0) < 0:
        raise ValueError(f"cannot reshape its input, of shape {x.shape}, to {integers(shape)}")
    return e.reshape(x, sizes)


def _transpose(e: Emitter, x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    axes = list(range(x.rank))[::-1] if perm is None else axes_of(perm, x.rank)
    if len(axes) != x.rank:
        raise ValueError(f"perm is {perm}, and its input has shape {x.shape}")
    return x.transposed(axes)


def _move_axis(e: Emitter, x: Tensor, *, source: int, destination: int) -> Tensor:
    axes = list(range(x.rank))
    moved = axes.pop(axis_index("axis", source, x.rank))
    axes.insert(axis_index("axis", destination, x.rank), moved)
    return x.transposed(axes)


def without_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    if any(x.shape[axis] != 1 for axis in axes):
        raise ValueError(f"cannot squeeze axes {list(axes)} out of shape {x.shape}")
    return x.transposed([axis for axis in range(x.rank) if axis not in axes])


def _squeeze(e: Emitter, x: Tensor, axes: Array, *, if_possible: bool = False) -> Tensor:
    chosen = axes_of(integers(axes), x.rank)
    if if_possible or not axes.size:
        chosen = [axis for axis in chosen if x.shape[axis] == 1]
    return without_axes(x, chosen)


def _unsqueeze(e: Emitter, x: Tensor, axes: Array) -> Tensor:
    shape, new = list(x.shape), integers(axes)
    e.check_size([1] * (x.rank + len(new)), x.dtype)
    for axis in sorted(axes_of(new, x.rank + len(new))) if new else ():
        shape.insert(axis, 1)
    return e.reshape(x, shape)


def _slice(e: Emitter, x: Tensor, starts: Array, ends: Array, axes: Array, steps: Array) -> Tensor:
    firsts = integers(starts)
    chosen = axes_of(integers(axes) or range(len(firsts)), x.rank)
    strides = integers(steps) or [1] * len(firsts)
    for axis, start, end, step in zip(chosen, firsts, integers(ends), strides, strict=True):
        # Going backwards from before the first element takes that element, unlike in Python.
        x = x.sliced(axis, slice(max(start, -x.shape[axis]), end, step))
    return x


def _part(e: Emitter, x: Tensor, split: Array, *, axis: int, count: int, index: int) -> Tensor:
    """One of `count` parts, whose sizes are `split`, or else even."""
    axis = axis_index("axis", axis, x.rank)
    size = x.shape[axis]
    even = -(-size // count)
    sizes = integers(split) or [even] * (count - 1) + [size - even * (count - 1)]
    if len(sizes) != count or sum(sizes) != size or min(sizes) < 0:
        raise ValueError(f"{size} elements cannot be split into {count} parts as {sizes}")
    start = sum(sizes[:index])
    return x.sliced(axis, slice(start, start + sizes[index]))


def concat(e: Emitter, *parts: Tensor, axis: int) -> Tensor:
    """A copy of each part. A later pass has most parts made in their places instead."""
    first = parts[0]
    axis = axis_index("axis", axis, first.rank)
    outer, inner = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        if part.rank != first.rank or (part.shape[:axis], part.shape[axis + 1 :]) != (outer, inner):
            raise ValueError(f"cannot join shapes {first.shape} and {part.shape} on axis {axis}")
    # Models build many shapes like this for each new input size, and a step for each would be slow.
    is_shape = first.dtype.kind == "i" and first.rank == 1
    if is_shape and all(p.is_constant for p in parts) and sum(p.size for p in parts) <= _FEW:
        return e.constant(np.concatenate([e.value(part) for part in parts]))
    order = leader(*[part for part in parts if not part.is_constant] or parts).order
    y = e.empty((*outer, sum(part.shape[axis] for part in parts), *inner), first.dtype, order)
    copies, start = [], 0
    for part in parts:
        copies.append(e.step("copy", y.sliced(axis, slice(start, start + part.shape[axis])), part))
        start += part.shape[axis]
    e.emit(*copies)
    return y


def gather(e: Emitter, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = axis_index("axis", axis, x.rank)
    if indices.dtype.kind not in "iu":
        raise ValueError(f"its indices are {indices.dtype}; they must be integers")
    if indices.is_constant and not indices.rank:
        index = axis_index("index", e.value(indices).item(), x.shape[axis])
        return without_axes(x.sliced(axis, slice(index, index + 1)), [axis])
    order: list[int] = []
    for old in x.order:
        more = (indices.rank - 1) * (old > axis)
        order += range(axis, axis + indices.rank) if old == axis else [old + more]
    y = e.empty((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype, order)
    stored, at = [x.shape[old] for old in x.order], x.order.index(axis)
    sizes = {"outer": math.prod(stored[:at]), "length": stored[at], "count": indices.size}
    unit = math.prod(stored[at + 1 :]) * x.dtype.itemsize
    e.emit(e.step("gather", y, e.dense(x, x.order), e.dense(indices), **sizes, unit=unit))
    return y


OPERATORS = {
    "constant": Operator(lambda e, value: e.constant(value)),
    "shape": Operator(_shape, reads_elements=False),
    "fill": Operator(_fill, 0),
    "choose": Operator(_choose, 2),
    "flatten": Operator(_flatten),
    "reshape": Operator(_reshape, 1),
    "transpose": Operator(_transpose),
    "move_axis": Operator(_move_axis),
    "squeeze": Operator(_squeeze, 1),
    "unsqueeze": Operator(_unsqueeze, 1),
    "slice": Operator(_slice, 1),
    "part": Operator(_part, 1),
    "concat": Operator(concat),
    "gather": Operator(gather),
}

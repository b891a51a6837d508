"""Rearranges a tensor whose axes are named by letters, as in Einstein's notation."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..emitter import Emitter
from ..tensors import Tensor
from .movement import without_axes
from .numbers import reduce
from .operator import Operator

REST = "."  # stands for any number of axes


def _arrange_axes(e: Emitter, x: Tensor, *, term: str, wanted: Sequence[str]) -> Tensor:
    """`term` has a letter for each axis of x, and `wanted` the letters to merge into each new one.

    A letter that repeats in `term` takes the diagonal, one that it lacks has the size 1, and one
    that is not wanted is summed over. REST stands alone in `wanted`.
    """
    unnamed = x.rank - len(term.replace(REST, ""))
    if unnamed < 0 or (unnamed and REST not in term):
        raise ValueError(f"an input of shape {x.shape} does not fit {term.replace(REST, '...')!r}")
    rest = [f"{REST}{i}" for i in range(unnamed)]
    names = [name for letter in term for name in (rest if letter == REST else [letter])]
    sizes, strides = dict(zip(names, x.shape, strict=True)), dict.fromkeys(names, 0)
    for name, size, stride in zip(names, x.shape, x.strides, strict=True):
        if size != sizes[name]:
            raise ValueError(f"the axes {name!r} of shape {x.shape} differ in size")
        strides[name] += stride
    groups = [
        group for item in wanted for group in ([[n] for n in rest] if item == REST else [item])
    ]
    kept = [name for group in groups for name in group if name in sizes]
    order = kept + [name for name in sizes if name not in kept]
    x = x.viewed([sizes[name] for name in order], [strides[name] for name in order])
    shape = tuple(math.prod(sizes.get(name, 1) for name in group) for group in groups)
    if not x.size:
        e.check_size(shape, x.dtype)
        return e.constant(np.zeros((), x.dtype)).broadcast(shape)
    summed = range(len(kept), x.rank)
    x = reduce(e, x, [axis for axis in summed if x.shape[axis] > 1], "add", x.dtype)
    return e.reshape(without_axes(x, summed), shape)


OPERATORS = {"arrange_axes": Operator(_arrange_axes)}

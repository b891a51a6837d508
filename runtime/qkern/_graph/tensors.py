"""Tensors of known shape, as views of memory that may not exist yet."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._backends.backend import Array
from .._ops.elementwise import UNQUANTIZED, Quantization
from .._ops.layout import Axes, memory_order


class Buffer:
    """Bytes that are each written once. Unless they are `outside`, they lie in the arena."""

    __slots__ = ("data", "number", "outside", "size")
    _numbers = itertools.count()

    def __init__(self, size: int, data: Array | None = None, outside: bool = False) -> None:
        self.size = size
        self.data = data  # of a constant
        self.outside = outside  # an input or an output, which the caller brings
        self.number = next(self._numbers)  # a later buffer has a higher one

    @property
    def in_arena(self) -> bool:
        return self.data is None and not self.outside


def dense_strides(shape: Axes, itemsize: int, order: Sequence[int] | None = None) -> Axes:
    """`order` has the axes from the outermost to the innermost. The default is C's."""
    return _dense_strides(shape, itemsize, None if order is None else tuple(order))


@lru_cache(maxsize=256)  # a model has few shapes, and each new input length asks for all again
def _dense_strides(shape: Axes, itemsize: int, order: Axes | None) -> Axes:
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], itemsize = itemsize, itemsize * shape[axis]
    return tuple(strides)


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A string is stored as its number in a list."""
    return np.dtype(np.intp) if dtype.hasobject else dtype


class Tensor(NamedTuple):
    """Like a NumPy view. Its methods cost no step."""

    buffer: Buffer
    offset: int  # in bytes, like the strides
    shape: Axes
    strides: Axes
    dtype: np.dtype[Any]
    quantization: Quantization = UNQUANTIZED

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_constant(self) -> bool:
        return self.buffer.data is not None

    @property
    def order(self) -> Axes:
        return memory_order(self.shape, self.strides)

    def has_strides(self, strides: Axes) -> bool:
        return self.strides == strides or all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, strides, strict=True)
        )

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        return self.has_strides(dense_strides(self.shape, self.dtype.itemsize, order))

    @property
    def fills_buffer(self) -> bool:
        return self.nbytes == self.buffer.size and self.is_dense(self.order)

    def viewed(self, shape: Sequence[int], strides: Sequence[int], start: int = 0) -> Tensor:
        buffer, offset, _, _, dtype, quantization = self
        return Tensor(buffer, offset + start, tuple(shape), tuple(strides), dtype, quantization)

    def quantized(self, quantization: Quantization) -> Tensor:
        return self._replace(quantization=quantization)

    def transposed(self, axes: Sequence[int]) -> Tensor:
        return self.viewed([self.shape[i] for i in axes], [self.strides[i] for i in axes])

    def sliced(self, axis: int, part: slice) -> Tensor:
        kept = range(self.shape[axis])[part]
        shape, strides = list(self.shape), list(self.strides)
        shape[axis] = len(kept)
        strides[axis] *= kept.step if len(kept) > 1 else 1
        return self.viewed(shape, strides, kept.start * self.strides[axis] if kept else 0)

    def broadcast(self, shape: Axes) -> Tensor:
        """To a shape that it fits."""
        return self.viewed(shape, _broadcast_strides(self.shape, self.strides, len(shape)))

    def unrepeated(self) -> Tensor:
        """Undoes `broadcast`, but keeps the rank."""
        if 0 not in self.strides:
            return self
        pairs = zip(self.shape, self.strides, strict=True)
        return self.viewed([n if stride else min(n, 1) for n, stride in pairs], self.strides)

    def reshaped(self, shape: Sequence[int]) -> Tensor | None:
        """To a shape of its size. None if that would take a copy."""
        if 0 in shape:
            return self.viewed(shape, dense_strides(tuple(shape), self.dtype.itemsize))
        strides = _reshaped_strides(self.shape, self.strides, self.dtype.itemsize, tuple(shape))
        return None if strides is None else self.viewed(shape, strides)

    def stored_as(self, shape: Sequence[int]) -> Tensor:
        """The elements of a dense tensor in the order of memory, with another shape."""
        return self.viewed(shape, dense_strides(tuple(shape), self.dtype.itemsize))

    def within(self, memory: Array) -> Array:
        """As a NumPy view, if `memory` holds the bytes of its buffer."""
        dtype = stored_dtype(self.dtype)
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        return np.ndarray(self.shape, dtype, memory.data, self.offset, self.strides)


@lru_cache(maxsize=256)
def _broadcast_strides(shape: Axes, strides: Axes, rank: int) -> Axes:
    own = (0 if n == 1 else stride for n, stride in zip(shape, strides, strict=True))
    return (*[0] * (rank - len(shape)), *own)


@lru_cache(maxsize=256)
def _reshaped_strides(shape: Axes, strides: Axes, itemsize: int, wanted: Axes) -> Axes | None:
    runs = [(size, stride) for size, (stride,) in merged_axes(shape, strides)]
    found, left, stride = [], 1, itemsize
    for size in reversed(wanted):
        if size > 1 and left == 1:
            left, stride = runs.pop()
        if left % size:
            return None
        found.append(stride)
        left, stride = left // size, stride * size
    return tuple(found[::-1])


def merged_axes(shape: Axes, *strides: Axes) -> list[tuple[int, Axes]]:
    """The size and the strides of each loop, once neighbours that step as one are joined."""
    loops: list[tuple[int, Axes]] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if size == 1:
            continue
        if loops and loops[-1][1] == tuple(step * size for step in steps):
            size *= loops.pop()[0]
        loops.append((size, tuple(steps)))
    return loops


def loops_over(y: Tensor, *sources: Tensor) -> list[tuple[int, Axes]]:
    """`merged_axes` of tensors with one shape, in the order of y's memory."""
    order = sorted(range(y.rank), key=lambda axis: -y.strides[axis])
    tensors = [tensor.transposed(order) for tensor in (y, *sources)]
    return merged_axes(tensors[0].shape, *(tensor.strides for tensor in tensors))


@lru_cache(maxsize=256)
def broadcast_shape(a: Axes, b: Axes) -> Axes:
    pairs = list(itertools.zip_longest(a[::-1], b[::-1], fillvalue=1))[::-1]
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise ValueError(f"its inputs have the shapes {a} and {b}, which do not broadcast together")
    return tuple(n if m == 1 else m for m, n in pairs)

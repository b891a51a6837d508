"""The steps of the operators that compare, sum and move bytes without multiplying them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from ..spec import StructView
from .vector import VectorEngine

LANE = 16  # bytes; a wider vector widens and interleaves each such lane by itself


class BytewiseEngine(ABC):
    """`element` is always the size in bytes of the elements that go in."""

    def __init__(self, vectors: VectorEngine) -> None:
        self.vectors = vectors
        self.width = vectors.width

    @abstractmethod
    def load(self, k: Builder, name: str, source: Mem, size: int) -> Reg:
        """A vector that starts with `size` bytes: 1, or a power of two from 4 up."""

    def store(self, k: Builder, destination: Mem, value: Reg, size: int) -> None:
        if size == 1:
            self._store_byte(k, destination, value)
        else:
            self.vectors.store(k, destination, value, 0, size)

    @abstractmethod
    def _store_byte(self, k: Builder, destination: Mem, value: Reg) -> None: ...

    @abstractmethod
    def copy(self, k: Builder, name: str, value: Reg) -> Reg: ...

    @abstractmethod
    def maximum(self, k: Builder, best: Reg, other: Reg) -> None:
        """Of unsigned bytes."""

    @abstractmethod
    def at_least(self, k: Builder, value: Reg, other: Reg) -> Reg:
        """A mask of the unsigned bytes where value >= other."""

    @abstractmethod
    def replace_unless(self, k: Builder, value: Reg, other: Reg, mask: Reg) -> None: ...

    @abstractmethod
    def widen_half(self, k: Builder, value: Reg, element: int, upper: bool, is_mask: bool) -> Reg:
        """Half of the elements at twice the size: a mask is repeated, and all else gets zeros."""

    def widen(
        self, k: Builder, values: Sequence[Reg], element: int, count: int, is_mask: bool = False
    ) -> list[Reg]:
        """The first `count` halves of the values."""
        return [
            self.widen_half(k, values[i // 2], element, i % 2 == 1, is_mask) for i in range(count)
        ]

    @abstractmethod
    def add_half(self, k: Builder, total: Reg, value: Reg, element: int, upper: bool) -> None:
        """Add half of the unsigned elements to those of `total`, which are twice the size."""

    def add_widened(
        self, k: Builder, totals: Sequence[Reg], values: Sequence[Reg], element: int
    ) -> None:
        for i, total in enumerate(totals):
            self.add_half(k, total, values[i // 2], element, i % 2 == 1)

    def narrow_to_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> Reg:
        """Floats, in the order that widening twice leaves, as one vector of codes."""
        return self.vectors.to_codes(k, values, output)[0]

    @abstractmethod
    def load_interleaved(self, k: Builder, even: Mem, odd: Mem) -> Reg:
        """Half a vector of bytes from each address, taken in turn."""

    @abstractmethod
    def interleave(self, k: Builder, even: Reg, odd: Reg, element: int) -> tuple[Reg, Reg]:
        """The elements of both, taken in turn. Both are used up."""

"""The products in fixed point that bilinear resizing, softmax and thin products are made of."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Protocol

from ..builder import Builder
from ..ir import Mem, Reg
from .vector import VectorEngine

# Takes a pointer into each line, weighs the next two vectors of int16 there, and moves past them.
Weigher = Callable[[Sequence[Reg]], list[Reg]]


class FractionMultiplier(Protocol):
    def __call__(self, value: Reg, other: Reg | Mem, is_signed: bool = False) -> None:
        """value = (value * other + 2^30) >> 31. Only a signed value may be negative."""


class ProductEngine(ABC):
    """Wide results are in the order of `VectorEngine.widen`, which narrowing undoes."""

    def __init__(self, vectors: VectorEngine) -> None:
        self.vectors = vectors

    @abstractmethod
    def weigh_bytes(
        self, k: Builder, left: Reg, right: Reg, weights: Reg, is_signed: bool
    ) -> list[Reg]:
        """From three pointers, which move on: a vector of codes at each of the first two, and a
        pair of weights for each code. Two vectors of int16 hold the sums."""

    @abstractmethod
    def weigher(self, k: Builder, weights: Sequence[Reg]) -> Weigher:
        """For two lines. Its sums are two vectors of int16, which wrap."""

    @abstractmethod
    def widening_weigher(self, k: Builder, weights: Sequence[Reg]) -> Weigher:
        """For an even number of lines. Its sums are four vectors of int32."""

    @abstractmethod
    def lower_negatives(self, k: Builder, value: Reg, element: int) -> None:
        """Takes 1 from each negative element, so that rounding half up goes away from zero."""

    @abstractmethod
    def upper_halves(self, k: Builder, low: Reg, high: Reg) -> Reg:
        """Of two vectors of int32, as one of int16. Both are used up."""

    @abstractmethod
    def shift_narrower(self, k: Builder, shift: int) -> Callable[[Reg, Reg], Reg]:
        """The step shifts two vectors of int16, rounds half up, and keeps each low byte."""

    @abstractmethod
    def fraction_multiplier(self, k: Builder) -> FractionMultiplier:
        """Loads its constants now."""

    @abstractmethod
    def multiply_small(self, k: Builder, value: Reg, other: Reg | Mem) -> None:
        """Of an int32 from 0 to 32767, by one that fits int16."""

    @abstractmethod
    def add_products(self, k: Builder, total: Reg, a: Reg, b: Reg) -> None:
        """Of int16, to any of the int32 of `total`. `a` is used up."""

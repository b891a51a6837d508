"""The ways in which int32 sums are scaled and rounded to codes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from ..builder import Builder
from ..ir import Reg
from ..spec import StructView
from .mac import Sums, flat
from .vector import Op, VectorEngine

# Given an array of a channel block and a column of the sums, its entries for that column's lanes.
# The register may be used again, so it must not be written.
ChannelReader = Callable[[Builder, str, int], Reg]


def by_column(
    k: Builder, vectors: VectorEngine, op: Op, sums: Sums, read: ChannelReader, array: str
) -> None:
    """Combine every sum with its channel's entry in one of the block's arrays."""
    for index, column in enumerate(zip(*sums, strict=True)):
        parameter = read(k, array, index)
        for value in column:
            vectors.update(k, op, value, parameter)


class Rounding(ABC):
    """Every kernel that requantizes is generated once for each of a target's `roundings`."""

    suffix: str  # of the roles of those kernels
    arrays: tuple[str, ...]  # those of a channel block that it reads for small results

    def __init__(self, vectors: VectorEngine, small_results: bool) -> None:
        self.vectors, self.small_results = vectors, small_results

    @abstractmethod
    def scale(self, k: Builder, sums: Sums, read: ChannelReader, output: StructView) -> None:
        """In place: all the steps that need the channels' parameters."""

    @abstractmethod
    def to_codes(self, k: Builder, scaled: list[Reg], output: StructView) -> list[Reg]:
        """Four vectors become one of clamped codes, in the order that narrowing leaves."""


class FloatRounding(Rounding):
    """round(float(sum) * scale), to the nearest even."""

    suffix, arrays = "", ("scale",)

    def scale(self, k: Builder, sums: Sums, read: ChannelReader, output: StructView) -> None:
        vectors = self.vectors
        for value in flat(sums):
            vectors.to_float(k, value)
        by_column(k, vectors, Op.MULTIPLY_F32, sums, read, "scale")
        if not self.small_results:
            with k.when("careful", output.careful, "!=", 0):
                by_column(k, vectors, Op.ADD_F32, sums, read, "offset")
                vectors.limit_for_rounding(k, flat(sums), output)

    def to_codes(self, k: Builder, scaled: list[Reg], output: StructView) -> list[Reg]:
        return self.vectors.floats_to_codes(k, scaled, output)

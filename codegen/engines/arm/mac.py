"""Plain NEON at its full rate: 8-bit multiplies, summed in pairs before they are widened.

A pair of int8 products fits 16 bits unless all four factors are -128. The packer rules that out
from the weights, and gives any other layer to a widening engine.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator

from ...builder import Builder
from ...ir import Reg
from ...spec import ChannelBlock
from ..mac import MacEngine, Sums, Tile

CACHE_LINE = 64
PREFETCHED = 448  # bytes ahead of the weights in use: time for them to come from the second level


class _Pairs(MacEngine):
    nr_multiple = 4

    @abstractmethod
    def _codes(self, k: Builder, name: str, row: Reg) -> tuple[Reg, Reg]:
        """What multiplies the lower half of the weights, and the upper. `row` moves a step on."""

    @abstractmethod
    def _weights(self, k: Builder, w: Reg, count: int) -> Iterator[Reg]:
        """The next vectors. Once they have all been taken, `w` has moved past them."""

    @abstractmethod
    def _multiply(self, k: Builder, total: Reg, codes: tuple[Reg, Reg], weights: Reg) -> None:
        """Adds the products of the two halves, and then each two neighbours to a lane of total."""


class NeonPairs(_Pairs):
    """Every row and column has an accumulator of its own, whose lanes `finish` adds up."""

    kr, step = 16, 16
    tag = "c16"
    traits = ("signed_input", "sums_pairs")

    @abstractmethod
    def _add_across(self, k: Builder, totals: list[Reg]) -> Reg:
        """Four vectors become the four lanes of one."""

    def start(self, k: Builder, tile: Tile, channels: ChannelBlock) -> Sums:
        return [
            [self.vectors.zero(k, f"acc{row}_{column}") for column in range(tile.nr)]
            for row in range(tile.mr)
        ]

    def accumulate(self, k: Builder, acc: Sums, a: list[Reg], w: Reg, depth: int) -> None:
        for _ in range(depth // self.step):
            rows = [self._codes(k, f"codes{i}", row) for i, row in enumerate(a)]
            for column, weights in enumerate(self._weights(k, w, len(acc[0]))):
                for codes, sums in zip(rows, acc, strict=True):
                    self._multiply(k, sums[column], codes, weights)

    def finish(self, k: Builder, acc: Sums, tile: Tile, channels: ChannelBlock) -> Sums:
        columns = range(0, tile.nr, 4)
        sums = [[self._add_across(k, row[n : n + 4]) for n in columns] for row in acc]
        for n in columns:
            bias = self.vectors.load(k, "bias", channels.at("bias", n))
            for row in sums:
                self.vectors.add_ints(k, row[n // 4], bias)
        return sums


class NeonRepeatedPairs(_Pairs):
    """A lane is a column, so there is nothing to add up afterwards, and a step is only four deep.

    codes     | x0 x1  x0 x1  x0 x1  x0 x1 | x2 x3  x2 x3  x2 x3  x2 x3 |
    weights   | a0 a1  b0 b1  c0 c1  d0 d1 | a2 a3  b2 b3  c2 c3  d2 d3 |     for columns a to d
    """

    kr, step = 4, 4
    tag = "c2"
    traits = ("signed_input", "sums_pairs", "repeats_pairs")

    def accumulate(self, k: Builder, acc: Sums, a: list[Reg], w: Reg, depth: int) -> None:
        """It holds a step's weights, and takes the rows in turn."""
        columns, held = len(acc[0]), []
        for index, weights in enumerate(self._weights(k, w, depth // self.step * columns)):
            held.append(weights)
            if len(held) < columns:
                continue
            if depth > self.step:
                k.comment(
                    f"Codes {index // columns * 4} to {index // columns * 4 + 3} of each row."
                )
            for i, (row, sums) in enumerate(zip(a, acc, strict=True)):
                codes = self._codes(k, f"codes{i}", row)
                for total, vector in zip(sums, held, strict=True):
                    self._multiply(k, total, codes, vector)
            held = []

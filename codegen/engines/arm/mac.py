"""Plain NEON at its full rate: 8-bit multiplies, summed in pairs before they are widened.

A pair of int8 products fits 16 bits unless all four factors are -128. The packer rules that out
from the weights, and gives any other layer to a widening engine.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from itertools import islice

from ...builder import Builder
from ...ir import Reg
from ...spec import ChannelBlock
from ..mac import MacEngine, Sums, Tile


class NeonPairs(MacEngine):
    """Every row and column has an accumulator of its own, whose lanes `finish` adds up."""

    kr, step, nr_multiple = 16, 16, 4
    tag = "c16"
    traits = ("signed_input", "sums_pairs")

    @abstractmethod
    def _load(self, k: Builder, name: str, pointer: Reg) -> Reg:
        """The next vector, moving past it."""

    def _weights(self, k: Builder, w: Reg, count: int) -> Iterator[Reg]:
        return (self._load(k, "weights", w) for _ in range(count))

    @abstractmethod
    def _multiply(self, k: Builder, terms: list[tuple[Reg, Reg, Reg, Reg]]) -> None:
        """For each (total, product, codes, weights), in passes, which suits in-order cores."""

    @abstractmethod
    def _add_across(self, k: Builder, totals: list[Reg]) -> Reg:
        """Four vectors become the four lanes of one."""

    def start(self, k: Builder, tile: Tile, channels: ChannelBlock) -> Sums:
        return [
            [self.vectors.zero(k, f"acc{row}_{column}") for column in range(tile.nr)]
            for row in range(tile.mr)
        ]

    def accumulate(self, k: Builder, acc: Sums, a: list[Reg], w: Reg, depth: int) -> None:
        nr, together = len(acc[0]), 2 if len(a) <= 2 else 1
        for _ in range(depth // self.step):
            rows = [self._load(k, f"codes{i}", row) for i, row in enumerate(a)]
            columns = enumerate(self._weights(k, w, nr))
            while group := list(islice(columns, together)):
                terms = [
                    (sums[column], k.vector("pairs"), codes, weights)
                    for column, weights in group
                    for codes, sums in zip(rows, acc, strict=True)
                ]
                self._multiply(k, terms)

    def finish(self, k: Builder, acc: Sums, tile: Tile, channels: ChannelBlock) -> Sums:
        columns = range(0, tile.nr, 4)
        sums = [[self._add_across(k, row[n : n + 4]) for n in columns] for row in acc]
        for n in columns:
            bias = self.vectors.load(k, "bias", channels.at("bias", n))
            for row in sums:
                self.vectors.add_ints(k, row[n // 4], bias)
        return sums

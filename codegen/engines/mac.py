"""The multiply-accumulate step of a GEMM."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from ..builder import Builder
from ..ir import Mem, Reg
from ..spec import ChannelBlock
from .vector import VectorEngine

Sums = list[list[Reg]]  # for each row, its vectors


def flat(sums: Sums) -> list[Reg]:
    return [vector for row in sums for vector in row]


@dataclass(frozen=True)
class Tile:
    mr: int
    nr: int

    def __str__(self) -> str:
        return f"{self.mr}x{self.nr}"


class MacEngine(ABC):
    """Multiplies rows of A by int8 weights packed as [k / kr][nr][kr]."""

    summary: str  # how it multiplies, for the kernel's banner
    element = 1  # bytes of a number in A
    kr: int
    step: int  # the depth of one `accumulate` in the main loop, a multiple of kr
    nr_multiple: int
    tag = ""  # tells kernels apart where a target has two engines
    traits: tuple[str, ...] = ()  # what the packer must know: keys of catalog.kernel.TRAITS

    def __init__(self, vectors: VectorEngine) -> None:
        self.vectors = vectors

    def prefetcher(self, k: Builder) -> Callable[[Mem], object] | None:
        """Only for an engine that multiplies weights faster than memory can bring them."""
        return None

    def prepare(self, k: Builder) -> None:
        """Runs once, at the kernel's entry."""
        return

    def start(self, k: Builder, tile: Tile, channels: ChannelBlock) -> Sums:
        """New accumulators. These hold the bias, and one lane a column."""
        vectors, columns = self.vectors, range(0, tile.nr, self.vectors.lanes)
        first = [vectors.load(k, f"acc0_{n}", channels.at("bias", n)) for n in columns]
        others = [
            [
                vectors.again(k, f"acc{row}_{n}", channels.at("bias", n), bias)
                for n, bias in zip(columns, first, strict=True)
            ]
            for row in range(1, tile.mr)
        ]
        return [first, *others]

    @abstractmethod
    def accumulate(self, k: Builder, acc: Sums, a: list[Reg], w: Reg, depth: int) -> None:
        """Add `depth` products (kr, or a multiple of `step`), and move `a` and `w` past them."""

    def finish(self, k: Builder, acc: Sums, tile: Tile, channels: ChannelBlock) -> Sums:
        """The sums with the bias in them, one lane a column."""
        return acc

"""The steps of the panel GEMM. A vector holds four bytes of each of its pixels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from .vector import Reorder, VectorEngine

GROUP = 4  # channels multiplied at once


class PanelEngine(ABC):
    """Multiplies lines of a panel by weights that are broadcast from a stream."""

    summary: str
    step: int  # lines in one trip of the main loop
    macs_in_dword: int
    has_short_steps: bool
    traits: tuple[str, ...] = ()

    def __init__(self, vectors: VectorEngine, halves: int = 2) -> None:
        self.halves, self.vectors = halves, vectors  # a line is two vectors; it may use one
        self.pixels, self.line = halves * vectors.lanes, 2 * vectors.width
        self._offsets = range(0, halves * vectors.width, vectors.width)

    def places(self, sums: Reg) -> list[list[Mem]]:
        return [[Mem(sums, self.line * c + at) for at in self._offsets] for c in range(GROUP)]

    def load_line(self, k: Builder, panel: Mem) -> list[Reg]:
        return [
            self.vectors.load(k, f"pixels{h}", panel + at) for h, at in enumerate(self._offsets)
        ]

    def prepare(self, k: Builder) -> None:
        """Runs once, at the kernel's entry."""
        return

    def prefetch(self, k: Builder, source: Mem) -> None:
        """The recipe asks only if a line fills a cache line."""
        return

    def spread(self, k: Builder, quads: Reg) -> list[Reg]:
        """The vectors, one for each line, that a vector of quads becomes in the panel."""
        return [quads]

    @abstractmethod
    def start(self, k: Builder, sums: Reg, keep: Mem) -> None:
        """Begin a group of channels, from the sums in memory if `keep` is set and else from 0."""

    @abstractmethod
    def multiply(self, k: Builder, panel: Reg, stream: Reg, sums: Reg, lines: int) -> None:
        """Add the products of `lines` lines, and move the stream past their weights."""

    def finish(self, k: Builder, sums: Reg) -> None:
        """Leave the group's sums in memory."""
        return

    def repair(self, k: Builder, panel: Mem, stream: Reg, sums: Mem, count: Mem) -> None:
        """Add the products that the packer kept out of the main loop."""
        return


class PanelTransposer(ABC):
    """Turns rows of pixels into a panel's vectors, which have a lane for each pixel, and back.

    It takes 16 bytes of each pixel at a time, which are four such vectors.
    """

    def __init__(self, vectors: VectorEngine) -> None:
        self.vectors = vectors

    @abstractmethod
    def load(self, k: Builder, pixels: Sequence[Mem]) -> list[Reg]: ...

    @abstractmethod
    def writer(self, k: Builder, stride: Reg) -> Callable[[Reg, Sequence[Reg]], None]:
        """Returns the step that stores four vectors, given the address of their first pixel."""

    @abstractmethod
    def code_sorter(self, k: Builder) -> Reorder:
        """Returns the step that follows narrowing, and gives each lane its pixel's four codes."""

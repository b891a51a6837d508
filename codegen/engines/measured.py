"""The steps of the measured GEMM. docs/algorithms.md has its layouts, and why it is exact."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from ..builder import Builder
from ..ir import Mem, Reg
from ..spec import StructView
from .mac import Sums, Tile
from .vector import VectorEngine

QUAD = 4  # bytes of a row in one step
UNIT = 16  # and in the four steps that are measured together


class Totals(NamedTuple):
    """Of the codes less their zero point, for each row and for each 16-bit lane of its products."""

    magnitudes: Reg
    values: Reg


class MeasuredEngine(ABC):
    summary: str
    tile: Tile
    head_size: int  # bytes of a chain's head, which is one vector
    length_at: int  # where a head has its chain's length

    def __init__(self, vectors: VectorEngine) -> None:
        self.vectors = vectors
        self.unit_size = self.tile.mr * UNIT  # of the staged codes

    # Measuring

    @abstractmethod
    def load_centers(self, k: Builder, args: StructView) -> None:
        """Runs once, at the kernel's entry."""

    @abstractmethod
    def stage(
        self, k: Builder, rows: Sequence[Mem], staged: Mem, outliers: Mem, number: Reg
    ) -> tuple[Totals, Totals]:
        """Stores a unit, less its outliers. Gives the totals of its first two steps and its last.

        If it has outliers, it adds a record at the pointer in `outliers`, and moves that on.
        """

    @abstractmethod
    def any_above(self, k: Builder, magnitudes: Reg, limit: Mem) -> Reg:
        """A general register, which is 0 if none is."""

    @abstractmethod
    def write_head(self, k: Builder, head: Mem, values: Reg, factor: Mem, row_sums: Reg) -> None:
        """Stores values * factor, and adds both lanes of the values to each row's int32 sum."""

    # Multiplying

    @abstractmethod
    def open_chain(self, k: Builder, chain: Sums, head: Mem) -> None:
        """Starts the 16-bit sums from the offsets in the head."""

    @abstractmethod
    def prefetch(self, k: Builder, line: Mem) -> None: ...

    @abstractmethod
    def multiply(self, k: Builder, chain: Sums, unit: Reg, weights: Reg, steps: range) -> None: ...

    @abstractmethod
    def close_chain(
        self, k: Builder, chain: Sums, sums: Sequence[Sequence[Mem]], ones: Mem
    ) -> None:
        """Makes each vector the 32-bit sum of its lanes and of what is in memory."""

    @abstractmethod
    def repair(self, k: Builder, sums: Mem, weights: Mem, codes: Mem, shift: Reg) -> None:
        """Adds a row's products with four int16 codes. `shift` is what was added to each weight."""

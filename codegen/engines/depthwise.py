"""The steps of a depthwise convolution that depend on the instruction set."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from ..builder import Builder
from ..ir import Mem, Reg
from ..spec import ChannelBlock
from .mac import Sums
from .vector import VectorEngine

STRIP, WIDEST_STRIP = 16, 32  # the channels of one call


class Step(NamedTuple):
    cells: Reg  # the first pixel's; an engine may use the register up
    weights: Mem


class DepthwiseEngine(ABC):
    """Multiplies cells, [strip][kr] codes from kr rows, by weights with the same layout."""

    summary: str
    mr: int  # pixels in one trip of the main loop
    kr: int
    strip = STRIP
    value_size = 2  # bytes of a staged code, and of a weight less its zero point
    steps_at_once = 1  # the most that `accumulate` is given
    tag = ""  # tells kernels apart where a target has two engines
    traits: tuple[str, ...] = ()
    lendable = True  # False if every target that builds on its own has a better one for any weights

    def __init__(self, vectors: VectorEngine) -> None:
        self.vectors = vectors

    @property
    def cell_size(self) -> int:
        return self.strip * self.kr * self.value_size

    # Staging

    def load_flip(self, k: Builder, source: Mem) -> Reg:
        """What `load_codes` needs to xor codes with the bytes at `source`."""
        return self.vectors.splat(k, "flip", source)

    @abstractmethod
    def load_codes(self, k: Builder, row: Reg, step: Reg, flip: Reg | None) -> Reg:
        """The strip at `row`, which then moves on by `step`."""

    @abstractmethod
    def store_cell(self, k: Builder, destination: Mem, rows: Sequence[Reg]) -> None: ...

    # Filtering

    def prepare(self, k: Builder) -> None:
        """Runs once, at a filtering kernel's entry."""
        return

    def start(self, k: Builder, channels: ChannelBlock, pixels: int, steps: list[Step]) -> Sums:
        """The bias plus the first steps."""
        lanes = range(0, self.strip, self.vectors.lanes)
        sums = [
            [self.vectors.load(k, f"acc{pixel}_{n}", channels.at("bias", n)) for n in lanes]
            for pixel in range(pixels)
        ]
        self.accumulate(k, sums, steps)
        return sums

    @abstractmethod
    def accumulate(self, k: Builder, sums: Sums, steps: list[Step]) -> None:
        """Add each step's cell, times its weights, to each pixel's sums."""

    def restore_order(self, k: Builder, codes: Sequence[Reg]) -> None:
        """After the sums have been narrowed to codes."""
        self.vectors.restore_order(k, codes)


class SlidingEngine(DepthwiseEngine):
    """Its cells are two rows of 16-bit codes, which it can also make in registers as it goes."""

    @abstractmethod
    def make_cell(self, k: Builder, name: str, first: Reg, second: Reg) -> list[Reg]:
        """From two widened strips, which it leaves as they are."""

    @abstractmethod
    def multiply_add(self, k: Builder, total: Reg, start: Reg | Mem, a: Reg, b: Mem) -> None:
        """total = start + the sum of each lane's two products."""

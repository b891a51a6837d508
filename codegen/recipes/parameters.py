"""Where an epilogue finds its parameters, for each way in which sums can lie in vectors.

Sums are rows of vectors. Channels change along a row, and pixels from one row to the next:

    ChannelsInLanes               PixelsInLanes
    pixel 0  [c0 c1 ..][c8 ..]    channel 0    channel 1
    pixel 1  [c0 c1 ..][c8 ..]    [p0 p1 ..]   [p0 p1 ..]
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count

from ..builder import Builder
from ..engines.mac import Sums
from ..engines.rounding import Channels, Rounding, by_column
from ..engines.vector import Op, VectorEngine
from ..ir import VECTOR, Mem, Reg
from ..spec import FIXED_POINT_ARRAYS, OUTPUT, ChannelBlock, Field, StructView


def load_output(k: Builder, args: StructView) -> StructView:
    return k.view(OUTPUT, k.load("output", args.output))


@dataclass
class Parameters(Channels):
    vectors: VectorEngine
    args: StructView  # the kernel's, with `output`, and the fields for rows if results are floats
    block: ChannelBlock
    held_output: StructView | None  # if the kernel has a register to spare for it
    first_column: int = field(default=0, kw_only=True)  # where in a whole row the sums start

    def output(self, k: Builder) -> StructView:
        return self.held_output or load_output(k, self.args)

    @abstractmethod
    def by_row(self, k: Builder, name: str, per_pixel: Mem) -> Iterator[Reg]:
        """The entries of the array that `per_pixel` points to, for each row in turn."""

    @abstractmethod
    def add_outer_product(self, k: Builder, sums: Sums, per_pixel: Mem, array: str) -> None:
        """sums[pixel][channel] += per_pixel[pixel] * array[channel]."""


@dataclass
class ChannelsInLanes(Parameters):
    held: dict[Mem, Reg] = field(default_factory=dict)
    same_in_every_lane = False

    def _place(self, array: str, column: int) -> Mem:
        return self.block.at(array, (self.first_column + column) * self.vectors.lanes)

    def hold(self, k: Builder, arrays: Iterable[str]) -> None:
        """Load these arrays now, and keep them in registers."""
        for array in arrays:
            for column in range(self.block.nr // self.vectors.lanes):
                self.held[self._place(array, column)] = self.channel(k, array, column)

    def add_bias(self, k: Builder, sums: Reg, column: int) -> None:
        self.vectors.add_ints(k, sums, self._place("bias", column))

    def channel(self, k: Builder, array: str, column: int) -> Reg:
        place = self._place(array, column)
        return self.held[place] if place in self.held else self.vectors.load(k, array, place)

    def operand(self, k: Builder, array: str, column: int) -> Reg | Mem:
        return self.vectors.operand(k, self._place(array, column))

    def even_and_odd(self, k: Builder, array: str, column: int) -> tuple[Reg | Mem, Reg | Mem]:
        return self.operand(k, array, column), self.operand(k, f"odd_{array}", column)

    def by_row(self, k: Builder, name: str, per_pixel: Mem) -> Iterator[Reg]:
        entries = k.load(per_pixel.note, per_pixel)
        return (self.vectors.splat(k, name, Mem(entries, 4 * row)) for row in count())

    def add_outer_product(self, k: Builder, sums: Sums, per_pixel: Mem, array: str) -> None:
        """The array is loaded once if there are registers for it, and else for every row."""
        places: list[Reg | Mem] = [self._place(array, column) for column in range(len(sums[0]))]
        bank = k.isa.banks(k.features)[VECTOR]
        if (len(sums) + 1) * len(places) + 3 <= len(bank.order) // bank.units_per_register:
            places = [self.operand(k, array, column) for column in range(len(places))]
        for row, factor in zip(sums, self.by_row(k, "factor", per_pixel), strict=False):
            for value, place in zip(row, places, strict=True):
                self.vectors.add_product(k, value, place, factor)


@dataclass
class PixelsInLanes(Parameters):
    """The sums are one row, and each channel has a block of its own."""

    vector_index: Reg  # which vector of the arrays for pixels goes with the sums

    def _place(self, k: Builder, per_pixel: Mem) -> Mem:
        first = k.compute("first", self.vector_index, "*", self.vectors.width)
        k.advance(first, per_pixel)
        return Mem(first, note=per_pixel.note)

    def load_with_bias(self, k: Builder, sums: Mem, column: int) -> Reg:
        value = self.channel(k, "bias", column)
        self.vectors.add_ints(k, value, sums)
        return value

    def channel(self, k: Builder, array: str, column: int) -> Reg:
        offset = (self.first_column + column) * self.block.size
        return self.vectors.splat(k, array, self.block.at(array) + offset)

    def by_row(self, k: Builder, name: str, per_pixel: Mem) -> Iterator[Reg]:
        yield self.vectors.load(k, name, self._place(k, per_pixel))

    def add_outer_product(self, k: Builder, sums: Sums, per_pixel: Mem, array: str) -> None:
        (row,), factors = sums, self._place(k, per_pixel)
        for column, value in enumerate(row):
            self.vectors.add_product(k, value, factors, self.channel(k, array, column))


def scaling_field(name: str, doc: str) -> Field:
    """A fixed-point channel block of one, among a kernel's arguments."""
    return Field("uint32_t", name, f"{doc}: a channel block of one", len(FIXED_POINT_ARRAYS))


class Uniform(Channels):
    """One channel's parameters serve every lane. The sums are one column."""

    def __init__(self, k: Builder, rounding: Rounding, block: Mem) -> None:
        """It loads now what the rounding likes to hold."""
        self._rounding, self._block = rounding, block
        self._held = {array: self._splat(k, array) for array in rounding.held}

    def _splat(self, k: Builder, array: str) -> Reg:
        place = self._block + 4 * self._rounding.arrays.index(array)
        return self._rounding.vectors.splat(k, array, replace(place, note=array))

    def channel(self, k: Builder, array: str, column: int) -> Reg:
        return self._held[array] if array in self._held else self._splat(k, array)

    def scale(
        self, k: Builder, values: list[Reg], flags: StructView, add_bias: bool = True
    ) -> None:
        """`flags` has the fields `careful` and `negatives`."""
        rounding, sums = self._rounding, [[value] for value in values]
        if add_bias:
            by_column(k, rounding.vectors, Op.ADD_I32, sums, self, "bias")
        rounding.scale(k, sums, self, flags)

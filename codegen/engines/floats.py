"""Float arithmetic that gives the same bits on every CPU.

Each step is one operation of IEEE 754, so none is fused, and none is an estimate.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Literal

from ..builder import Builder
from ..ir import Mem, Reg
from ..spec import ChannelBlock
from .mac import MacEngine, Sums, Tile
from .vector import Op, VectorEngine

FLOAT = 4  # bytes
Test = Literal["==", ">"]


class FloatEngine(ABC):
    tile: Tile  # of its GEMM
    traits: tuple[str, ...] = ()  # keys of catalog.kernel.TRAITS
    has_spare_registers = False  # for four vectors of partial sums, beside a formula's own

    def __init__(self, vectors: VectorEngine) -> None:
        self.vectors = vectors

    @abstractmethod
    def pick(self, k: Builder, a: Reg, test: Test, b: Reg, yes: Reg, no: Reg) -> Reg:
        """A new vector, with the lanes of `yes` where the test holds. None holds of a NaN."""

    @abstractmethod
    def exchanged(self, k: Builder, value: Reg, size: int) -> Reg:
        """A new vector, in which each `size` bytes have changed places with their neighbours."""

    # The steps of a GEMM

    def take_value(self, k: Builder, row: Reg, start: int) -> Reg:
        """The float at `start` in every lane. The calls for a row come in the order of memory."""
        return self.vectors.splat(k, "value", Mem(row, start))

    def take_weights(self, k: Builder, w: Reg, start: int) -> Reg:
        return self.vectors.load(k, "weights", Mem(w, start))

    def move_on(self, k: Builder, pointer: Reg, size: int) -> None:
        """Past all that was taken from it."""
        k.advance(pointer, size)

    def add_product(self, k: Builder, total: Reg, weights: Reg, value: Reg) -> None:
        product = k.vector("product")
        self.vectors.operate(k, Op.MULTIPLY_F32, product, weights, value)
        self.vectors.update(k, Op.ADD_F32, total, product)


def settled(k: Builder, engine: FloatEngine, value: Reg, nan: Reg) -> Reg:
    """CPUs differ in which NaN they make, so every result that is one is replaced by `nan`."""
    return engine.pick(k, value, "==", value, value, nan)


ONE_NAN = 0x7FC00000


class FloatMac(MacEngine):
    """A lane is a column, so its products are added in the order of the depth, whatever the tile.

    Depths are counted in bytes, as for the other engines.
    """

    summary = "Rounds each product, and then each sum."
    element = kr = step = FLOAT

    def __init__(self, engine: FloatEngine) -> None:
        super().__init__(engine.vectors)
        self._engine = engine

    def start(self, k: Builder, tile: Tile, channels: ChannelBlock) -> Sums:
        columns = range(0, tile.nr, self.vectors.lanes)
        return [[self.vectors.zero(k, f"acc{row}_{n}") for n in columns] for row in range(tile.mr)]

    def accumulate(self, k: Builder, acc: Sums, a: list[Reg], w: Reg, depth: int) -> None:
        engine, width = self._engine, self.vectors.width
        nr = self.vectors.lanes * len(acc[0])
        for start in range(0, depth, FLOAT):
            first = engine.take_value(k, a[0], start)  # on its way while the weights are loaded
            line = [
                engine.take_weights(k, w, start * nr + at) for at in range(0, FLOAT * nr, width)
            ]
            for row, sums in zip(a, acc, strict=True):
                value = first if row is a[0] else engine.take_value(k, row, start)
                for total, weights in zip(sums, line, strict=True):
                    engine.add_product(k, total, weights, value)
        for row in a:
            engine.move_on(k, row, depth)
        engine.move_on(k, w, depth * nr)

    def finish(self, k: Builder, acc: Sums, tile: Tile, channels: ChannelBlock) -> Sums:
        nan = self.vectors.constant(k, "nan", ONE_NAN)
        return [[settled(k, self._engine, total, nan) for total in sums] for sums in acc]

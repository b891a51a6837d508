"""Depthwise convolution on x86: two rows of 16-bit codes side by side, for pmaddwd."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...builder import Builder
from ...ir import Mem, Reg
from ...spec import ChannelBlock
from ..depthwise import DepthwiseEngine, SlidingEngine, Step
from ..mac import Sums
from .simd import Simd
from .vector import SWAP_MIDDLE, unpack, unpack_both


class Sse2Depthwise(DepthwiseEngine):
    summary = "Multiplies two rows at once with pmaddwd."
    mr, kr = 3, 2

    def load_codes(self, k: Builder, row: Reg, step: Reg, flip: Reg | None) -> Reg:
        codes = self._load_strip(k, Mem(row))
        k.advance(row, step)
        if flip is not None:
            self.vectors.xor(k, codes, flip)
        return codes

    def _load_strip(self, k: Builder, source: Mem) -> Reg:
        return self.vectors.load(k, "codes", source)

    def store_cell(self, k: Builder, destination: Mem, rows: Sequence[Reg]) -> None:
        zero, (first, second) = self.vectors.zero(k, "zero"), rows
        for i in range(2):
            mixed = unpack(k, k.vector("pairs"), first, second, 1, upper=i == 1)
            for j in range(2):
                words = unpack(k, k.vector("words"), mixed, zero, 1, upper=j == 1)
                self.vectors.store(k, destination + (32 * i + 16 * j), words)

    def _columns(self, k: Builder, pixels: int, step: Step) -> Iterator[tuple[Reg, list[Mem]]]:
        """Each vector of the weights, with what it multiplies in each pixel's cell."""
        for offset in range(0, self.cell_size, self.vectors.width):
            first = Mem(step.cells, offset, aligned=True)
            weights = self.vectors.load(k, "weights", step.weights + offset)
            yield weights, [first + pixel * self.cell_size for pixel in range(pixels)]

    def _multiply(self, k: Builder, name: str, a: Reg, b: Mem) -> Reg:
        product = k.vector(name)
        Simd(k).pmaddwd(product, a, b)
        return product

    def start(self, k: Builder, channels: ChannelBlock, pixels: int, steps: list[Step]) -> Sums:
        sums: Sums = [[] for _ in range(pixels)]
        for i, (weights, column) in enumerate(self._columns(k, pixels, *steps)):
            bias = self.vectors.load(k, "bias", channels.at("bias", i * self.vectors.lanes))
            for pixel, codes in enumerate(column):
                sums[pixel].append(self._multiply(k, f"acc{pixel}_{i}", weights, codes))
                self.vectors.add_ints(k, sums[pixel][i], bias)
        return sums

    def accumulate(self, k: Builder, sums: Sums, steps: list[Step]) -> None:
        for i, (weights, column) in enumerate(self._columns(k, len(sums), *steps)):
            for pixel, codes in zip(sums, column, strict=True):
                self.multiply_add(k, pixel[i], pixel[i], weights, codes)

    def multiply_add(self, k: Builder, total: Reg, start: Reg | Mem, a: Reg, b: Mem) -> None:
        """total = start + the sum of each lane's two products."""
        product = self._multiply(k, "product", a, b)
        Simd(k).paddd(total, *((start, product) if isinstance(start, Reg) else (product, start)))


class Avx2Depthwise(Sse2Depthwise, SlidingEngine):
    """Unpacking within 128-bit lanes sorts channels into two halves, and packing merges them."""

    mr = 6
    traits = ("splits_eights",)
    lendable = False

    def load_flip(self, k: Builder, source: Mem) -> Reg:
        flip = super().load_flip(k, source)
        k.vpsrlw(flip, flip, 8)
        return flip

    def _load_strip(self, k: Builder, source: Mem) -> Reg:
        codes = k.vector("codes")
        self.vectors.load_as_words(k, codes, source, is_signed=False)
        return codes

    def make_cell(self, k: Builder, name: str, first: Reg, second: Reg) -> list[Reg]:
        return unpack_both(k, name, first, second, 2)

    def store_cell(self, k: Builder, destination: Mem, rows: Sequence[Reg]) -> None:
        cell = self.make_cell(k, "cell", *rows)
        self.vectors.store_span(k, destination, cell, 0, self.cell_size)

    def restore_order(self, k: Builder, codes: Sequence[Reg]) -> None:
        for two_pixels in codes:
            k.vpermq(two_pixels, two_pixels, SWAP_MIDDLE)

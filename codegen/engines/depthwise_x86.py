"""Depthwise convolution on x86: two rows of 16-bit codes side by side, for pmaddwd."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from ..isa.x86 import Simd
from ..spec import ChannelBlock, StructView
from .depthwise import WIDEST_STRIP, DepthwiseEngine, Step
from .mac import Sums
from .vector_avx512 import permutation
from .vector_x86 import Sse2Vectors


class Sse2Depthwise(DepthwiseEngine):
    summary = "Multiplies two rows at once with pmaddwd."
    mr, kr = 3, 2
    vectors: Sse2Vectors

    def load_codes(self, k: Builder, row: Reg, step: Reg, flip: Reg | None) -> Reg:
        codes = self._load_strip(k, Mem(row))
        k.advance(row, step)
        if flip is not None:
            self.vectors.xor(k, codes, flip)
        return codes

    def _load_strip(self, k: Builder, source: Mem) -> Reg:
        return self.vectors.load(k, "codes", source)

    def store_cell(self, k: Builder, destination: Mem, rows: Sequence[Reg]) -> None:
        v, zero = Simd(k), self.vectors.zero(k, "zero")
        for i, interleave in enumerate((v.punpcklbw, v.punpckhbw)):
            pairs = k.vector("pairs")
            interleave(pairs, *rows)
            for j, widen in enumerate((v.punpcklbw, v.punpckhbw)):
                words = k.vector("words")
                widen(words, pairs, zero)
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


class Avx2Depthwise(Sse2Depthwise):
    """Unpacking within 128-bit lanes sorts channels into two halves, and packing merges them."""

    mr = 6
    traits = ("splits_eights",)

    def load_flip(self, k: Builder, source: Mem) -> Reg:
        flip = super().load_flip(k, source)
        k.vpsrlw(flip, flip, 8)
        return flip

    def _load_strip(self, k: Builder, source: Mem) -> Reg:
        codes = k.vector("codes")
        self.widen(k, codes, source)
        return codes

    def widen(self, k: Builder, words: Reg, source: Mem, is_signed: bool = False) -> None:
        (k.vpmovsxbw if is_signed else k.vpmovzxbw)(words, source.sized(self.strip))

    def interleave(self, k: Builder, name: str, first: Reg, second: Reg) -> list[Reg]:
        """A cell, from two widened strips."""
        cell = [k.vector(name), k.vector(name)]
        k.vpunpcklwd(cell[0], first, second)
        k.vpunpckhwd(cell[1], first, second)
        return cell

    def store_cell(self, k: Builder, destination: Mem, rows: Sequence[Reg]) -> None:
        cell = self.interleave(k, "cell", *rows)
        self.vectors.store_span(k, destination, cell, 0, self.cell_size)

    def to_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> list[Reg]:
        codes = self.vectors.to_packed_codes(k, values, output)
        for two_pixels in codes:
            k.vpermq(two_pixels, two_pixels, 0b11_01_10_00)
        return codes


class VnniDepthwise(Avx2Depthwise):
    summary = "Multiplies and adds two rows at once with vpdpwssd."

    def start(self, k: Builder, channels: ChannelBlock, pixels: int, steps: list[Step]) -> Sums:
        return DepthwiseEngine.start(self, k, channels, pixels, steps)

    def multiply_add(self, k: Builder, total: Reg, start: Reg | Mem, a: Reg, b: Mem) -> None:
        if not total.same(start):
            k.vmovdqa(total, start).is_copy = isinstance(start, Reg)
        k.vpdpwssd(total, a, b)


class Vnni512Depthwise(VnniDepthwise):
    strip = WIDEST_STRIP

    def prepare(self, k: Builder) -> None:
        """Packing leaves eight channels of one pixel, then of the other, in each quarter."""
        eights = [*range(0, 16, 4), *range(2, 16, 4)]
        self._order = permutation(k, [first + i for first in eights for i in (0, 1)])

    def to_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> list[Reg]:
        codes = self.vectors.to_packed_codes(k, values, output)
        for two_pixels in codes:
            k.vpermd(two_pixels, self._order, two_pixels)
        return codes

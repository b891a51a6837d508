"""The steps of the panel GEMM on x86. A vector holds four bytes of each of its pixels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from .mac import flat
from .vector import VectorEngine
from .vector_x86 import Avx2Vectors, constant

VECTORS = Avx2Vectors()
LINE = 64  # bytes in one line of an AVX2 panel: a dword for each of its 16 pixels
GROUP = 4  # channels multiplied at once


def transpose_dwords(k: Builder, rows: Sequence[Reg]) -> list[Reg]:
    """Four rows of four dwords become four columns, in each 128-bit half."""

    def zipped(size: str, a: Reg, b: Reg) -> list[Reg]:
        low, high = k.vector("zipped"), k.vector("zipped")
        k.emit(f"vpunpckl{size}", low, a, b)
        k.emit(f"vpunpckh{size}", high, a, b)
        return [low, high]

    top, bottom = zipped("dq", rows[0], rows[1]), zipped("dq", rows[2], rows[3])
    return zipped("qdq", top[0], bottom[0]) + zipped("qdq", top[1], bottom[1])


def load_transposed(k: Builder, sources: Sequence[Mem]) -> list[Reg]:
    """Sixteen bytes of each of eight pixels, as four vectors of quads."""
    rows = [k.vector("codes") for _ in range(4)]
    for row, low, high in zip(rows, sources[:4], sources[4:], strict=True):
        k.vmovdqu(row.x, low)
        k.vinserti128(row, row, high, 1)
    return transpose_dwords(k, rows)


def store_transposed(k: Builder, destinations: Sequence[Mem], columns: Sequence[Reg]) -> None:
    for i, row in enumerate(transpose_dwords(k, columns)):
        VECTORS.store(k, destinations[i], row, 0, 16)
        VECTORS.store(k, destinations[i + 4], row, 16, 16)


class PanelEngine(ABC):
    """Multiplies lines of a panel by weights that are broadcast from a stream."""

    summary: str
    step: int  # lines in one trip of the main loop
    macs_in_dword: int
    has_short_steps: bool

    def __init__(self, halves: int, vectors: VectorEngine = VECTORS) -> None:
        self.halves, self.vectors = halves, vectors  # a line is two vectors; it may use one
        self.pixels, self.line = halves * vectors.lanes, 2 * vectors.width
        self._offsets = range(0, halves * vectors.width, vectors.width)

    def places(self, sums: Reg) -> list[list[Mem]]:
        return [[Mem(sums, self.line * c + at) for at in self._offsets] for c in range(GROUP)]

    def load_line(self, k: Builder, panel: Mem) -> list[Reg]:
        return [
            self.vectors.load(k, f"pixels{h}", panel + at) for h, at in enumerate(self._offsets)
        ]

    @abstractmethod
    def prepare(self, k: Builder) -> None: ...

    @abstractmethod
    def spread(self, k: Builder, quads: Reg) -> list[Reg]:
        """The vectors, one for each line, that a vector of quads becomes in the panel."""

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


class ByteChains(PanelEngine):
    """vpmaddubsw, with the products of three lines added in 16 bits before they are widened.

    The packer has proved that no pair saturates and that each 16-bit lane spans less than 2^16,
    and gives the offset that moves that span into int16. What would have broken the proof comes
    afterwards, as repairs. The stream is [lines][channel][4 weights], then [channel][2 offsets].
    """

    summary = "Adds three vpmaddubsw in 16 bits, within bounds that the packer has proved."
    step, macs_in_dword, has_short_steps = 3, 4, True

    def prepare(self, k: Builder) -> None:
        self._ones = constant(k, "ones", 0x00010001)

    def spread(self, k: Builder, quads: Reg) -> list[Reg]:
        return [quads]

    def start(self, k: Builder, sums: Reg, keep: Mem) -> None:
        with k.when("clear", keep, "==", 0):
            zero = VECTORS.zero(k, "zero")
            for places in self.places(sums):
                for place in places:
                    VECTORS.store(k, place, zero)

    def multiply(self, k: Builder, panel: Reg, stream: Reg, sums: Reg, lines: int) -> None:
        places = self.places(sums)
        chains = [[k.vector(f"chain{c}_{h}") for h in range(self.halves)] for c in range(GROUP)]
        for line in range(lines):
            pixels = self.load_line(k, Mem(panel, LINE * line))
            for c in range(GROUP):
                weights = VECTORS.splat(k, "weights", Mem(stream, 4 * (GROUP * line + c)))
                if line == 0:
                    offset = VECTORS.splat(k, "offset", Mem(stream, 4 * (GROUP * lines + c)))
                for codes, chain, place in zip(pixels, chains[c], places[c], strict=True):
                    product = k.vector("product")
                    k.vpmaddubsw(product, codes, weights)
                    k.vpaddw(chain, product, chain if line else offset)
                    if line == lines - 1:
                        self._add_to(k, place, chain)
        k.advance(stream, 4 * GROUP * (lines + 1))

    def _add_to(self, k: Builder, place: Mem, words: Reg) -> None:
        k.vpmaddwd(words, words, self._ones)
        k.vpaddd(words, words, place)
        VECTORS.store(k, place, words)

    def repair(self, k: Builder, panel: Mem, stream: Reg, sums: Mem, count: Mem) -> None:
        k.comment("Repairs: an offset into the panel, one into the sums, and four weights.")
        first_line, first_sums = k.load("panel", panel), k.load("sums", sums)
        with k.while_at_least("repairs", k.load("repairs_left", count), 1):
            line = k.load("line", Mem(stream, 0, size=2))
            channel = k.load("channel", Mem(stream, 2, size=2))
            weights = VECTORS.splat(k, "weights", Mem(stream, 4))
            for h, product in enumerate(self.load_line(k, Mem(first_line, index=line))):
                k.vpmaddubsw(product, product, weights)
                self._add_to(k, Mem(first_sums, 32 * h, channel), product)
            k.advance(stream, 8)


class Words(PanelEngine):
    """vpmaddwd on 16-bit operands, exact for any weights. The stream is [channel][step][2]."""

    summary = "Multiplies 16-bit operands with vpmaddwd."
    step, macs_in_dword, has_short_steps = 4, 2, False

    def prepare(self, k: Builder) -> None:
        return

    def spread(self, k: Builder, quads: Reg) -> list[Reg]:
        even, odd = k.vector("even"), k.vector("odd")
        k.vpsrlw(odd, quads, 8)
        k.vpsllw(even, quads, 8)
        k.vpsrlw(even, even, 8)
        return [even, odd]

    def start(self, k: Builder, sums: Reg, keep: Mem) -> None:
        self._acc = self._zeros(k, "acc")
        with k.when("keep", keep, "!=", 0):
            for value, place in self._with_places(sums):
                k.vmovdqu(value, place)

    def _zeros(self, k: Builder, name: str) -> list[list[Reg]]:
        halves = range(self.halves)
        return [[self.vectors.zero(k, f"{name}{c}_{h}") for h in halves] for c in range(GROUP)]

    def multiply(self, k: Builder, panel: Reg, stream: Reg, sums: Reg, lines: int) -> None:
        for line in range(lines):
            pixels = self.load_line(k, Mem(panel, self.line * line))
            for c in range(GROUP):
                weights = self.vectors.splat(k, "weights", Mem(stream, 4 * (lines * c + line)))
                self._add_products(k, line, c, pixels, weights)
        k.advance(stream, 4 * GROUP * lines)

    def _add_products(self, k: Builder, line: int, c: int, pixels: list[Reg], weights: Reg) -> None:
        products = [k.vector("product") for _ in pixels]
        for product, codes in zip(products, pixels, strict=True):
            k.vpmaddwd(product, codes, weights)
        for value, product in zip(self._acc[c], products, strict=True):
            k.vpaddd(value, value, product)

    def finish(self, k: Builder, sums: Reg) -> None:
        for value, place in self._with_places(sums):
            self.vectors.store(k, place, value)

    def _with_places(self, sums: Reg) -> list[tuple[Reg, Mem]]:
        rows = zip(self._acc, self.places(sums), strict=True)
        return [pair for values, places in rows for pair in zip(values, places, strict=True)]


class VnniWords(Words):
    """For Winograd's algorithm, whose operands need 16 bits. A step is half a vector of them."""

    summary = "Multiplies and adds 16-bit operands with vpdpwssd."

    def __init__(self, vectors: VectorEngine) -> None:
        super().__init__(2, vectors)
        self.step = vectors.lanes // 2

    def start(self, k: Builder, sums: Reg, keep: Mem) -> None:
        """Given 32 registers, odd lines get sums of their own, which hides vpdpwssd's latency."""
        self._acc = self._zeros(k, "acc")  # a panel is never sliced, so there is nothing to keep
        self._odd = self._zeros(k, "odd") if "avx512vnni" in k.features else self._acc

    def _add_products(self, k: Builder, line: int, c: int, pixels: list[Reg], weights: Reg) -> None:
        for value, codes in zip((self._odd if line % 2 else self._acc)[c], pixels, strict=True):
            k.vpdpwssd(value, codes, weights)

    def finish(self, k: Builder, sums: Reg) -> None:
        if self._odd is not self._acc:
            for value, odd in zip(flat(self._acc), flat(self._odd), strict=True):
                self.vectors.add_ints(k, value, odd)
        super().finish(k, sums)

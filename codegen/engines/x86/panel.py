"""The steps of the panel GEMM on AVX2."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...builder import Builder
from ...ir import Mem, Reg
from ..panel import GROUP, PanelEngine, PanelTransposer
from ..vector import Reorder, pairs
from .vector import unpack_both


class Avx2Transposer(PanelTransposer):
    """The lower half of a vector has the first four pixels, and the upper half the last four."""

    def _transpose(self, k: Builder, rows: Sequence[Reg]) -> list[Reg]:
        """Four rows of four dwords become four columns, in each half."""
        top, bottom = (unpack_both(k, "zipped", a, b, 4) for a, b in pairs(rows))
        halves = zip(top, bottom, strict=True)
        return [column for a, b in halves for column in unpack_both(k, "zipped", a, b, 8)]

    def load(self, k: Builder, pixels: Sequence[Mem]) -> list[Reg]:
        rows = [k.vector("codes") for _ in range(4)]
        for row, low, high in zip(rows, pixels[:4], pixels[4:], strict=True):
            k.vmovdqu(row.x, low)
            k.vinserti128(row, row, high, 1)
        return self._transpose(k, rows)

    def writer(self, k: Builder, stride: Reg) -> Callable[[Reg, Sequence[Reg]], None]:
        stride3 = k.compute("stride3", stride, "*", 3)

        def write(c: Reg, columns: Sequence[Reg]) -> None:
            c4 = k.general("c4")
            k.lea(c4, Mem(c, index=stride, scale=4))
            places = [Mem(c), Mem(c, index=stride), Mem(c, index=stride, scale=2)]
            places.append(Mem(c, index=stride3))
            for place, row in zip(places, self._transpose(k, columns), strict=True):
                self.vectors.store(k, place, row, 0, 16)
                self.vectors.store(k, replace(place, base=c4), row, 16, 16)

        return write

    def code_sorter(self, k: Builder) -> Reorder:
        order = k.vector("order")  # transposes 4x4 bytes
        k.vmovq(order.x, k.load("order", 0x0D0905010C080400))
        k.vpinsrq(order.x, order.x, k.load("order", 0x0F0B07030E0A0602), 1)
        k.vinserti128(order, order, order.x, 1)

        def sort(k: Builder, codes: Sequence[Reg]) -> None:
            for value in codes:
                k.vpshufb(value, value, order)

        return sort


class _X86Panel(PanelEngine):
    def prefetch(self, k: Builder, source: Mem) -> None:
        k.prefetcht0(source)


class ByteChains(_X86Panel):
    """vpmaddubsw, with the products of three lines added in 16 bits before they are widened.

    The packer has proved that no pair saturates and that each 16-bit lane spans less than 2^16,
    and gives the offset that moves that span into int16. What would have broken the proof comes
    afterwards, as repairs. The stream is [lines][channel][4 weights], then [channel][2 offsets].
    """

    summary = "Adds three vpmaddubsw in 16 bits, within bounds that the packer has proved."
    step, macs_in_dword, has_short_steps = 3, 4, True

    def prepare(self, k: Builder) -> None:
        self._ones = self.vectors.constant(k, "ones", 0x00010001)

    def start(self, k: Builder, sums: Reg, keep: Mem) -> None:
        with k.when("clear", keep, "==", 0):
            zero = self.vectors.zero(k, "zero")
            for places in self.places(sums):
                for place in places:
                    self.vectors.store(k, place, zero)

    def multiply(self, k: Builder, panel: Reg, stream: Reg, sums: Reg, lines: int) -> None:
        places = self.places(sums)
        chains = [[k.vector(f"chain{c}_{h}") for h in range(self.halves)] for c in range(GROUP)]
        for line in range(lines):
            pixels = self.load_line(k, Mem(panel, self.line * line))
            for c in range(GROUP):
                weights = self.vectors.splat(k, "weights", Mem(stream, 4 * (GROUP * line + c)))
                if line == 0:
                    offset = self.vectors.splat(k, "offset", Mem(stream, 4 * (GROUP * lines + c)))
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
        self.vectors.store(k, place, words)

    def repair(self, k: Builder, panel: Mem, stream: Reg, sums: Mem, count: Mem) -> None:
        k.comment("Repairs: an offset into the panel, one into the sums, and four weights.")
        first_line, first_sums = k.load("panel", panel), k.load("sums", sums)
        with k.while_at_least("repairs", k.load("repairs_left", count), 1):
            line = k.load("line", Mem(stream, 0, size=2))
            channel = k.load("channel", Mem(stream, 2, size=2))
            weights = self.vectors.splat(k, "weights", Mem(stream, 4))
            for h, product in enumerate(self.load_line(k, Mem(first_line, index=line))):
                k.vpmaddubsw(product, product, weights)
                self._add_to(k, Mem(first_sums, 32 * h, channel), product)
            k.advance(stream, 8)


class Words(_X86Panel):
    """vpmaddwd on 16-bit operands, exact for any weights. The stream is [channel][step][2]."""

    summary = "Multiplies 16-bit operands with vpmaddwd."
    step, macs_in_dword, has_short_steps = 4, 2, False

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

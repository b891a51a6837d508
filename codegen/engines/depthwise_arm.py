"""Depthwise convolution on ARM."""

from __future__ import annotations

from collections.abc import Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from ..isa.arm import bare
from .depthwise import DepthwiseEngine
from .mac import Sums


class AArch32Depthwise(DepthwiseEngine):
    summary = "Multiplies 16-bit codes with vmlal."
    mr, kr = 3, 1

    def load_codes(self, k: Builder, row: Reg, step: Reg, flip: Reg | None) -> Reg:
        codes = self.vectors.load(k, "codes", Mem(row, post=step))
        if flip is not None:
            self.vectors.xor(k, codes, flip)
        return codes

    def store_cell(self, k: Builder, destination: Mem, rows: Sequence[Reg]) -> None:
        words = k.consecutive("words", 2)
        k.vmovl_u8(words[0], rows[0].lo)
        k.vmovl_u8(words[1], rows[0].hi)
        k.vst1_16(words, bare(k, destination))

    def accumulate(self, k: Builder, sums: Sums, cells: Reg, w: Mem) -> None:
        weights = k.consecutive("weights", 2)
        k.vld1_16(weights, bare(k, w))
        for pixel in sums:
            for i, half in enumerate(weights):
                codes = self.vectors.load(k, "codes", Mem(cells, post=16))
                k.vmlal_s16(pixel[2 * i], codes.lo, half.lo)
                k.vmlal_s16(pixel[2 * i + 1], codes.hi, half.hi)


class AArch64Depthwise(DepthwiseEngine):
    summary = "Multiplies 16-bit codes with smlal."
    mr, kr = 4, 1

    def load_codes(self, k: Builder, row: Reg, step: Reg, flip: Reg | None) -> Reg:
        codes = k.vector("codes")
        k.ld1([codes], Mem(row, post=step))
        if flip is not None:
            self.vectors.xor(k, codes, flip)
        return codes

    def store_cell(self, k: Builder, destination: Mem, rows: Sequence[Reg]) -> None:
        low, high = k.vector("low"), k.vector("high")
        k.uxtl(low.h8, rows[0].b8)
        k.uxtl2(high.h8, rows[0].b16)
        k.stp(low.q, high.q, destination)

    def _load_cell(self, k: Builder, name: str, source: Mem) -> list[Reg]:
        parts = [k.vector(name) for _ in range(self.cell_size // 16)]
        for i in range(0, len(parts), 2):
            k.ldp(parts[i].q, parts[i + 1].q, source + 16 * i)
        return parts

    def accumulate(self, k: Builder, sums: Sums, cells: Reg, w: Mem) -> None:
        weights = self._load_cell(k, "weights", w)
        for i, pixel in enumerate(sums):
            codes = self._load_cell(k, "codes", Mem(cells, i * self.cell_size))
            self._add_products(k, pixel, codes, weights)

    def _add_products(
        self, k: Builder, sums: list[Reg], codes: list[Reg], weights: list[Reg]
    ) -> None:
        for i, (x, w) in enumerate(zip(codes, weights, strict=True)):
            k.smlal(sums[2 * i].s4, x.h4, w.h4)
            k.smlal2(sums[2 * i + 1].s4, x.h8, w.h8)


class AArch64DotDepthwise(AArch64Depthwise):
    summary = "Multiplies four rows at once with sdot."
    kr, value_size = 4, 1
    traits = ("signed_input", "byte_cells")

    def store_cell(self, k: Builder, destination: Mem, rows: Sequence[Reg]) -> None:
        for i, zip_rows in enumerate((k.zip1, k.zip2)):
            upper, lower, first, second = map(k.vector, ("upper", "lower", "first", "second"))
            zip_rows(upper, rows[0], rows[1])
            zip_rows(lower, rows[2], rows[3])
            k.zip1(first.h8, upper.h8, lower.h8)
            k.zip2(second.h8, upper.h8, lower.h8)
            k.stp(first.q, second.q, destination + 32 * i)

    def _add_products(
        self, k: Builder, sums: list[Reg], codes: list[Reg], weights: list[Reg]
    ) -> None:
        for total, x, w in zip(sums, codes, weights, strict=True):
            k.sdot(total.s4, x, w)

"""Depthwise convolution on ARM."""

from __future__ import annotations

from collections.abc import Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from ..isa.arm import bare
from ..spec import StructView
from .depthwise import DepthwiseEngine, Step
from .mac import Sums
from .vector import pairs

_NARROW_TRAITS = ("signed_input", "byte_cells", "pairs_products")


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

    def accumulate(self, k: Builder, sums: Sums, steps: list[Step]) -> None:
        ((cells, w),) = steps
        weights = k.consecutive("weights", 2)
        k.vld1_16(weights, bare(k, w))
        for pixel in sums:
            for i, half in enumerate(weights):
                codes = self.vectors.load(k, "codes", Mem(cells, post=16))
                k.vmlal_s16(pixel[2 * i], codes.lo, half.lo)
                k.vmlal_s16(pixel[2 * i + 1], codes.hi, half.hi)


class AArch32NarrowDepthwise(AArch32Depthwise):
    """Two 8-bit products fit a 16-bit lane unless both weights are -128."""

    summary = "Multiplies bytes with vmull and vmlal, and adds two rows with vpadal."
    mr, kr, value_size, steps_at_once = 2, 2, 1, 2
    tag, traits = "narrow", _NARROW_TRAITS

    def store_cell(self, k: Builder, destination: Mem, rows: Sequence[Reg]) -> None:
        k.vzip_8(*rows)
        self.vectors.store_span(k, destination, rows, 0, self.cell_size)

    def accumulate(self, k: Builder, sums: Sums, steps: list[Step]) -> None:
        weights = [k.consecutive("weights", 2) for _ in steps]
        for halves, step in zip(weights, steps, strict=True):
            k.vld1_8(halves, bare(k, step.weights))
        for pixel in sums:
            for half in range(2):
                low, high = k.vector("products"), k.vector("products")
                for multiply, step, w in zip(
                    (k.vmull_s8, k.vmlal_s8), steps, weights, strict=False
                ):
                    codes = self.vectors.load(k, "codes", Mem(step.cells, post=16))
                    multiply(low, codes.lo, w[half].lo)
                    multiply(high, codes.hi, w[half].hi)
                k.vpadal_s16(pixel[2 * half], low)
                k.vpadal_s16(pixel[2 * half + 1], high)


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

    def accumulate(self, k: Builder, sums: Sums, steps: list[Step]) -> None:
        ((cells, w),) = steps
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

    def to_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> list[Reg]:
        """Rounds by adding, as ARMv7 does: fcvtns would queue for the multiplier's pipe."""

        def apply(mnemonic: str, form: str, targets: Sequence[Reg], source: Mem) -> None:
            constant = self.vectors.load(k, source.note, source)
            for value in targets:
                k.emit(mnemonic, *(getattr(reg, form) for reg in (value, value, constant)))

        apply("fadd", "s4", values, output.magic)
        apply("sqsub", "s4", values, output.magic_less_zero_point)
        for low, high in pairs(values):
            k.sqxtn(low.h4, low.s4)
            k.sqxtn2(low.h8, high.s4)
        for low, high in pairs(values[::2]):
            k.sqxtun(low.b8, low.h8)
            k.sqxtun2(low.b16, high.h8)
        for mnemonic, source in (("umax", output.min), ("umin", output.max), ("eor", output.flip)):
            apply(mnemonic, "b16", values[::4], source)
        return list(values[::4])


class AArch64NarrowDepthwise(AArch64Depthwise):
    """Two 8-bit products fit a 16-bit lane unless both weights are -128."""

    summary = "Multiplies bytes with smull and smlal, and adds two rows with sadalp."
    kr, value_size, steps_at_once = 2, 1, 2
    tag, traits = "narrow", _NARROW_TRAITS

    def store_cell(self, k: Builder, destination: Mem, rows: Sequence[Reg]) -> None:
        low, high = k.vector("low"), k.vector("high")
        k.zip1(low, *rows)
        k.zip2(high, *rows)
        k.stp(low.q, high.q, destination)

    def accumulate(self, k: Builder, sums: Sums, steps: list[Step]) -> None:
        weights = [self._load_cell(k, "weights", step.weights) for step in steps]
        multiplies = (k.smull, k.smull2), (k.smlal, k.smlal2)
        for i, pixel in enumerate(sums):
            products = [k.vector("products").h8 for _ in pixel]
            for (lower, upper), step, w in zip(multiplies, steps, weights, strict=False):
                codes = self._load_cell(k, "codes", Mem(step.cells, i * self.cell_size))
                for half in range(2):
                    lower(products[2 * half], codes[half].b8, w[half].b8)
                    upper(products[2 * half + 1], codes[half], w[half])
            for total, product in zip(pixel, products, strict=True):
                k.sadalp(total.s4, product)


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

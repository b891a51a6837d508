"""Adding and multiplying codes, on ARMv7 NEON."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ...builder import Builder
from ...ir import Reg
from ...spec import StructView
from ..arm.binary import Centering, NeonBinary
from ..arm.isa import bare


class AArch32Binary(NeonBinary):
    widening_move, widening_multiply = "vmovl.s", "vmull.s"

    def centering(self, k: Builder, args: StructView) -> Centering:
        points = k.vector("zero_points")
        for half, field in ((points.lo, args.a_zero_point), (points.hi, args.b_zero_point)):
            k.vdup_32(half, k.load(field.note, field))

        def center(a: Reg, b: Reg) -> Iterator[list[Reg]]:
            for a_half, b_half in ((a.lo, b.lo), (a.hi, b.hi)):
                words = [k.vector("a_words"), k.vector("b_words")]
                k.vsubl_u8(words[0], a_half, points.lo)
                k.vsubl_u8(words[1], b_half, points.hi)
                yield words

        return center

    def negate(self, k: Builder, ints: Reg) -> None:
        k.vneg_s32(ints, ints)

    def add_and_shift(self, k: Builder, total: Reg, b: Reg, b_multiplier: Reg, shift: Reg) -> None:
        k.vmla_i32(total, b, b_multiplier)
        k.vsra_s32(total, total, 31)
        k.vrshl_s32(total, total, shift)

    def quick_sums(self, k: Builder, args: StructView) -> Callable[[Reg, Reg], list[Reg]]:
        vectors, shift, coarse = self.vectors, k.vector("shift"), k.vector("coarse")
        fine, bias = vectors.splat(k, "fine", args.fine).lo, vectors.splat(k, "bias", args.bias)
        k.vld2_8([coarse.all], bare(k, args.coarse))
        k.vdup_16(shift, self.shift_of_top_halves(k, args))

        def half(a: Reg, b: Reg, upper: bool) -> Reg:
            words = [vectors.widen_half(k, codes, 1, upper, is_mask=False) for codes in (a, b)]
            low, high, total = k.vector("fine_sums"), k.vector("fine_sums"), k.vector("total")
            for multiply, codes, lane in zip(
                (k.vmull_s16, k.vmlal_s16), words, (0, 1), strict=True
            ):
                multiply(low, codes.lo, fine[lane])
                multiply(high, codes.hi, fine[lane])
            k.vaddhn_i32(low.lo, low, bias)
            k.vaddhn_i32(low.hi, high, bias)
            k.vmull_u8(total, a.hi if upper else a.lo, coarse.lo)
            k.vmlal_u8(total, b.hi if upper else b.lo, coarse.hi)
            k.vqadd_s16(total, total, low)
            k.vshl_s16(total, total, shift)
            return total

        return lambda a, b: [half(a, b, upper) for upper in (False, True)]

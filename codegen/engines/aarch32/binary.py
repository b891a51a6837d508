"""Adding and multiplying codes, on ARMv7 NEON."""

from __future__ import annotations

from collections.abc import Iterator

from ...builder import Builder
from ...ir import Reg
from ...spec import StructView
from ..arm.binary import Centering, NeonBinary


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

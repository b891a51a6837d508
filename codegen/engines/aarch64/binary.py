"""Adding and multiplying codes, on AArch64."""

from __future__ import annotations

from collections.abc import Callable

from ...builder import Builder
from ...ir import Reg
from ...spec import StructView
from ..arm.binary import Centering, NeonBinary
from ..arm.isa import bare


class AArch64Binary(NeonBinary):
    widening_move, widening_multiply = "sxtl", "smull"

    def centering(self, k: Builder, args: StructView) -> Centering:
        za, zb = (self.vectors.splat(k, f.note, f) for f in (args.a_zero_point, args.b_zero_point))

        def halves(codes: Reg, zero_point: Reg) -> list[Reg]:
            subtract = self.vectors.widening
            return [subtract(k, "usubl", 1, upper, codes, zero_point) for upper in (False, True)]

        return lambda a, b: zip(halves(a, za), halves(b, zb), strict=True)

    def negate(self, k: Builder, ints: Reg) -> None:
        k.neg(ints.s4, ints.s4)

    def add_and_shift(self, k: Builder, total: Reg, b: Reg, b_multiplier: Reg, shift: Reg) -> None:
        k.mla(total.s4, b.s4, b_multiplier.s4)
        k.ssra(total.s4, total.s4, 31)
        k.srshl(total.s4, total.s4, shift.s4)

    def quick_sums(self, k: Builder, args: StructView) -> Callable[[Reg, Reg], list[Reg]]:
        vectors, shift, coarse = self.vectors, k.vector("shift"), k.consecutive("coarse", 2)
        fine, bias = vectors.splat(k, "fine", args.fine), vectors.splat(k, "bias", args.bias)
        k.ld2r(coarse, bare(k, args.coarse))
        k.dup(shift.h8, self.shift_of_top_halves(k, args).w)

        def half(a: Reg, b: Reg, upper: bool) -> Reg:
            words = [vectors.widen_half(k, codes, 1, upper, is_mask=False) for codes in (a, b)]
            low, high = k.vector("fine_sums"), k.vector("fine_sums")
            k.smull(low.s4, words[0].h4, fine.h[0])
            k.smull2(high.s4, words[0].h8, fine.h[0])
            k.smlal(low.s4, words[1].h4, fine.h[1])
            k.smlal2(high.s4, words[1].h8, fine.h[1])
            k.addhn(low.h4, low.s4, bias.s4)
            k.addhn2(low.h8, high.s4, bias.s4)
            total = vectors.widening(k, "umull", 1, upper, a, coarse[0])
            k.emit("umlal" + "2" * upper, total.h8, *(v if upper else v.b8 for v in (b, coarse[1])))
            k.sqadd(total.h8, total.h8, low.h8)
            k.sshl(total.h8, total.h8, shift.h8)
            return total

        return lambda a, b: [half(a, b, upper) for upper in (False, True)]

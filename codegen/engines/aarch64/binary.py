"""Adding and multiplying codes, on AArch64."""

from __future__ import annotations

from ...builder import Builder
from ...ir import Reg
from ...spec import StructView
from ..arm.binary import Centering, NeonBinary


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

"""Products in fixed point, on AArch64."""

from __future__ import annotations

from collections.abc import Callable

from ...builder import Builder
from ...ir import Mem, Reg
from ..arm.products import NeonProducts
from ..products import FractionMultiplier
from .isa import AARCH64

AARCH64.define("neon", "wre", "sqrdmulh")
AARCH64.define("neon", "wrr", "rshrn")
AARCH64.define("neon", "xrr", "rshrn2")

# For the size of a source's elements: its lower half, its whole, and the products.
_FORMS = {"8": ("b8", "b16", "h8"), "16": ("h4", "h8", "s4")}


class AArch64Products(NeonProducts):
    def take(self, k: Builder, pointer: Reg, count: int, unzips: bool = False) -> list[Reg]:
        values = k.consecutive("loaded", count)
        k.emit("ld2" if unzips else "ld1", values, Mem(pointer, post=16 * count))
        return values

    def multiply_words(self, k: Builder, total: Reg, a: Reg, b: Reg, adds: bool) -> None:
        k.emit("mla" if adds else "mul", total.h8, a.h8, b.h8)

    def multiply_half(
        self, k: Builder, total: Reg, a: Reg, b: Reg, element: str, upper: bool, adds: bool
    ) -> None:
        *halves, wide = _FORMS[element[1:]]
        mnemonic = element[0] + ("mlal" if adds else "mull") + "2" * upper
        k.emit(mnemonic, getattr(total, wide), *(getattr(v, halves[upper]) for v in (a, b)))

    def lower_negatives(self, k: Builder, value: Reg, element: int) -> None:
        value = value.h8 if element == 2 else value.s4
        k.ssra(value, value, 8 * element - 1)

    def upper_halves(self, k: Builder, low: Reg, high: Reg) -> Reg:
        k.uzp2(low.h8, low.h8, high.h8)
        return low

    def shift_narrower(self, k: Builder, shift: int) -> Callable[[Reg, Reg], Reg]:
        def narrow(low: Reg, high: Reg) -> Reg:
            k.rshrn(low.b8, low.h8, shift)
            k.rshrn2(low.b16, high.h8, shift)
            return low

        return narrow

    def fraction_multiplier(self, k: Builder) -> FractionMultiplier:
        def multiply(value: Reg, other: Reg | Mem, is_signed: bool = False) -> None:
            k.sqrdmulh(value.s4, value.s4, self.in_register(k, other).s4)

        return multiply

"""Products in fixed point, on ARMv7 NEON."""

from __future__ import annotations

from collections.abc import Callable

from ...builder import Builder
from ...ir import Mem, Reg
from ..arm.products import NeonProducts
from ..products import FractionMultiplier
from .isa import AARCH32

AARCH32.define("neon", "wre", "vqrdmulh")
AARCH32.define("neon", "wrr", "vrshrn")


class AArch32Products(NeonProducts):
    def take(self, k: Builder, pointer: Reg, count: int, unzips: bool = False) -> list[Reg]:
        values = k.consecutive("loaded", count)
        k.emit("vld2.8" if unzips else "vld1.8", values, Mem(pointer, post=16 * count))
        return values

    def multiply_words(self, k: Builder, total: Reg, a: Reg, b: Reg, adds: bool) -> None:
        k.emit("vmla.i16" if adds else "vmul.i16", total, a, b)

    def multiply_half(
        self, k: Builder, total: Reg, a: Reg, b: Reg, element: str, upper: bool, adds: bool
    ) -> None:
        halves = (value.hi if upper else value.lo for value in (a, b))
        k.emit(f"{'vmlal' if adds else 'vmull'}.{element}", total, *halves)

    def lower_negatives(self, k: Builder, value: Reg, element: int) -> None:
        k.emit(f"vsra.s{8 * element}", value, value, 8 * element - 1)

    def upper_halves(self, k: Builder, low: Reg, high: Reg) -> Reg:
        k.vuzp_16(low, high)
        return high

    def shift_narrower(self, k: Builder, shift: int) -> Callable[[Reg, Reg], Reg]:
        def narrow(low: Reg, high: Reg) -> Reg:
            k.vrshrn_i16(low.lo, low, shift)
            k.vrshrn_i16(low.hi, high, shift)
            return low

        return narrow

    def fraction_multiplier(self, k: Builder) -> FractionMultiplier:
        def multiply(value: Reg, other: Reg | Mem, is_signed: bool = False) -> None:
            k.vqrdmulh_s32(value, value, self.in_register(k, other))

        return multiply

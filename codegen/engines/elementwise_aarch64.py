"""The elementwise steps on AArch64."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from ..spec import StructView
from .elementwise import FLOAT_255, Adder, ElementwiseEngine


def _long(k: Builder, mnemonic: str, form: str, *sources: Reg) -> list[Reg]:
    """A widening instruction on both halves of its sources, whose lanes are "b" or "h"."""
    half, whole, wide = {"b": ("b8", "b16", "h8"), "h": ("h4", "h8", "s4")}[form]
    low, high = k.vector("low", wide), k.vector("high", wide)
    k.emit(mnemonic, low, *(getattr(source, half) for source in sources))
    k.emit(mnemonic + "2", high, *(getattr(source, whole) for source in sources))
    return [low, high]


class AArch64Elementwise(ElementwiseEngine):
    lookup_block = 32

    def constant(self, k: Builder, name: str, bits: int) -> Reg:
        value = k.vector(name)
        k.dup(value.s4, k.load("bits", bits).w)
        return value

    def rounder(self, k: Builder) -> Callable[[Reg], None]:
        limit = self.constant(k, "limit", FLOAT_255)

        def round_floats(value: Reg) -> None:
            k.fminnm(value.s4, value.s4, limit.s4)
            k.fcvtns(value.s4, value.s4)

        return round_floats

    def widen(self, k: Builder, source: Mem) -> list[Reg]:
        halves = _long(k, "uxtl", "b", self.vectors.load(k, "codes", source))
        return [value for half in halves for value in _long(k, "uxtl", "h", half)]

    def _to_words(self, k: Builder, low: Reg, high: Reg) -> Reg:
        k.sqxtn(low.h4, low.s4)
        k.sqxtn2(low.h8, high.s4)
        return low.h8

    def _to_codes(self, k: Builder, low: Reg, high: Reg) -> Reg:
        k.sqxtun(low.b8, low)
        k.sqxtun2(low.b16, high)
        return low.b16

    def narrow(self, k: Builder, values: Sequence[Reg]) -> Reg:
        return self._to_codes(k, self._to_words(k, *values[:2]), self._to_words(k, *values[2:]))

    def clamp(self, k: Builder, codes: Reg, low: Reg, high: Reg) -> None:
        k.umax(codes, codes, low)
        k.umin(codes, codes, high)

    def extend_range(self, k: Builder, low: Reg, high: Reg, floats: Reg) -> None:
        k.umax(low.s4, low.s4, floats.s4)
        k.smax(high.s4, high.s4, floats.s4)

    def table_reader(self, k: Builder, table: Reg) -> Callable[[Mem, Mem], None]:
        quarters = [k.consecutive(f"quarter{i}", 4) for i in range(4)]
        for quarter in quarters:
            k.ld1(quarter, Mem(table, post=64))
        step = self.constant(k, "step", 0x40404040)

        def look_up(x: Mem, y: Mem) -> None:
            offsets = range(0, self.lookup_block, 16)
            indices = [self.vectors.load(k, "index", x + offset) for offset in offsets]
            results = [k.vector("found") for _ in offsets]
            for quarter in quarters:
                for found, index in zip(results, indices, strict=True):
                    if quarter is quarters[0]:
                        k.tbl(found, quarter, index)
                    else:
                        k.sub(index, index, step)
                        k.tbx(found, quarter, index)
            self.vectors.store_span(k, y, results, 0, self.lookup_block)

        return look_up

    def _centering(
        self, k: Builder, args: StructView
    ) -> Callable[[Reg, Reg], list[tuple[Reg, Reg]]]:
        """For each half of the codes, a and b less their zero points, in 16 bits."""
        za, zb = (self.vectors.splat(k, f.note, f) for f in (args.a_zero_point, args.b_zero_point))
        return lambda a, b: list(
            zip(_long(k, "usubl", "b", a, za), _long(k, "usubl", "b", b, zb), strict=True)
        )

    def multiplier(self, k: Builder, args: StructView) -> Callable[[Reg, Reg], list[Reg]]:
        center = self._centering(k, args)
        return lambda a, b: [v for pair in center(a, b) for v in _long(k, "smull", "h", *pair)]

    def adder(self, k: Builder, args: StructView) -> Adder:
        center = self._centering(k, args)
        ma, mb, shift, zero_point = (
            self.vectors.splat(k, field.note, field)
            for field in (args.a_multiplier, args.b_multiplier, args.shift, args.zero_point)
        )
        k.neg(shift.s4, shift.s4)

        def add_half(a: Reg, b: Reg) -> Reg:
            sums = _long(k, "sxtl", "h", a)
            for total, other in zip(sums, _long(k, "sxtl", "h", b), strict=True):
                k.mul(total, total, ma.s4)
                k.mla(total, other, mb.s4)
                k.ssra(total, total, 31)
                k.srshl(total, total, shift.s4)
            words = self._to_words(k, *sums)
            k.sqadd(words, words, zero_point.h8)
            return words

        return lambda a, b: self._to_codes(k, *(add_half(*pair) for pair in center(a, b)))

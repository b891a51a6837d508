"""The elementwise steps on ARMv7 NEON."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from ..spec import StructView
from .elementwise import Adder, ElementwiseEngine

_MAGIC = 0x4B400000  # 1.5 * 2^23


def _long(k: Builder, mnemonic: str, *sources: Reg) -> list[Reg]:
    """A widening instruction on both halves of its sources."""
    low, high = k.vector("low"), k.vector("high")
    k.emit(mnemonic, low, *(source.lo for source in sources))
    k.emit(mnemonic, high, *(source.hi for source in sources))
    return [low, high]


def _narrow(k: Builder, mnemonic: str, low: Reg, high: Reg) -> Reg:
    k.emit(mnemonic, low.lo, low)
    k.emit(mnemonic, low.hi, high)
    return low


class AArch32Elementwise(ElementwiseEngine):
    lookup_block = 64

    def constant(self, k: Builder, name: str, bits: int) -> Reg:
        value = k.vector(name)
        k.vdup_32(value, k.load("bits", bits))
        return value

    def rounder(self, k: Builder) -> Callable[[Reg], None]:
        magic = self.constant(k, "magic", _MAGIC)

        def round_floats(value: Reg) -> None:
            k.vadd_f32(value, value, magic)  # NEON's only NaN is positive
            k.vqsub_s32(value, value, magic)

        return round_floats

    def widen(self, k: Builder, source: Mem) -> list[Reg]:
        halves = _long(k, "vmovl.u8", self.vectors.load(k, "codes", source))
        return [value for half in halves for value in _long(k, "vmovl.u16", half)]

    def narrow(self, k: Builder, values: Sequence[Reg]) -> Reg:
        halves = (_narrow(k, "vqmovn.s32", *values[i : i + 2]) for i in (0, 2))
        return _narrow(k, "vqmovun.s16", *halves)

    def clamp(self, k: Builder, codes: Reg, low: Reg, high: Reg) -> None:
        k.vmax_u8(codes, codes, low)
        k.vmin_u8(codes, codes, high)

    def extend_range(self, k: Builder, low: Reg, high: Reg, floats: Reg) -> None:
        k.vmax_u32(low, low, floats)
        k.vmax_s32(high, high, floats)

    def table_reader(self, k: Builder, table: Reg) -> Callable[[Mem, Mem], None]:
        step = self.constant(k, "step", 0x20202020)

        def look_up(x: Mem, y: Mem) -> None:
            k.comment("The table would fill every register, so it passes through in eighths.")
            offsets = range(0, self.lookup_block, 16)
            indices = [self.vectors.load(k, "index", x + offset) for offset in offsets]
            results = [k.vector("found") for _ in offsets]
            entries = k.load("entries", table)
            for number in range(8):
                eighth = k.consecutive("eighth", 2)
                k.vld1_8(eighth, Mem(entries, post=32))
                for found, index in zip(results, indices, strict=True):
                    if number:
                        k.vsub_i8(index, index, step)
                    k.emit("vtbx.8" if number else "vtbl.8", found.lo, eighth, index.lo)
                    k.emit("vtbx.8" if number else "vtbl.8", found.hi, eighth, index.hi)
            self.vectors.store_span(k, y, results, 0, self.lookup_block)

        return look_up

    def _centering(self, k: Builder, args: StructView) -> Callable[[Reg, Reg], Iterator[list[Reg]]]:
        """For each half of the codes, a and b less their zero points, in 16 bits."""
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

    def multiplier(self, k: Builder, args: StructView) -> Callable[[Reg, Reg], list[Reg]]:
        center = self._centering(k, args)
        return lambda a, b: [v for pair in center(a, b) for v in _long(k, "vmull.s16", *pair)]

    def adder(self, k: Builder, args: StructView) -> Adder:
        center = self._centering(k, args)
        ma, mb, shift, zero_point = (
            self.vectors.splat(k, field.note, field)
            for field in (args.a_multiplier, args.b_multiplier, args.shift, args.zero_point)
        )
        k.vneg_s32(shift, shift)

        def add_half(a: Reg, b: Reg) -> Reg:
            sums = _long(k, "vmovl.s16", a)
            for total, other in zip(sums, _long(k, "vmovl.s16", b), strict=True):
                k.vmul_i32(total, total, ma)
                k.vmla_i32(total, other, mb)
                k.vsra_s32(total, total, 31)
                k.vrshl_s32(total, total, shift)
            words = _narrow(k, "vqmovn.s32", *sums)
            k.vqadd_s16(words, words, zero_point)
            return words

        return lambda a, b: _narrow(k, "vqmovun.s16", *(add_half(*pair) for pair in center(a, b)))

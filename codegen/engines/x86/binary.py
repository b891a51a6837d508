"""Adding and multiplying codes, on SSE2, AVX2 and AVX-512."""

from __future__ import annotations

from collections.abc import Callable

from ...builder import Builder
from ...ir import Mem, Reg
from ...spec import StructView
from ..binary import Adder, BinaryEngine
from .isa import MASK
from .simd import Simd


class Sse2Binary(BinaryEngine):
    def _words(self, k: Builder, codes: Reg, zero_points: Reg) -> tuple[Reg, Reg]:
        halves = self.vectors.interleave(k, codes, self.vectors.zero(k, "zero"), 1)
        for half in halves:
            Simd(k).psubw(half, half, zero_points)
        return halves

    def _zero_points(self, k: Builder, *fields: Mem) -> Reg:
        """As 16-bit lanes, which take turns if there are two."""
        points, *others = (self.vectors.splat(k, field.note, field) for field in fields)
        for other in [*others, self.vectors.zero(k, "zero")]:
            Simd(k).punpcklbw(points, points, other)
        return points

    def multiplier(self, k: Builder, args: StructView) -> Callable[[Reg, Reg], list[Reg]]:
        za, zb = self._zero_points(k, args.a_zero_point), self._zero_points(k, args.b_zero_point)

        def multiply(a: Reg, b: Reg) -> list[Reg]:
            products: list[Reg] = []
            for left, right in zip(self._words(k, a, za), self._words(k, b, zb), strict=True):
                upper = k.vector("upper")
                Simd(k).pmulhw(upper, left, right)
                Simd(k).pmullw(left, left, right)
                products += self.vectors.interleave(k, left, upper, 2)
            return products

        return multiply

    def _shifter(self, k: Builder, shift: Mem) -> Callable[[Reg], object]:
        count = k.vector(shift.note)
        k.movd(count, shift)
        return lambda value: k.psrad(value, count)

    def adder(self, k: Builder, args: StructView) -> Adder:
        v, splat = Simd(k), self.vectors.splat
        zero_points = self._zero_points(k, args.a_zero_point, args.b_zero_point)
        ones, upper = splat(k, "ones", args.ones), splat(k, "upper", args.upper)
        shift, offset = self._shifter(k, args.shift_less_one), splat(k, "offset", args.offset)

        def half_steps(pairs: Reg) -> Reg:
            part = k.vector("part")
            v.psllw(part, pairs, 7)
            v.pmaddwd(part, part, upper)
            v.pmaddwd(pairs, pairs, ones)
            v.paddd(pairs, pairs, part)
            v.psrad(part, pairs, 31)
            v.paddd(pairs, pairs, part)
            shift(pairs)
            return pairs

        def add(a: Reg, b: Reg) -> Reg:
            k.comment("The last bit is shifted out in 16 bits, where adding the half cannot wrap.")
            halves = []
            for pairs in self.vectors.interleave(k, a, b, 1):
                low, high = map(half_steps, self._words(k, pairs, zero_points))
                self.vectors.narrow_pair(k, low, high, 4)
                v.paddsw(low, low, offset)
                v.psraw(low, low, 1)
                halves.append(low)
            return self.vectors.narrow(k, halves, 2)[0]

        return add


class Avx2Binary(Sse2Binary):
    def _shifter(self, k: Builder, shift: Mem) -> Callable[[Reg], object]:
        counts = self.vectors.splat(k, shift.note, shift)
        return lambda value: k.vpsravd(value, value, counts)

    def quick_adder(self) -> Callable[[Builder, StructView], Adder]:
        return self._split_adder

    def _split_adder(self, k: Builder, args: StructView) -> Adder:
        """Only the top half of each sum matters. The multipliers' top bytes add to it directly,
        16 lanes at a time, and their low halves by way of a 32-bit sum."""
        k.comment("Keep only the top 16 bits of each sum, and round ties up.")
        coarse, fine, bias, factor = (
            self.vectors.splat(k, field.note, field)
            for field in (args.coarse, args.fine, args.bias, args.factor)
        )
        evens, odds = (self._pair_widener(k, first) for first in (0, 2))
        take_odd_words = self._odd_word_taker(k)

        def add(a: Reg, b: Reg) -> Reg:
            halves = self.vectors.interleave(k, a, b, 1)
            for pairs in halves:
                even, odd = k.vector("even"), k.vector("odd")
                for sums, order in ((even, evens), (odd, odds)):
                    k.vpshufb(sums, pairs, order)
                    k.vpmaddwd(sums, sums, fine)
                    k.vpaddd(sums, sums, bias)
                k.vpsrld(even, even, 16)
                take_odd_words(even, odd)
                k.vpmaddubsw(pairs, pairs, coarse)
                k.vpaddsw(pairs, pairs, even)
                k.vpmulhw(pairs, pairs, factor)
            return self.vectors.narrow(k, halves, 2)[0]

        return add

    def _pair_widener(self, k: Builder, first: int) -> Reg:
        """The vpshufb order that makes two words of bytes `first` and `first + 1` of each lane."""
        order = self.vectors.zero(k, "order")
        for lane in range(4):
            bits = 0x80018000 + 0x00010001 * (4 * lane + first)
            k.vpinsrd(order.x, order.x, k.load("bits", bits).d, lane)
        self._repeat_lowest_16_bytes(k, order)
        return order

    def _repeat_lowest_16_bytes(self, k: Builder, value: Reg) -> None:
        k.vinserti128(value, value, value.x, 1)

    def _odd_word_taker(self, k: Builder) -> Callable[[Reg, Reg], object]:
        return lambda value, source: k.vpblendw(value, value, source, 0b10101010)


class Avx512Binary(Avx2Binary):
    def _repeat_lowest_16_bytes(self, k: Builder, value: Reg) -> None:
        k.vshufi32x4(value, value, value, 0)

    def _odd_word_taker(self, k: Builder) -> Callable[[Reg, Reg], object]:
        k.kmovq(MASK, k.load("odd_words", 0xAAAAAAAA))
        return lambda value, source: k.vpblendmw(value, value, source)

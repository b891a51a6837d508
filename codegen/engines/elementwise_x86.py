"""The elementwise steps on SSE2 and AVX2."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from ..isa.x86 import Simd
from ..spec import StructView
from .elementwise import FLOAT_255, Adder, ElementwiseEngine

_UNORDERED = 3  # a predicate of cmpps


def _interleave(k: Builder, kind: str, a: Reg, b: Reg) -> list[Reg]:
    """Both halves of an unpack. It uses `a` up."""
    low = k.vector("low")
    getattr(Simd(k), f"punpckl{kind}")(low, a, b)
    getattr(Simd(k), f"punpckh{kind}")(a, a, b)
    return [low, a]


class Sse2Elementwise(ElementwiseEngine):
    lookup_block = 16

    def constant(self, k: Builder, name: str, bits: int) -> Reg:
        value = k.vector(name)
        k.movd(value, k.load("bits", bits).d)
        k.pshufd(value, value, 0)
        return value

    def rounder(self, k: Builder) -> Callable[[Reg], None]:
        limit = self.constant(k, "limit", FLOAT_255)

        def round_floats(value: Reg) -> None:
            Simd(k).minps(value, value, limit)  # NaN gives the second operand
            Simd(k).cvtps2dq(value, value)

        return round_floats

    def widen(self, k: Builder, source: Mem) -> list[Reg]:
        zero = self.vectors.zero(k, "zero")
        halves = _interleave(k, "bw", self.vectors.load(k, "codes", source), zero)
        return [value for half in halves for value in _interleave(k, "wd", half, zero)]

    def narrow(self, k: Builder, values: Sequence[Reg]) -> Reg:
        v, (a, b, c, d) = Simd(k), values
        v.packssdw(a, a, b)
        v.packssdw(c, c, d)
        v.packuswb(a, a, c)
        return a

    def clamp(self, k: Builder, codes: Reg, low: Reg, high: Reg) -> None:
        Simd(k).pmaxub(codes, codes, low)
        Simd(k).pminub(codes, codes, high)

    def extend_range(self, k: Builder, low: Reg, high: Reg, floats: Reg) -> None:
        # SSE2 has no 32-bit integer maximum. minps keeps a NaN that is its second operand.
        lower = k.vector("lower")
        k.maxps(high, floats)
        Simd(k).minps(lower, floats, low)
        Simd(k).cmpps(low, floats, floats, _UNORDERED)
        k.orps(low, lower)

    def table_reader(self, k: Builder, table: Reg) -> Callable[[Mem, Mem], None]:
        def look_up(x: Mem, y: Mem) -> None:
            k.comment("SSE2 has no byte shuffle. Loads go ahead of stores, four at a time.")
            for first in range(0, self.lookup_block, 4):
                codes = [k.load("code", (x + first + i).sized(1)) for i in range(4)]
                for code in codes:
                    k.assign(code, Mem(table, index=code, size=1))
                for i, code in enumerate(codes):
                    k.store((y + first + i).sized(1), code)

        return look_up

    def _words(self, k: Builder, codes: Reg, zero_points: Reg) -> list[Reg]:
        halves = _interleave(k, "bw", codes, self.vectors.zero(k, "zero"))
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
            products = []
            for left, right in zip(self._words(k, a, za), self._words(k, b, zb), strict=True):
                upper = k.vector("upper")
                Simd(k).pmulhw(upper, left, right)
                Simd(k).pmullw(left, left, right)
                products += _interleave(k, "wd", left, upper)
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
            for pairs in _interleave(k, "bw", a, b):
                low, high = map(half_steps, self._words(k, pairs, zero_points))
                v.packssdw(low, low, high)
                v.paddsw(low, low, offset)
                v.psraw(low, low, 1)
                halves.append(low)
            v.packuswb(halves[0], halves[0], halves[1])
            return halves[0]

        return add


class Avx2Elementwise(Sse2Elementwise):
    lookup_block = 32
    _RESIDENT_ROWS = 5  # of the table: as many as there are registers to spare

    def constant(self, k: Builder, name: str, bits: int) -> Reg:
        value = k.vector(name)
        k.vmovd(value.x, k.load("bits", bits).d)
        k.vpbroadcastd(value, value.x)
        return value

    def widen(self, k: Builder, source: Mem) -> list[Reg]:
        values = [k.vector("codes") for _ in range(4)]
        for i, value in enumerate(values):
            k.vpmovzxbd(value, (source + 8 * i).sized(8))
        return values

    def restore_order(self, k: Builder, codes: Reg) -> None:
        k.vpermq(codes, codes, 0b11_01_10_00)
        k.vpshufd(codes, codes, 0b11_01_10_00)

    def extend_range(self, k: Builder, low: Reg, high: Reg, floats: Reg) -> None:
        k.vpmaxud(low, low, floats)
        k.vpmaxsd(high, high, floats)

    def table_reader(self, k: Builder, table: Reg) -> Callable[[Mem, Mem], None]:
        """vpshufb reads a row of 16 entries, and gives 0 for a negative index. Within a quarter
        of the table, each row is kept xor the one before. Then `index - 16 * row` selects every
        row up to the right one, and all the others cancel."""
        k.comment("Copy each row of 16 entries, xor the one before it in its quarter.")
        rows = k.address("rows", k.stack("rows", 17 * 32) + 31)
        k.update(rows, "&", -32)
        resident = [k.vector(f"row{number}") for number in range(self._RESIDENT_ROWS)]
        before = None
        for number in range(16):
            entries = k.vector("entries")
            row = resident[number] if number < len(resident) else k.vector("row")
            k.vbroadcasti128(entries if before else row, Mem(table, 16 * number, size=16))
            if before:
                k.vpxor(row, entries, before)
            if number >= len(resident):
                k.vmovdqu(Mem(rows, 32 * number), row)
            before = None if number % 4 == 3 else entries if before else row

        def load_row(number: int) -> Reg:
            if number < len(resident):
                return resident[number]
            return self.vectors.load(k, "row", Mem(rows, 32 * number))

        mask, sixteen = self.constant(k, "mask", 0x3F3F3F3F), self.constant(k, "step", 0x10101010)

        def quarter(number: int, indices: list[Reg]) -> Reg:
            found = k.vector("found")
            for row, index in enumerate(indices, 4 * number):
                part = k.vector("part") if row % 4 else found
                k.vpshufb(part, load_row(row), index)
                if row % 4:
                    k.vpxor(found, found, part)
            return found

        def look_up(x: Mem, y: Mem) -> None:
            codes, indices = self.vectors.load(k, "codes", x), [k.vector("index") for _ in range(4)]
            k.vpand(indices[0], codes, mask)
            for i in range(1, 4):
                k.vpsubb(indices[i], indices[i - 1], sixteen)
            k.vpaddb(codes, codes, codes)  # bit 6 chooses within a half
            halves = []
            for first in (0, 2):
                halves.append(quarter(first, indices))
                k.vpblendvb(halves[-1], halves[-1], quarter(first + 1, indices), codes)
            k.vpblendvb(halves[0], halves[0], halves[1], self.vectors.load(k, "codes", x))
            self.vectors.store(k, y, halves[0])

        return look_up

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

        def add(a: Reg, b: Reg) -> Reg:
            halves = _interleave(k, "bw", a, b)
            for pairs in halves:
                even, odd = k.vector("even"), k.vector("odd")
                for sums, order in ((even, evens), (odd, odds)):
                    k.vpshufb(sums, pairs, order)
                    k.vpmaddwd(sums, sums, fine)
                    k.vpaddd(sums, sums, bias)
                k.vpsrld(even, even, 16)
                k.vpblendw(even, even, odd, 0b10101010)
                k.vpmaddubsw(pairs, pairs, coarse)
                k.vpaddsw(pairs, pairs, even)
                k.vpmulhw(pairs, pairs, factor)
            k.vpackuswb(halves[0], halves[0], halves[1])
            return halves[0]

        return add

    def _pair_widener(self, k: Builder, first: int) -> Reg:
        """The vpshufb order that makes two words of bytes `first` and `first + 1` of each lane."""
        order = self.vectors.zero(k, "order")
        for lane in range(4):
            bits = 0x80018000 + 0x00010001 * (4 * lane + first)
            k.vpinsrd(order.x, order.x, k.load("bits", bits).d, lane)
        k.vinserti128(order, order, order.x, 1)
        return order

"""Products in fixed point, on SSE2 and AVX2."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...builder import Builder
from ...ir import Mem, Reg
from ..products import FractionMultiplier, ProductEngine, Weigher
from ..vector import LANE, pairs
from .simd import Simd
from .vector import SWAP_MIDDLE, unpack, unpack_both

_ODD_LANES = 0b11_11_01_01  # for pshufd
_LOW_HALVES = 0b10_00_10_00  # of two vectors' products, for shufps


class Sse2Products(ProductEngine):
    def _take_codes(self, k: Builder, pointer: Reg) -> Reg:
        codes = self.vectors.load(k, "codes", Mem(pointer))
        k.advance(pointer, self.vectors.width)
        return codes

    def _words_at(self, pointer: Reg, half: int) -> Mem:
        return Mem(pointer, half * self.vectors.width, aligned=True)

    def _pass_words(self, k: Builder, pointers: Sequence[Reg]) -> None:
        for pointer in pointers:
            k.advance(pointer, 2 * self.vectors.width)

    def weigh_bytes(
        self, k: Builder, left: Reg, right: Reg, weights: Reg, is_signed: bool
    ) -> list[Reg]:
        """Each code goes to the top of an int16, and a shift extends it."""
        v, sides, sums = Simd(k), [self._take_codes(k, side) for side in (left, right)], []
        for half in range(2):
            words = [unpack(k, k.vector("words"), side, side, 1, half == 1) for side in sides]
            second, first = (
                self.vectors.load(k, "weights", Mem(weights, half * LANE)),
                k.vector("w"),
            )
            v.psllw(first, second, 8)
            for value, weight in zip(words, (first, second), strict=True):
                (v.psraw if is_signed else v.psrlw)(value, value, 8)
                v.psrlw(weight, weight, 8)
                v.pmullw(value, value, weight)
            v.paddw(words[0], *words)
            sums.append(words[0])
        self._pass_words(k, [weights])
        return sums

    def weigher(self, k: Builder, weights: Sequence[Reg]) -> Weigher:
        def weigh(lines: Sequence[Reg]) -> list[Reg]:
            v, sums = Simd(k), []
            for half in range(2):
                products = [k.vector("product") for _ in lines]
                for product, weight, line in zip(products, weights, lines, strict=True):
                    v.pmullw(product, weight, self._words_at(line, half))
                v.paddw(products[0], *products)
                sums.append(products[0])
            self._pass_words(k, lines)
            return sums

        return weigh

    def widening_weigher(self, k: Builder, weights: Sequence[Reg]) -> Weigher:
        """pmaddwd takes two lines at once, interleaved."""
        v, paired = Simd(k), [unpack(k, a, a, b, 2, False) for a, b in pairs(weights)]

        def weigh(lines: Sequence[Reg]) -> list[Reg]:
            sums: list[Reg] = []
            for half in range(2):
                products = []
                for weight, two in zip(paired, pairs(lines), strict=True):
                    a, b = (self.vectors.load(k, "words", self._words_at(p, half)) for p in two)
                    products.append(self.vectors.interleave(k, a, b, 2))
                    for product in products[-1]:
                        v.pmaddwd(product, product, weight)
                for total, *others in zip(*products, strict=True):
                    for other in others:
                        self.vectors.add_ints(k, total, other)
                    sums.append(total)
            self._pass_words(k, lines)
            return sums

        return weigh

    def lower_negatives(self, k: Builder, value: Reg, element: int) -> None:
        v, sign = Simd(k), k.vector("sign")
        shift, add = (v.psraw, v.paddw) if element == 2 else (v.psrad, v.paddd)
        shift(sign, value, 8 * element - 1)
        add(value, value, sign)

    def upper_halves(self, k: Builder, low: Reg, high: Reg) -> Reg:
        for value in low, high:
            Simd(k).psrad(value, value, 16)
        return self.vectors.narrow_pair(k, low, high, 4)

    def shift_narrower(self, k: Builder, shift: int) -> Callable[[Reg, Reg], Reg]:
        v, half = Simd(k), self.vectors.constant(k, "half", 0x10001 << shift - 1)

        def narrow(low: Reg, high: Reg) -> Reg:
            for value in low, high:
                v.paddw(value, value, half)
                if shift < 8:
                    v.psllw(value, value, 8 - shift)
                v.psrlw(value, value, 8)
            return self.vectors.narrow_pair(k, low, high, 2)

        return narrow

    def fraction_multiplier(self, k: Builder) -> FractionMultiplier:
        """pmuludq is unsigned. Adding 2^31 to a signed value adds `other` to the result."""
        v, half = Simd(k), self.vectors.constant(k, "half", 1 << 30)
        sign = self.vectors.constant(k, "sign", 1 << 31)
        v.psrlq(half, half, 32)

        def multiply(value: Reg, other: Reg | Mem, is_signed: bool = False) -> None:
            if is_signed:
                v.pxor(value, value, sign)
            odd, other_odd = k.vector("odd"), k.vector("other_odd")
            v.pshufd(odd, value, _ODD_LANES)
            v.pshufd(other_odd, other, _ODD_LANES)
            for product, factor in (value, other), (odd, other_odd):
                v.pmuludq(product, product, factor)
                v.paddq(product, product, half)
            self._merge_products(k, value, odd)
            if is_signed:
                v.psubd(value, value, other)

        return multiply

    def _merge_products(self, k: Builder, even: Reg, odd: Reg) -> None:
        """Bits 31 to 62 of each."""
        for product in even, odd:
            k.psrlq(product, 31)
        k.shufps(even, odd, _LOW_HALVES)
        k.pshufd(even, even, SWAP_MIDDLE)

    def multiply_small(self, k: Builder, value: Reg, other: Reg | Mem) -> None:
        Simd(k).pmaddwd(value, value, other)

    def add_products(self, k: Builder, total: Reg, a: Reg, b: Reg) -> None:
        Simd(k).pmaddwd(a, a, b)
        self.vectors.add_ints(k, total, a)


class Avx2Products(Sse2Products):
    def weigh_bytes(
        self, k: Builder, left: Reg, right: Reg, weights: Reg, is_signed: bool
    ) -> list[Reg]:
        """vpmaddubsw takes unsigned bytes and then signed ones, and a weight can be either."""
        sums = unpack_both(k, "pairs", self._take_codes(k, left), self._take_codes(k, right), 1)
        for half, codes in enumerate(sums):
            weight = self.vectors.load(k, "weights", Mem(weights, half * LANE), LANE)
            k.vinserti128(weight, weight, Mem(weights, (2 + half) * LANE, size=LANE), 1)
            k.vpmaddubsw(codes, *((weight, codes) if is_signed else (codes, weight)))
        self._pass_words(k, [weights])
        return sums

    def _merge_products(self, k: Builder, even: Reg, odd: Reg) -> None:
        k.vpsrlq(even, even, 31)
        k.vpaddq(odd, odd, odd)
        k.vpblendd(even, even, odd, 0b10101010)

"""TFLite's rounding on x86, which has no instruction for either of its two steps.

The top half of sum * 2 * multiplier is the first step's result, but rounded down. So the packer
lifts every sum, through the bias, by a number whose own product is a whole number and a half. That
rounds the product half up, and makes the sum unsigned. One addition then takes the whole number
away again, and adds the half of the second step, which leaves only a shift.
"""

from __future__ import annotations

from ...builder import Builder
from ...ir import Mem, Reg
from ...spec import StructView
from ..mac import Sums
from ..rounding import Channels, FixedPointRounding
from ..vector import Op
from .simd import Simd
from .vector import SWAP_MIDDLE

_ODD_LANES = 0b11_11_01_01  # for pshufd
_LOW_HALVES, _HIGH_HALVES = 0b10_00_10_00, 0b11_01_11_01  # of two vectors' products, for shufps
_FLOAT_ONE, _FRACTION_BITS = 0x3F800000, 23


class Sse2FixedPoint(FixedPointRounding):
    """Its careful path is for channels that have a left shift."""

    traits = (*FixedPointRounding.traits, "unsigned_sums")
    usual = (*FixedPointRounding.usual, ("only_saturates", True))

    def scale(self, k: Builder, sums: Sums, channels: Channels, output: StructView) -> None:
        columns = [list(column) for column in zip(*sums, strict=True)]

        def shift_left() -> None:
            for index, column in enumerate(columns):
                self._multiply_low(k, column, channels.channel(k, "factor", index))

        def lower_negatives() -> None:
            for index, column in enumerate(columns):
                half = channels.channel(k, "half", index)
                for value in column:
                    self.vectors.add_ints(k, value, self._is_below(k, value, half))

        self.choose(k, output.careful, shift_left)
        for index, column in enumerate(columns):
            multipliers = channels.even_and_odd(k, "multiplier", index)
            for value in column:
                self._multiply_high(k, value, *multipliers)
            addend = channels.operand(k, "addend", index)
            for value in column:
                self.vectors.add_ints(k, value, addend)
        self.choose(k, output.negatives, lower_negatives)
        shift_right = self._shift_alike if channels.same_in_every_lane else self._shift_each
        for index, column in enumerate(columns):
            shift_right(k, column, channels.operand(k, "shift", index))

    def to_codes(self, k: Builder, scaled: list[Reg], output: StructView) -> list[Reg]:
        """TFLite's converter folds a ReLU into the range, so most layers need only saturate."""
        vectors = self.vectors

        def saturate() -> None:
            codes = vectors.narrow(k, vectors.narrow(k, scaled, 4), 2)
            vectors.update_all(k, codes, {Op.XOR: output.flip})

        def clamp() -> None:
            vectors.ints_to_codes(k, scaled, output)

        self.choose(k, output.only_saturates, saturate, clamp)
        return scaled[::4]

    def _products(self, k: Builder, value: Reg, even: Reg | Mem, odd: Reg | Mem) -> Reg:
        """In 64 bits. Those of the even lanes replace the value, and the others are returned."""
        v, products = Simd(k), k.vector("odd_products")
        v.pshufd(products, value, _ODD_LANES)
        v.pmuludq(value, value, even)
        v.pmuludq(products, products, odd)
        return products

    def _merge(self, k: Builder, even: Reg, odd: Reg, halves: int) -> None:
        Simd(k).shufps(even, even, odd, halves)
        Simd(k).pshufd(even, even, SWAP_MIDDLE)

    def _multiply_high(self, k: Builder, value: Reg, even: Reg | Mem, odd: Reg | Mem) -> None:
        self._merge(k, value, self._products(k, value, even, odd), _HIGH_HALVES)

    def _multiply_low(self, k: Builder, values: list[Reg], factors: Reg) -> None:
        odd = k.vector("odd_factors")
        k.pshufd(odd, factors, _ODD_LANES)
        for value in values:
            self._merge(k, value, self._products(k, value, factors, odd), _LOW_HALVES)

    def _is_below(self, k: Builder, value: Reg, limit: Reg) -> Reg:
        """-1 where it is, and else 0."""
        below = k.vector("below")
        Simd(k).pcmpgtd(below, limit, value)
        return below

    def _shift_alike(self, k: Builder, values: list[Reg], shift: Reg | Mem) -> None:
        count = k.vector("count")
        Simd(k).psrlq(count, shift, 32)  # a count has 64 bits
        for value in values:
            k.psrad(value, count)

    def _shift_each(self, k: Builder, values: list[Reg], shift: Reg | Mem) -> None:
        """SSE2 shifts all lanes alike. So this clears the bits that would be shifted out, and
        divides as floats. That is exact only up to 2^24, which is more than a code can show."""
        v, exponent, mask = Simd(k), k.vector("exponent"), k.vector("mask")
        v.pslld(exponent, shift, _FRACTION_BITS)
        inverse = self.vectors.constant(k, "inverse", _FLOAT_ONE)
        v.pslld(mask, inverse, 8)  # the sign bit alone
        v.por(mask, mask, inverse)
        v.paddd(mask, mask, exponent)
        v.cvtps2dq(mask, mask)
        v.psubd(inverse, inverse, exponent)
        for value in values:
            v.pand(value, value, mask)
            v.cvtdq2ps(value, value)
            v.mulps(value, value, inverse)
            v.cvtps2dq(value, value)


class _AvxFixedPoint(Sse2FixedPoint):
    def _multiply_low(self, k: Builder, values: list[Reg], factors: Reg) -> None:
        for value in values:
            k.vpmulld(value, value, factors)

    def _shift_each(self, k: Builder, values: list[Reg], shift: Reg | Mem) -> None:
        for value in values:
            k.vpsravd(value, value, shift)

    _shift_alike = _shift_each


class Avx2FixedPoint(_AvxFixedPoint):
    def _multiply_high(self, k: Builder, value: Reg, even: Reg | Mem, odd: Reg | Mem) -> None:
        """A blend can go to more ports than a shuffle."""
        products = self._products(k, value, even, odd)
        k.vpshufd(value, value, _ODD_LANES)
        k.vpblendd(value, value, products, 0b10101010)


class Avx512FixedPoint(_AvxFixedPoint):
    def _is_below(self, k: Builder, value: Reg, limit: Reg) -> Reg:
        """A comparison would give a mask register, and not a vector."""
        below = k.vector("below")
        k.vpsubd(below, value, limit)
        k.vpsrad(below, below, 31)
        return below

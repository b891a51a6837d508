"""The steps of the measured GEMM on AVX2."""

from __future__ import annotations

from collections.abc import Sequence

from ...builder import Builder
from ...ir import Mem, Reg
from ...spec import StructView
from ..mac import Sums, Tile
from ..measured import QUAD, UNIT, MeasuredEngine, Totals

_HALF = 3  # rows. Vector i has a unit of row i in its lower half, and of row i + 3 in its upper
_EVENS, _ODDS = 0b10_00_10_00, 0b11_01_11_01  # for vshufps


class Avx2Measured(MeasuredEngine):
    """The weights are vpmaddubsw's unsigned operand, and the centred codes its signed one.

    Totals, and so heads, have a dword for each row: | 0 1 2 - | 3 4 5 - |.
    """

    summary = "Adds vpmaddubsw in 16 bits, for as long as the measured codes allow."
    tile, head_size, length_at = Tile(2 * _HALF, 16), 32, QUAD * _HALF

    def load_centers(self, k: Builder, args: StructView) -> None:
        self._args, self._centers = args, []
        for row in range(_HALF):
            low, high = (
                self.vectors.splat(k, "center", args.centers + 4 * i) for i in (row, row + _HALF)
            )
            k.vpblendd(low, low, high, 0xF0)
            self._centers.append(low)
        self._flip = self.vectors.splat(k, "flip", args.flip)
        self._ones = self.vectors.constant(k, "ones", 0x01010101)

    def _signed_codes(self, k: Builder, rows: Sequence[Mem], i: int) -> Reg:
        codes = k.vector("codes")
        k.vmovdqu(codes.x, rows[i])
        k.vinserti128(codes, codes, rows[i + _HALF], 1)
        k.vpxor(codes, codes, self._flip)
        return codes

    def stage(
        self, k: Builder, rows: Sequence[Mem], staged: Mem, outliers: Mem, number: Reg
    ) -> tuple[Totals, Totals]:
        values, pairs = [], [k.vector("pairs") for _ in range(_HALF)]
        for i, (center, magnitudes) in enumerate(zip(self._centers, pairs, strict=True)):
            values.append(codes := self._signed_codes(k, rows, i))
            k.vpsubsb(codes, codes, center)  # what saturates is an outlier
            k.vpabsb(magnitudes, codes)
            k.vpmaddubsw(magnitudes, magnitudes, self._ones)
        largest = k.vector("largest")
        k.vpmaxsw(largest, pairs[0], pairs[1])
        k.vpmaxsw(largest, largest, pairs[2])
        with k.when("outliers", self.any_above(k, largest, self._args.pair_limit), "!=", 0):
            record = k.load("record", outliers)
            k.store(Mem(record, size=4), number)
            for i, both in enumerate(zip(values, pairs, strict=True)):
                self._take_outliers(k, Mem(record, QUAD + i, size=1), *both)
                self.vectors.store(k, Mem(record, 8 + 32 * i), self._signed_codes(k, rows, i))
            k.advance(record, 8 + self.unit_size)
            k.store(outliers, record)
        for i, codes in enumerate(values):
            self.vectors.store(k, staged + 32 * i, codes)
            k.vpmaddubsw(codes, self._ones, codes)
        first, second = zip(self._halves(k, pairs), self._halves(k, values), strict=True)
        return Totals(*first), Totals(*second)

    def _take_outliers(self, k: Builder, kept: Mem, codes: Reg, pairs: Reg) -> None:
        """Zeroes each quad that has a pair past the limit, and stores a bit for each other one."""
        keep, bits = self.vectors.splat(k, "keep", self._args.pair_limit), k.general("bits")
        k.vpsubusw(keep, pairs, keep)
        k.vpcmpeqd(keep, keep, self.vectors.zero(k, "zero"))
        k.vmovmskps(bits.d, keep)
        k.store(kept, bits)
        for vector in codes, pairs:
            k.vpand(vector, vector, keep)

    def _halves(self, k: Builder, steps: Sequence[Reg]) -> tuple[Reg, Reg]:
        """From a dword for each step of each row, the sums of steps 0 and 1, and of 2 and 3."""

        def neighbours(a: Reg, b: Reg) -> tuple[Reg, Reg]:
            evens, odds = k.vector("evens"), k.vector("odds")
            k.vshufps(evens, a, b, _EVENS)
            k.vshufps(odds, a, b, _ODDS)
            return evens, odds

        sums = []
        for pair in (steps[0], steps[1]), (steps[2], steps[2]):
            evens, odds = neighbours(*pair)
            k.vpaddw(evens, evens, odds)
            sums.append(evens)
        return neighbours(*sums)

    def any_above(self, k: Builder, magnitudes: Reg, limit: Mem) -> Reg:
        above, bits = self.vectors.splat(k, "above", limit), k.general("above")
        k.vpcmpgtw(above, magnitudes, above)
        k.vpmovmskb(bits.d, above)
        return bits

    def write_head(self, k: Builder, head: Mem, values: Reg, factor: Mem, row_sums: Reg) -> None:
        offsets, lanes = self.vectors.splat(k, "offsets", factor), k.vector("lanes")
        k.vpmullw(offsets, offsets, values)
        self.vectors.store(k, head, offsets)
        k.vpsrlw(lanes, self._ones, 8)
        k.vpmaddwd(lanes, lanes, values)
        k.vpaddd(row_sums, row_sums, lanes)

    def open_chain(self, k: Builder, chain: Sums, head: Mem) -> None:
        for row, sums in enumerate(chain):
            for words in sums:
                k.vpbroadcastd(
                    words, (head + UNIT * (row // _HALF) + QUAD * (row % _HALF)).sized(4)
                )

    def prefetch(self, k: Builder, line: Mem) -> None:
        k.prefetcht0(line)

    def multiply(self, k: Builder, chain: Sums, unit: Reg, weights: Reg, steps: range) -> None:
        for step in steps:
            line = [self.vectors.load(k, "weights", Mem(weights, 64 * step + at)) for at in (0, 32)]
            for row, sums in enumerate(chain):
                at = 32 * (row % _HALF) + UNIT * (row // _HALF) + QUAD * step
                codes = self.vectors.splat(k, "codes", Mem(unit, at))
                # With both products first, Zen 3 sends fewer of the adds to a multiplier's port.
                products = k.vector("product"), codes
                for product, vector in zip(products, line, strict=True):
                    k.vpmaddubsw(product, vector, codes)
                for total, product in zip(sums, products, strict=True):
                    k.vpaddw(total, total, product)

    def close_chain(
        self, k: Builder, chain: Sums, sums: Sequence[Sequence[Mem]], ones: Mem
    ) -> None:
        both_lanes = self.vectors.splat(k, "ones", ones)
        for vectors, places in zip(chain, sums, strict=True):
            for words, place in zip(vectors, places, strict=True):
                k.vpmaddwd(words, words, both_lanes)
                k.vpaddd(words, words, place)

    def repair(self, k: Builder, sums: Mem, weights: Mem, codes: Mem, shift: Reg) -> None:
        pairs = [self.vectors.splat(k, "codes", codes + at) for at in (0, 4)]
        for at in 0, 32:
            even, odd = self.vectors.load(k, "weights", weights + at), k.vector("odd")
            k.vpsrlw(odd, even, 8)
            k.vpsllw(even, even, 8)
            k.vpsrlw(even, even, 8)
            for words, pair in zip((even, odd), pairs, strict=True):
                k.vpsubw(words, words, shift)
                k.vpmaddwd(words, words, pair)
            k.vpaddd(even, even, odd)
            k.vpaddd(even, even, sums + at)
            self.vectors.store(k, sums + at, even)

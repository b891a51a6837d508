"""Multiply-accumulate on ARMv7 NEON."""

from __future__ import annotations

from collections.abc import Iterator

from ...builder import Builder
from ...ir import Mem, Reg
from ..arm.mac import CACHE_LINE, PREFETCHED, NeonPairs, NeonRepeatedPairs
from ..mac import MacEngine, Sums

_INDEXED = 4  # only the first four q registers can give a 16-bit lane


def _stream_weights(k: Builder, w: Reg, count: int, size: int) -> Iterator[Reg]:
    """The next `count` vectors at `w`, or their lower halves if `size` is 8."""
    for index in range(count):
        if index * size % CACHE_LINE == 0 and count * size >= CACHE_LINE:
            k.pld(Mem(w, PREFETCHED))
        weights = k.vector("weights")
        k.vld1_8([weights if size == 16 else weights.lo], Mem(w, post=size))
        yield weights


class AArch32Widening(MacEngine):
    summary = "Widens both operands to 16 bits for vmlal by lane."
    kr, step, nr_multiple = 1, 8, 8

    def accumulate(self, k: Builder, acc: Sums, a: list[Reg], w: Reg, depth: int) -> None:
        sharing, columns = 1 if len(a) <= _INDEXED else 2, len(acc[0]) // 2
        run = min(depth, self.step // sharing)
        for _ in range(depth // run):
            groups = (a[i : i + sharing] for i in range(0, len(a), sharing))
            rows = [lanes for group in groups for lanes in self._load_codes(k, group, run)]
            for index, weights in enumerate(_stream_weights(k, w, run * columns, 8)):
                lane, column = divmod(index, columns)
                k.vmovl_s8(weights, weights.lo)
                if run > 1 and column == 0:
                    k.comment(f"Code {lane} of each row, times its weights.")
                for codes, sums in zip(rows, acc, strict=True):
                    k.vmlal_s16(sums[2 * column], weights.lo, codes[lane])
                    k.vmlal_s16(sums[2 * column + 1], weights.hi, codes[lane])

    def _load_codes(self, k: Builder, rows: list[Reg], size: int) -> list[list[Reg]]:
        """Each row's lanes, in one q register. Two rows that share it have a half each."""
        narrow, codes = k.vector("bytes", "d"), k.vector("codes")
        if size == 8:
            k.vld1_8([narrow], Mem(rows[0], post=size))
        else:
            for lane, row in zip((narrow.all, narrow[4 // size]), rows, strict=False):
                k.emit(f"vld1.{8 * size}", [lane], Mem(row, post=size))
        k.vmovl_u8(codes, narrow)
        lanes = [half[lane] for half in (codes.lo, codes.hi) for lane in range(4)]
        return [lanes[4 * i :] for i in range(len(rows))]


class _PairSteps:
    def _weights(self, k: Builder, w: Reg, count: int) -> Iterator[Reg]:
        return _stream_weights(k, w, count, 16)

    def _multiply(self, k: Builder, total: Reg, codes: tuple[Reg, Reg], weights: Reg) -> None:
        product = k.vector("pairs")
        k.vmull_s8(product, codes[0], weights.lo)
        k.vmlal_s8(product, codes[1], weights.hi)
        k.vpadal_s16(total, product)


class AArch32Pairs(_PairSteps, NeonPairs):
    summary = "Sums two products in 16 bits with vmull and vmlal, and widens them with vpadal."

    def _codes(self, k: Builder, name: str, row: Reg) -> tuple[Reg, Reg]:
        codes = self.vectors.load(k, name, Mem(row, post=16))
        return codes.lo, codes.hi

    def _add_across(self, k: Builder, totals: list[Reg]) -> Reg:
        for total in totals:
            k.vadd_i32(total.lo, total.lo, total.hi)
        a, b, c, d = totals
        k.vpadd_i32(a.lo, a.lo, b.lo)
        k.vpadd_i32(a.hi, c.lo, d.lo)
        return a


class AArch32RepeatedPairs(_PairSteps, NeonRepeatedPairs):
    summary = "Repeats two codes across a vector, for vmull and vmlal, and widens with vpadal."

    def _codes(self, k: Builder, name: str, row: Reg) -> tuple[Reg, Reg]:
        codes = k.vector(name)
        k.vld2_16([codes.all], Mem(row, post=4))
        return codes.lo, codes.hi

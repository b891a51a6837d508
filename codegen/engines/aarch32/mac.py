"""Multiply-accumulate on ARMv7 NEON."""

from __future__ import annotations

from ...builder import Builder
from ...ir import Mem, Reg
from ..arm.mac import NeonPairs
from ..mac import MacEngine, Sums


class AArch32Widening(MacEngine):
    summary = "Widens both operands to 16 bits for vmlal by lane."
    kr, step, nr_multiple = 1, 4, 8

    def accumulate(self, k: Builder, acc: Sums, a: list[Reg], w: Reg, depth: int) -> None:
        run = min(depth, self.step)
        for _ in range(depth // run):
            # Only d0-d7 can be indexed, so two rows share a q register.
            rows = [half for i in range(0, len(a), 2) for half in self._rows(k, a[i : i + 2], run)]
            for lane in range(run):
                for column in range(0, len(acc[0]), 2):
                    weights = k.vector("weights")
                    k.vld1_8([weights.lo], Mem(w, post=8))
                    k.vmovl_s8(weights, weights.lo)
                    for codes, sums in zip(rows, acc, strict=False):
                        k.vmlal_s16(sums[column], weights.lo, codes[lane])
                        k.vmlal_s16(sums[column + 1], weights.hi, codes[lane])

    def _rows(self, k: Builder, rows: list[Reg], size: int) -> tuple[Reg, Reg]:
        codes = k.vector("codes")
        for lane, row in zip((codes.lo.all, codes.lo[4 // size]), rows, strict=False):
            k.emit(f"vld1.{8 * size}", [lane], Mem(row, post=size))
        k.vmovl_u8(codes, codes.lo)
        return codes.lo, codes.hi


class AArch32Pairs(NeonPairs):
    summary = "Sums two products in 16 bits with vmull and vmlal, and widens them with vpadal."

    def _load(self, k: Builder, name: str, pointer: Reg) -> Reg:
        return self.vectors.load(k, name, Mem(pointer, post=16))

    def _multiply(self, k: Builder, terms: list[tuple[Reg, Reg, Reg, Reg]]) -> None:
        for _, product, codes, weights in terms:
            k.vmull_s8(product, codes.lo, weights.lo)
        for _, product, codes, weights in terms:
            k.vmlal_s8(product, codes.hi, weights.hi)
        for total, product, _, _ in terms:
            k.vpadal_s16(total, product)

    def _add_across(self, k: Builder, totals: list[Reg]) -> Reg:
        for total in totals:
            k.vadd_i32(total.lo, total.lo, total.hi)
        a, b, c, d = totals
        k.vpadd_i32(a.lo, a.lo, b.lo)
        k.vpadd_i32(a.hi, c.lo, d.lo)
        return a

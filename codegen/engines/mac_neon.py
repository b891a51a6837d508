"""Multiply-accumulate on plain NEON."""

from __future__ import annotations

from ..builder import Builder
from ..ir import Mem, Reg
from .mac import MacEngine, Sums


class AArch64Widening(MacEngine):
    summary = "Widens both operands to 16 bits for smlal by lane."
    kr, step, nr_multiple = 1, 8, 8

    def accumulate(self, k: Builder, acc: Sums, a: list[Reg], w: Reg, depth: int) -> None:
        run = min(depth, self.step)
        for _ in range(depth // run):
            rows = [k.vector(f"codes{i}") for i in range(len(a))]
            for codes, row in zip(rows, a, strict=True):
                k.ldr(codes.d if run == 8 else codes.b, Mem(row, post=run))
                k.uxtl(codes.h8, codes.b8)
            for lane in range(run):
                for column in range(0, len(acc[0]), 2):
                    weights = k.vector("weights")
                    k.ldr(weights.d, Mem(w, post=8))
                    k.sxtl(weights.h8, weights.b8)
                    for codes, sums in zip(rows, acc, strict=True):
                        k.smlal(sums[column].s4, weights.h4, codes.h[lane])
                        k.smlal2(sums[column + 1].s4, weights.h8, codes.h[lane])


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

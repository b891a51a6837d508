"""Multiply-accumulate on plain AArch64 NEON."""

from __future__ import annotations

from collections.abc import Iterator

from ...builder import Builder
from ...ir import Mem, Reg
from ..arm.mac import NeonPairs
from ..mac import MacEngine, Sums


def stream_weights(k: Builder, w: Reg, count: int) -> Iterator[Reg]:
    """The next `count` vectors at `w`, each pair loaded just before it is used."""
    for start in range(0, count, 2):
        loaded = [k.vector("weights") for _ in range(min(2, count - start))]
        load = k.ldp if len(loaded) == 2 else k.ldr
        load(*(vector.q for vector in loaded), Mem(w, post=16 * len(loaded)))
        yield from loaded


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


class AArch64Pairs(NeonPairs):
    summary = "Sums two products in 16 bits with smull and smlal2, and widens them with sadalp."

    def _load(self, k: Builder, name: str, pointer: Reg) -> Reg:
        value = k.vector(name)
        k.ldr(value.q, Mem(pointer, post=16))
        return value

    def _weights(self, k: Builder, w: Reg, count: int) -> Iterator[Reg]:
        return stream_weights(k, w, count)

    def _multiply(self, k: Builder, terms: list[tuple[Reg, Reg, Reg, Reg]]) -> None:
        for _, product, codes, weights in terms:
            k.smull(product.h8, codes.b8, weights.b8)
        for _, product, codes, weights in terms:
            k.smlal2(product.h8, codes, weights)
        for total, product, _, _ in terms:
            k.sadalp(total.s4, product.h8)

    def _add_across(self, k: Builder, totals: list[Reg]) -> Reg:
        a, b, c, d = (total.s4 for total in totals)
        for left, right in ((a, b), (c, d), (a, c)):
            k.addp(left, left, right)
        return totals[0]

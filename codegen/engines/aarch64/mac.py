"""Multiply-accumulate on plain AArch64 NEON."""

from __future__ import annotations

from collections.abc import Iterator

from ...builder import Builder
from ...ir import Mem, Reg
from ..arm.mac import CACHE_LINE, PREFETCHED, NeonPairs, NeonRepeatedPairs
from ..mac import MacEngine, Sums


def stream_weights(
    k: Builder, w: Reg, count: int, size: int = 16, in_pairs: bool = False, prefetch: bool = True
) -> Iterator[Reg]:
    """The next `count` vectors of `size` bytes at `w`, which moves on once they are all taken.

    Loading them in pairs saves instructions, but takes four registers to stay a load ahead.
    """
    together = 2 if in_pairs else 1
    for start in range(0, count, together):
        loaded = [k.vector("weights") for _ in range(min(together, count - start))]
        views = [vector.q if size == 16 else vector.d for vector in loaded]
        if (offset := start * size) > 63 * size:  # as far as ldp reaches
            for i, view in enumerate(views):
                k.ldr(view, Mem(w, offset + i * size))
        else:
            (k.ldp if len(loaded) == 2 else k.ldr)(*views, Mem(w, offset))
        if prefetch and offset % CACHE_LINE == 0 and count * size >= CACHE_LINE:
            k.prfm("pldl1keep", Mem(w, offset + PREFETCHED))
        yield from loaded
    k.advance(w, count * size)


def stream_for_dot_products(
    k: Builder, w: Reg, count: int, acc: Sums, codes: int, rows: int
) -> Iterator[Reg]:
    """With one row these multiply faster than they can load, so a prefetch would hold them up."""
    has_room = sum(map(len, acc)) + codes + 4 <= 32
    return stream_weights(k, w, count, in_pairs=has_room, prefetch=rows > 1)


class AArch64Widening(MacEngine):
    summary = "Widens both operands to 16 bits for smlal by lane."
    kr, step, nr_multiple = 1, 8, 8

    def accumulate(self, k: Builder, acc: Sums, a: list[Reg], w: Reg, depth: int) -> None:
        run, columns = min(depth, self.step), len(acc[0]) // 2
        for _ in range(depth // run):
            rows = [k.vector(f"codes{i}") for i in range(len(a))]
            for codes, row in zip(rows, a, strict=True):
                narrow = k.vector("bytes")
                k.ldr(narrow.d if run == 8 else narrow.b, Mem(row, post=run))
                k.uxtl(codes.h8, narrow.b8)
            for index, weights in enumerate(stream_weights(k, w, run * columns, 8)):
                lane, column = divmod(index, columns)
                k.sxtl(weights.h8, weights.b8)
                if run > 1 and column == 0:
                    k.comment(f"Code {lane} of each row, times its weights.")
                for codes, sums in zip(rows, acc, strict=True):
                    k.smlal(sums[2 * column].s4, weights.h4, codes.h[lane])
                    k.smlal2(sums[2 * column + 1].s4, weights.h8, codes.h[lane])


class _PairSteps:
    def _weights(self, k: Builder, w: Reg, count: int) -> Iterator[Reg]:
        return stream_weights(k, w, count)

    def _multiply(self, k: Builder, total: Reg, codes: tuple[Reg, Reg], weights: Reg) -> None:
        product = k.vector("pairs")
        k.smull(product.h8, codes[0].b8, weights.b8)
        k.smlal2(product.h8, codes[1], weights)
        k.sadalp(total.s4, product.h8)


class AArch64Pairs(_PairSteps, NeonPairs):
    summary = "Sums two products in 16 bits with smull and smlal2, and widens them with sadalp."

    def _codes(self, k: Builder, name: str, row: Reg) -> tuple[Reg, Reg]:
        codes = k.vector(name)
        k.ldr(codes.q, Mem(row, post=16))
        return codes, codes

    def _add_across(self, k: Builder, totals: list[Reg]) -> Reg:
        a, b, c, d = (total.s4 for total in totals)
        for left, right in ((a, b), (c, d), (a, c)):
            k.addp(left, left, right)
        return totals[0]


class AArch64RepeatedPairs(_PairSteps, NeonRepeatedPairs):
    summary = "Repeats two codes across a vector, for smull and smlal2, and widens with sadalp."

    def _codes(self, k: Builder, name: str, row: Reg) -> tuple[Reg, Reg]:
        first, second = k.consecutive(name, 2)
        k.ld2r([first.h8, second.h8], Mem(row, post=4))
        return first, second

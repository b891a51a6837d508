"""AArch64's dot product extension, whose sdot sums four products in each 32-bit lane."""

from __future__ import annotations

from collections.abc import Sequence

from ...builder import Builder
from ...ir import Mem, Reg
from ..mac import MacEngine, Sums
from .depthwise import AArch64Depthwise
from .isa import AARCH64
from .mac import stream_for_dot_products

AARCH64.define("dot", "xre", "sdot udot")


class AArch64Dot(MacEngine):
    summary = "Takes four products a lane with sdot."
    kr, step, nr_multiple = 4, 16, 4
    traits = ("signed_input",)

    def accumulate(self, k: Builder, acc: Sums, a: list[Reg], w: Reg, depth: int) -> None:
        run, columns = min(depth, self.step), len(acc[0])
        for _ in range(depth // run):
            rows = [k.vector(f"codes{i}") for i in range(len(a))]
            for codes, row in zip(rows, a, strict=True):
                k.ldr(codes.q if run == 16 else codes.s, Mem(row, post=run))
            stream = stream_for_dot_products(k, w, run // 4 * columns, acc, len(rows), len(a))
            for index, weights in enumerate(stream):
                lane, column = divmod(index, columns)
                if run > 4 and column == 0:
                    k.comment(f"Codes {4 * lane} to {4 * lane + 3} of each row.")
                for codes, sums in zip(rows, acc, strict=True):
                    k.sdot(sums[column].s4, weights, codes.b4[lane])


class AArch64DotDepthwise(AArch64Depthwise):
    summary = "Multiplies four rows at once with sdot."
    kr, value_size = 4, 1
    traits = ("signed_input", "byte_cells")

    def store_cell(self, k: Builder, destination: Mem, rows: Sequence[Reg]) -> None:
        for i, zip_rows in enumerate((k.zip1, k.zip2)):
            upper, lower, first, second = map(k.vector, ("upper", "lower", "first", "second"))
            zip_rows(upper, rows[0], rows[1])
            zip_rows(lower, rows[2], rows[3])
            k.zip1(first.h8, upper.h8, lower.h8)
            k.zip2(second.h8, upper.h8, lower.h8)
            k.stp(first.q, second.q, destination + 32 * i)

    def _add_products(
        self, k: Builder, sums: list[Reg], codes: list[Reg], weights: list[Reg]
    ) -> None:
        for total, x, w in zip(sums, codes, weights, strict=True):
            k.sdot(total.s4, x, w)

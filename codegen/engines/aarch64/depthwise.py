"""Depthwise convolution on plain AArch64 NEON."""

from __future__ import annotations

from collections.abc import Sequence

from ...builder import Builder
from ...ir import Mem, Reg
from ..arm.depthwise import NeonNarrowDepthwise
from ..depthwise import DepthwiseEngine, Step
from ..mac import Sums
from ..vector import VectorEngine
from .vector import AArch64AddingVectors


class AArch64Depthwise(DepthwiseEngine):
    summary = "Multiplies 16-bit codes with smlal."
    mr, kr = 4, 1

    def __init__(self, vectors: VectorEngine) -> None:
        super().__init__(AArch64AddingVectors())

    def load_codes(self, k: Builder, row: Reg, step: Reg, flip: Reg | None) -> Reg:
        codes = k.vector("codes")
        k.ld1([codes], Mem(row, post=step))
        if flip is not None:
            self.vectors.xor(k, codes, flip)
        return codes

    def store_cell(self, k: Builder, destination: Mem, rows: Sequence[Reg]) -> None:
        low, high = self.vectors.widen(k, rows, 1, 2)
        k.stp(low.q, high.q, destination)

    def _load_cell(self, k: Builder, name: str, source: Mem) -> list[Reg]:
        parts = [k.vector(name) for _ in range(self.cell_size // 16)]
        for i in range(0, len(parts), 2):
            k.ldp(parts[i].q, parts[i + 1].q, source + 16 * i)
        return parts

    def accumulate(self, k: Builder, sums: Sums, steps: list[Step]) -> None:
        ((cells, w),) = steps
        weights = self._load_cell(k, "weights", w)
        for i, pixel in enumerate(sums):
            codes = self._load_cell(k, "codes", Mem(cells, i * self.cell_size))
            self._add_products(k, pixel, codes, weights)

    def _add_products(
        self, k: Builder, sums: list[Reg], codes: list[Reg], weights: list[Reg]
    ) -> None:
        for i, (x, w) in enumerate(zip(codes, weights, strict=True)):
            k.smlal(sums[2 * i].s4, x.h4, w.h4)
            k.smlal2(sums[2 * i + 1].s4, x.h8, w.h8)


class AArch64NarrowDepthwise(NeonNarrowDepthwise, AArch64Depthwise):
    summary = "Multiplies bytes with smull and smlal, and adds two rows with sadalp."

    def store_cell(self, k: Builder, destination: Mem, rows: Sequence[Reg]) -> None:
        low, high = self.vectors.interleave(k, rows[0], rows[1], 1)
        k.stp(low.q, high.q, destination)

    def accumulate(self, k: Builder, sums: Sums, steps: list[Step]) -> None:
        weights = [self._load_cell(k, "weights", step.weights) for step in steps]
        multiplies = (k.smull, k.smull2), (k.smlal, k.smlal2)
        for i, pixel in enumerate(sums):
            products = [k.vector("products").h8 for _ in pixel]
            for (lower, upper), step, w in zip(multiplies, steps, weights, strict=False):
                codes = self._load_cell(k, "codes", Mem(step.cells, i * self.cell_size))
                for half in range(2):
                    lower(products[2 * half], codes[half].b8, w[half].b8)
                    upper(products[2 * half + 1], codes[half], w[half])
            for total, product in zip(pixel, products, strict=True):
                k.sadalp(total.s4, product)

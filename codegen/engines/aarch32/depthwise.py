"""Depthwise convolution on ARMv7 NEON."""

from __future__ import annotations

from collections.abc import Sequence

from ...builder import Builder
from ...ir import Mem, Reg
from ...spec import ChannelBlock
from ..arm.depthwise import NeonNarrowDepthwise
from ..arm.isa import bare
from ..depthwise import DepthwiseEngine, Step
from ..mac import Sums


class AArch32Depthwise(DepthwiseEngine):
    summary = "Multiplies 16-bit codes with vmlal."
    mr, kr = 2, 1

    def load_codes(self, k: Builder, row: Reg, step: Reg, flip: Reg | None) -> Reg:
        codes = self.vectors.load(k, "codes", Mem(row, post=step))
        if flip is not None:
            self.vectors.xor(k, codes, flip)
        return codes

    def store_cell(self, k: Builder, destination: Mem, rows: Sequence[Reg]) -> None:
        words = k.consecutive("words", 2)
        k.vmovl_u8(words[0], rows[0].lo)
        k.vmovl_u8(words[1], rows[0].hi)
        k.vst1_16(words, bare(k, destination))

    def start(self, k: Builder, channels: ChannelBlock, pixels: int, steps: list[Step]) -> Sums:
        """NEON's loads take no offset, so one pointer walks the weights, which lie in order."""
        self._weights = k.load("weights", bare(k, steps[0].weights).base)
        return super().start(k, channels, pixels, steps)

    def _next_weights(self, k: Builder) -> list[Reg]:
        halves = k.consecutive("weights", 2)
        k.vld1_8(halves, Mem(self._weights, post=self.cell_size))
        return halves

    def accumulate(self, k: Builder, sums: Sums, steps: list[Step]) -> None:
        ((cells, _),) = steps
        weights = self._next_weights(k)
        for pixel in sums:
            for i, half in enumerate(weights):
                codes = self.vectors.load(k, "codes", Mem(cells, post=16))
                k.vmlal_s16(pixel[2 * i], codes.lo, half.lo)
                k.vmlal_s16(pixel[2 * i + 1], codes.hi, half.hi)


class AArch32NarrowDepthwise(NeonNarrowDepthwise, AArch32Depthwise):
    summary = "Multiplies bytes with vmull and vmlal, and adds two rows with vpadal."

    def store_cell(self, k: Builder, destination: Mem, rows: Sequence[Reg]) -> None:
        cell = self.vectors.interleave(k, rows[0], rows[1], 1)
        self.vectors.store_span(k, destination, cell, 0, self.cell_size)

    def accumulate(self, k: Builder, sums: Sums, steps: list[Step]) -> None:
        weights = [self._next_weights(k) for _ in steps]
        for pixel in sums:
            for half in range(2):
                low, high = k.vector("products"), k.vector("products")
                for multiply, step, w in zip(
                    (k.vmull_s8, k.vmlal_s8), steps, weights, strict=False
                ):
                    codes = self.vectors.load(k, "codes", Mem(step.cells, post=16))
                    multiply(low, codes.lo, w[half].lo)
                    multiply(high, codes.hi, w[half].hi)
                k.vpadal_s16(pixel[2 * half], low)
                k.vpadal_s16(pixel[2 * half + 1], high)

"""The products of Winograd's algorithm, on ARMv7 NEON."""

from __future__ import annotations

from collections.abc import Iterator

from ...builder import Builder
from ...ir import Mem, Reg
from ..arm.mac import PREFETCHED
from ..arm.panel import NeonWords


class AArch32Words(NeonWords):
    summary = "Multiplies 16-bit operands with vmlal by lane."

    def _factors(self, k: Builder, stream: Reg) -> list[Reg]:
        tiles = [self.vectors.load(k, "tiles", Mem(stream, post=16)) for _ in range(2)]
        return [half[lane] for pair in tiles for half in (pair.lo, pair.hi) for lane in range(4)]

    def _vectors(self, k: Builder, panel: Reg) -> Iterator[Reg]:
        k.pld(Mem(panel, PREFETCHED))
        at = k.load("at", panel)
        return (self.vectors.load(k, "weights", Mem(at, post=16)) for _ in range(4))

    def _add_products(self, k: Builder, sums: list[Reg], words: Reg, factor: Reg) -> None:
        k.vmlal_s16(sums[0], words.lo, factor)
        k.vmlal_s16(sums[1], words.hi, factor)

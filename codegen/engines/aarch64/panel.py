"""The products of Winograd's algorithm, on AArch64."""

from __future__ import annotations

from collections.abc import Iterator

from ...builder import Builder
from ...ir import Mem, Reg
from ..arm.mac import PREFETCHED
from ..arm.panel import NeonWords


class AArch64Words(NeonWords):
    summary = "Multiplies 16-bit operands with smlal by lane."

    def _factors(self, k: Builder, stream: Reg) -> list[Reg]:
        tiles = [k.vector("tiles") for _ in range(2)]
        for i, pair in enumerate(tiles):
            k.ldr(pair.q, Mem(stream, 16 * i))
        k.advance(stream, 32)
        return [pair.h[lane] for pair in tiles for lane in range(8)]

    def _vectors(self, k: Builder, panel: Reg) -> Iterator[Reg]:
        k.prfm("pldl1keep", Mem(panel, PREFETCHED))
        return (self.vectors.load(k, "weights", Mem(panel, 16 * i)) for i in range(4))

    def _add_products(self, k: Builder, sums: list[Reg], words: Reg, factor: Reg) -> None:
        k.smlal(sums[0].s4, words.h4, factor)
        k.smlal2(sums[1].s4, words.h8, factor)

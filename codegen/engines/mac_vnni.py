"""Multiply-accumulate with x86's vpdpbusd, which sums in 32 bits and never saturates."""

from __future__ import annotations

from ..builder import Builder
from ..ir import Mem, Reg
from ..spec import ChannelBlock
from .mac import MacEngine, Sums, Tile
from .mac_x86 import advance_all
from .vector import VectorEngine
from .vector_x86 import Avx2Vectors

_CHAINS = 8  # independent sums that hide vpdpbusd's latency: four cycles, on two ports
_MOST_COPIES = 4


class Vnni(MacEngine):
    """A small tile keeps several copies of its sums, which take the steps in turn."""

    summary = "Takes four products a lane with vpdpbusd."
    kr, step, nr_multiple = 4, 4, 8

    def start(self, k: Builder, tile: Tile, channels: ChannelBlock) -> Sums:
        acc = super().start(k, tile, channels)
        copies = min(_MOST_COPIES, -(-_CHAINS // (tile.mr * len(acc[0]))))
        for _ in range(tile.mr * (copies - 1)):
            acc.append([self.vectors.zero(k, "partial") for _ in acc[0]])
        return acc

    def accumulate(self, k: Builder, acc: Sums, a: list[Reg], w: Reg, depth: int) -> None:
        vectors, nr = self.vectors, self.vectors.lanes * len(acc[0])
        for step, start in enumerate(range(0, depth, 4)):
            columns = range(0, nr, vectors.lanes)
            loads = (vectors.load(k, "weights", Mem(w, start * nr + 4 * n)) for n in columns)
            weights = list(loads) if len(a) > 1 else loads  # one row need not keep them
            for row, sums in zip(a, acc[step * len(a) % len(acc) :], strict=False):
                codes = vectors.splat(k, "codes", Mem(row, start))
                for total, column in zip(sums, weights, strict=True):
                    k.vpdpbusd(total, codes, column)
        advance_all(k, a, w, depth, nr)

    def finish(self, k: Builder, acc: Sums, tile: Tile, channels: ChannelBlock) -> Sums:
        for row in range(tile.mr, len(acc)):
            for total, partial in zip(acc[row % tile.mr], acc[row], strict=True):
                self.vectors.add_ints(k, total, partial)
        return acc[: tile.mr]


class Vnni512(Vnni):
    nr_multiple = 16


class Vnni512Narrow(Vnni):
    """AVX-512's 32 registers at half their width, for tiles that whole vectors do not fill."""

    def __init__(self, vectors: VectorEngine) -> None:
        super().__init__(Avx2Vectors())

    def prepare(self, k: Builder) -> None:
        k.vector_form = "y"

"""VNNI, whose vpdpbusd and vpdpwssd multiply and add in 32 bits, and never saturate."""

from __future__ import annotations

from ...builder import Builder
from ...ir import Mem, Reg
from ...spec import ChannelBlock
from ..depthwise import DepthwiseEngine, Step
from ..mac import MacEngine, Sums, Tile, flat
from ..vector import VectorEngine
from .depthwise import Avx2Depthwise
from .isa import X86_64
from .mac import advance_all
from .panel import Words

X86_64.define("avxvnni", "xrr", "vpdpbusd vpdpwssd")  # AVX-512 has them too: see X86.supports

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


class VnniDepthwise(Avx2Depthwise):
    summary = "Multiplies and adds two rows at once with vpdpwssd."

    def start(self, k: Builder, channels: ChannelBlock, pixels: int, steps: list[Step]) -> Sums:
        return DepthwiseEngine.start(self, k, channels, pixels, steps)

    def multiply_add(self, k: Builder, total: Reg, start: Reg | Mem, a: Reg, b: Mem) -> None:
        if not total.same(start):
            k.vmovdqa(total, start).is_copy = isinstance(start, Reg)
        k.vpdpwssd(total, a, b)


class VnniWords(Words):
    """For Winograd's algorithm, whose operands need 16 bits. A step is half a vector of them."""

    summary = "Multiplies and adds 16-bit operands with vpdpwssd."

    def __init__(self, vectors: VectorEngine, halves: int = 2) -> None:
        super().__init__(vectors, halves)
        self.step = vectors.lanes // 2

    def start(self, k: Builder, sums: Reg, keep: Mem) -> None:
        """Given 32 registers, odd lines get sums of their own, which hides vpdpwssd's latency."""
        self._acc = self._zeros(k, "acc")  # a panel is never sliced, so there is nothing to keep
        self._odd = self._zeros(k, "odd") if "avx512vnni" in k.features else self._acc

    def _add_products(self, k: Builder, line: int, c: int, pixels: list[Reg], weights: Reg) -> None:
        for value, codes in zip((self._odd if line % 2 else self._acc)[c], pixels, strict=True):
            k.vpdpwssd(value, codes, weights)

    def finish(self, k: Builder, sums: Reg) -> None:
        if self._odd is not self._acc:
            for value, odd in zip(flat(self._acc), flat(self._odd), strict=True):
                self.vectors.add_ints(k, value, odd)
        super().finish(k, sums)

"""The products of Winograd's algorithm on NEON, which multiplies 16-bit operands by lane."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator

from ...builder import Builder
from ...ir import Mem, Reg
from ..mac import flat
from ..panel import GROUP, PanelEngine
from ..target import Winograd


class NeonWords(PanelEngine):
    """A line is two vectors, each with one input channel of all eight filters.

    The stream is [tile][4 input channels], as on x86.
    """

    step, macs_in_dword, has_short_steps = 2, 2, False
    traits = ("splits_pairs",)

    @abstractmethod
    def _factors(self, k: Builder, stream: Reg) -> list[Reg]:
        """The 16 lanes of a step, which the stream moves past."""

    @abstractmethod
    def _vectors(self, k: Builder, panel: Reg) -> Iterator[Reg]:
        """The four vectors of a step. The panel stays where it is."""

    @abstractmethod
    def _add_products(self, k: Builder, sums: list[Reg], words: Reg, factor: Reg) -> None: ...

    def start(self, k: Builder, sums: Reg, keep: Mem) -> None:
        zero = self.vectors.zero
        self._acc = [[zero(k, f"acc{tile}_{half}") for half in (0, 1)] for tile in range(GROUP)]

    def multiply(self, k: Builder, panel: Reg, stream: Reg, sums: Reg, lines: int) -> None:
        factors = self._factors(k, stream)
        for channel, words in enumerate(self._vectors(k, panel)):
            for tile, totals in enumerate(self._acc):
                self._add_products(k, totals, words, factors[4 * tile + channel])

    def finish(self, k: Builder, sums: Reg) -> None:
        self.vectors.store_span(k, Mem(sums), flat(self._acc), 0, self.line * GROUP)


def winograd_with(multiply: type[NeonWords]) -> Winograd:
    """Words multiply at half the rate of pairs of bytes, so F(2x2) gains next to nothing.

    The runtime prices the transforms in x86's cycles. Those last 1.6 of Cortex-A72's.
    """
    return Winograd(sides=(4,), multiply=multiply, rate=0.46 * 1.6, direct_rate=0.97 * 1.6)

"""Products in fixed point, on NEON."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from ...builder import Builder
from ...ir import Mem, Reg
from ..products import ProductEngine, Weigher
from ..vector import Op


class NeonProducts(ProductEngine):
    @abstractmethod
    def take(self, k: Builder, pointer: Reg, count: int, unzips: bool = False) -> list[Reg]:
        """Loads vectors, and moves past them. Two that it unzips get the even and odd bytes."""

    @abstractmethod
    def multiply_words(self, k: Builder, total: Reg, a: Reg, b: Reg, adds: bool) -> None: ...

    @abstractmethod
    def multiply_half(
        self, k: Builder, total: Reg, a: Reg, b: Reg, element: str, upper: bool, adds: bool
    ) -> None:
        """Into elements of twice the size. `element` is u8, s8 or s16."""

    def _widening_sums(
        self, k: Builder, terms: Sequence[tuple[Sequence[Reg], Reg]], element: str
    ) -> list[Reg]:
        """Each term is some vectors and their weights."""
        sums = [k.vector("sum") for _ in range(2 * len(terms[0][0]))]
        for number, (values, weight) in enumerate(terms):
            for i, total in enumerate(sums):
                self.multiply_half(
                    k, total, values[i // 2], weight, element, i % 2 == 1, number > 0
                )
        return sums

    def weigh_bytes(
        self, k: Builder, left: Reg, right: Reg, weights: Reg, is_signed: bool
    ) -> list[Reg]:
        pair = self.take(k, weights, 2, unzips=True)
        terms = [(self.take(k, side, 1), w) for side, w in zip((left, right), pair, strict=True)]
        return self._widening_sums(k, terms, "s8" if is_signed else "u8")

    def weigher(self, k: Builder, weights: Sequence[Reg]) -> Weigher:
        def weigh(lines: Sequence[Reg]) -> list[Reg]:
            loaded = [self.take(k, line, 2) for line in lines]
            sums = [k.vector("sum") for _ in range(2)]
            for number, (values, weight) in enumerate(zip(loaded, weights, strict=True)):
                for total, value in zip(sums, values, strict=True):
                    self.multiply_words(k, total, value, weight, number > 0)
            return sums

        return weigh

    def widening_weigher(self, k: Builder, weights: Sequence[Reg]) -> Weigher:
        def weigh(lines: Sequence[Reg]) -> list[Reg]:
            terms = [(self.take(k, line, 2), w) for line, w in zip(lines, weights, strict=True)]
            return self._widening_sums(k, terms, "s16")

        return weigh

    def multiply_small(self, k: Builder, value: Reg, other: Reg | Mem) -> None:
        self.vectors.update(k, Op.MULTIPLY_I32, value, other)

    def add_products(self, k: Builder, total: Reg, a: Reg, b: Reg) -> None:
        for upper in False, True:
            self.multiply_half(k, total, a, b, "s16", upper, adds=True)

    def in_register(self, k: Builder, source: Reg | Mem) -> Reg:
        return self.vectors.load(k, source.note, source) if isinstance(source, Mem) else source

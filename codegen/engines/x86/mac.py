"""Exact multiply-accumulate on x86 without VNNI."""

from __future__ import annotations

from ...builder import Builder
from ...ir import Mem, Reg
from ...spec import ChannelBlock
from ..mac import MacEngine, Sums, Tile

_PREFETCH_BYTES = 1280  # one row streams its weights from L3 faster than the hardware foresees


def advance_all(k: Builder, a: list[Reg], w: Reg, depth: int, nr: int) -> None:
    for row in a:
        k.advance(row, depth)
    k.advance(w, depth * nr)


class Sse2Widening(MacEngine):
    summary = "Widens both operands to 16 bits for pmaddwd."
    kr, step, nr_multiple = 2, 4, 4

    def accumulate(self, k: Builder, acc: Sums, a: list[Reg], w: Reg, depth: int) -> None:
        nr, run = 4 * len(acc[0]), min(depth, self.step)
        for start in range(0, depth, run):
            rows = [self._two_rows(k, a[i : i + 2], start, run) for i in range(0, len(a), 2)]
            for pair in range(run // 2):
                for column in range(nr // 4):
                    weights = k.vector("weights")
                    k.movq(weights, Mem(w, (start + 2 * pair) * nr + 8 * column))
                    k.punpcklbw(weights, weights)
                    k.psraw(weights, 8)
                    for row, sums in enumerate(acc):
                        product = k.vector("product")
                        k.pshufd(product, rows[row // 2], 0x55 * (row % 2 * 2 + pair))
                        k.pmaddwd(product, weights)
                        k.paddd(sums[column], product)
        advance_all(k, a, w, depth, nr)

    def _two_rows(self, k: Builder, rows: list[Reg], start: int, size: int) -> Reg:
        """Up to four codes of each row, as 16-bit lanes."""
        loaded = [k.vector("codes") for _ in rows]
        for codes, row in zip(loaded, rows, strict=True):
            source = Mem(row, start, size=size)
            k.movd(codes, source if size == 4 else k.load("pair", source).d)
        if len(loaded) == 2:
            k.punpckldq(*loaded)
        k.punpcklbw(loaded[0], self.vectors.zero(k, "zero"))
        return loaded[0]


class Avx2SignFolding(MacEngine):
    """vpmaddubsw with |w| as its unsigned operand, and the weight's sign moved into the code.

    x ^ 0x80 is x - 128, and x ^ 0x7F is -(x - 128) - 1, so each product is w * (x - 128) less a
    constant that the packer puts in the bias. Two of them lie in [-32768, 32512]: no saturation.
    """

    summary = "Folds each weight's sign into the activation, so vpmaddubsw cannot saturate."
    kr, step, nr_multiple = 4, 4, 8
    traits = ("folds_signs",)

    def prepare(self, k: Builder) -> None:
        self._sign_bits, self._one_words = k.stack("sign_bits", 4), k.stack("one_words", 4)
        k.store(self._sign_bits, k.load("constant", 0x80808080))
        k.store(self._one_words, k.load("constant", 0x00010001))

    def start(self, k: Builder, tile: Tile, channels: ChannelBlock) -> Sums:
        self._ones = self.vectors.splat(k, "ones", self._one_words)
        return super().start(k, tile, channels)

    def accumulate(self, k: Builder, acc: Sums, a: list[Reg], w: Reg, depth: int) -> None:
        nr = 8 * len(acc[0])
        for start in range(0, depth, 4):
            for column in range(nr // 8):
                magnitudes = self.vectors.load(k, "magnitudes", Mem(w, start * nr + 32 * column))
                fold = self.vectors.zero(k, "fold")
                k.vpcmpgtb(fold, fold, magnitudes)
                k.vpxor(fold, fold, self.vectors.splat(k, "sign_bits", self._sign_bits))
                k.vpabsb(magnitudes, magnitudes)
                for row, sums in zip(a, acc, strict=True):
                    product = self.vectors.splat(k, "product", Mem(row, start))
                    k.vpxor(product, product, fold)
                    k.vpmaddubsw(product, magnitudes, product)
                    k.vpmaddwd(product, product, self._ones)
                    k.vpaddd(sums[column], sums[column], product)
        advance_all(k, a, w, depth, nr)


class Avx2CodeFolding(MacEngine):
    """The other way round: |x| is the unsigned operand, and its sign moves into the weight.

    That prepares each code once for all columns, which suits one wide row. Where x < 0 the product
    is |x| * (-w - 1), so a spare sum with weights of zero gathers what must be taken off.
    """

    summary = "Folds each activation's sign into the weights, so vpmaddubsw cannot saturate."
    kr, step, nr_multiple = 4, 4, 8
    traits = ("signed_input",)

    def start(self, k: Builder, tile: Tile, channels: ChannelBlock) -> Sums:
        self._ones = self.vectors.constant(k, "ones", 0x00010001)
        acc = super().start(k, tile, channels)
        return [[*sums, self.vectors.zero(k, "remainder")] for sums in acc]

    def accumulate(self, k: Builder, acc: Sums, a: list[Reg], w: Reg, depth: int) -> None:
        nr = 8 * (len(acc[0]) - 1)
        for start in range(0, depth, 4):
            for row, sums in zip(a, acc, strict=True):
                magnitudes = self.vectors.splat(k, "magnitudes", Mem(row, start))
                fold = self.vectors.zero(k, "fold")
                k.vpcmpgtb(fold, fold, magnitudes)
                k.vpabsb(magnitudes, magnitudes)
                for line in range(0, 4 * nr, 64) if row is a[0] else ():
                    k.prefetcht0(Mem(w, start * nr + line + _PREFETCH_BYTES))
                for column, total in enumerate(sums):
                    product, folded = k.vector("product"), fold
                    if 8 * column < nr:
                        k.vpxor(folded := product, fold, Mem(w, start * nr + 32 * column))
                    k.vpmaddubsw(product, magnitudes, folded)
                    k.vpmaddwd(product, product, self._ones)
                    k.vpaddd(total, total, product)
        advance_all(k, a, w, depth, nr)

    def finish(self, k: Builder, acc: Sums, tile: Tile, channels: ChannelBlock) -> Sums:
        for *sums, remainder in acc:
            for total in sums:
                k.vpsubd(total, total, remainder)
        return [sums[:-1] for sums in acc]

"""AArch64's int8 matrix extension, whose smmla sums in 32 bits."""

from __future__ import annotations

from ...builder import Builder
from ...ir import Mem, Reg
from ...spec import ChannelBlock
from ..mac import MacEngine, Sums, Tile
from ..vector import pairs
from .isa import AARCH64
from .mac import stream_for_dot_products

AARCH64.define("i8mm", "xrr", "smmla ummla usmmla")
AARCH64.define("i8mm", "xre", "usdot sudot")


class AArch64Matrix(MacEngine):
    """An accumulator is a 2x2 block of the result, until `finish` sorts the blocks into rows."""

    summary = "Multiplies two rows by two columns, eight deep, with smmla."
    kr, step, nr_multiple = 8, 16, 4
    traits = ("signed_input",)

    def start(self, k: Builder, tile: Tile, channels: ChannelBlock) -> Sums:
        acc: Sums = [[] for _ in range(0, tile.mr, 2)]
        for column in range(0, tile.nr, 4):
            bias = self.vectors.load(k, "bias", channels.at("bias", column))
            for pair, blocks in enumerate(acc):
                names = [f"acc{2 * pair}_{column + half}" for half in (0, 2)]
                blocks += _interleave(k, bias, bias, names)
        return acc

    def accumulate(self, k: Builder, acc: Sums, a: list[Reg], w: Reg, depth: int) -> None:
        run, columns = min(depth, self.step), len(acc[0])
        for _ in range(depth // run):
            rows = [self._two_rows(k, upper, lower, run) for upper, lower in pairs(a)]
            held = sum(map(len, rows))
            stream = stream_for_dot_products(k, w, run // 8 * columns, acc, held, len(a))
            for index, weights in enumerate(stream):
                half, column = divmod(index, columns)
                if run > 8 and column == 0:
                    k.comment(f"Codes {8 * half} to {8 * half + 7} of each row.")
                for codes, blocks in zip(rows, acc, strict=True):
                    k.smmla(blocks[column].s4, codes[half], weights)

    def _two_rows(self, k: Builder, upper: Reg, lower: Reg, size: int) -> list[Reg]:
        """A vector for every eight codes, with both rows in it. An odd row has zeros below."""
        if upper.same(lower):
            halves = [k.vector("codes") for _ in range(size // 8)]
            load = k.ldp if size == 16 else k.ldr
            load(*(half.d for half in halves), Mem(upper, post=size))
            return halves
        first, second = k.vector("upper"), k.vector("lower")
        for codes, row in ((first, upper), (second, lower)):
            k.ldr(codes.q if size == 16 else codes.d, Mem(row, post=size))
        return _interleave(k, first, second, ["codes"] * (size // 8))

    def finish(self, k: Builder, acc: Sums, tile: Tile, channels: ChannelBlock) -> Sums:
        sums: Sums = []
        for pair, blocks in enumerate(acc):
            names = [f"sums{row}" for row in range(2 * pair, min(2 * pair + 2, tile.mr))]
            columns = [_interleave(k, left, right, names) for left, right in pairs(blocks)]
            sums += map(list, zip(*columns, strict=True))
        return sums


def _interleave(k: Builder, a: Reg, b: Reg, names: list[str]) -> list[Reg]:
    """The low halves of `a` and `b` in one vector and, given a second name, the high halves."""
    results = [k.vector(name) for name in names]
    for result, mnemonic in zip(results, ("zip1", "zip2"), strict=False):
        k.emit(mnemonic, result.d2, a.d2, b.d2)
    return results

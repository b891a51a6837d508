"""Looking codes up in a table, on AArch64."""

from __future__ import annotations

from collections.abc import Callable

from ...builder import Builder
from ...ir import Mem, Reg
from ..lookup import LookupEngine


class AArch64Lookup(LookupEngine):
    block = 32

    def table_reader(self, k: Builder, table: Reg) -> Callable[[Mem, Mem], None]:
        quarters = [k.consecutive(f"quarter{i}", 4) for i in range(4)]
        for quarter in quarters:
            k.ld1(quarter, Mem(table, post=64))
        step = self.vectors.constant(k, "step", 0x40404040)

        def look_up(x: Mem, y: Mem) -> None:
            offsets = range(0, self.block, 16)
            indices = [self.vectors.load(k, "index", x + offset) for offset in offsets]
            results = [k.vector("found") for _ in offsets]
            for quarter in quarters:
                for found, index in zip(results, indices, strict=True):
                    if quarter is quarters[0]:
                        k.tbl(found, quarter, index)
                    else:
                        k.sub(index, index, step)
                        k.tbx(found, quarter, index)
            self.vectors.store_span(k, y, results, 0, self.block)

        return look_up


def shuffle(k: Builder, choices: Reg, source: Reg) -> None:
    k.tbl(choices, [source], choices)

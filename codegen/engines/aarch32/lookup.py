"""Looking codes up in a table, on ARMv7 NEON."""

from __future__ import annotations

from collections.abc import Callable

from ...builder import Builder
from ...ir import Mem, Reg
from ..lookup import LookupEngine


class AArch32Lookup(LookupEngine):
    block = 64

    def table_reader(self, k: Builder, table: Reg) -> Callable[[Mem, Mem], None]:
        step = self.vectors.constant(k, "step", 0x20202020)

        def look_up(x: Mem, y: Mem) -> None:
            k.comment("The table would fill every register, so it passes through in eighths.")
            offsets = range(0, self.block, 16)
            indices = [self.vectors.load(k, "index", x + offset) for offset in offsets]
            results = [k.vector("found") for _ in offsets]
            entries = k.load("entries", table)
            for number in range(8):
                eighth = k.consecutive("eighth", 2)
                k.vld1_8(eighth, Mem(entries, post=32))
                for found, index in zip(results, indices, strict=True):
                    if number:
                        k.vsub_i8(index, index, step)
                    k.emit("vtbx.8" if number else "vtbl.8", found.lo, eighth, index.lo)
                    k.emit("vtbx.8" if number else "vtbl.8", found.hi, eighth, index.hi)
            self.vectors.store_span(k, y, results, 0, self.block)

        return look_up


def shuffle(k: Builder, choices: Reg, source: Reg) -> None:
    for half in choices.lo, choices.hi:
        k.vtbl_8(half, [source], half)

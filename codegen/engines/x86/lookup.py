"""Looking codes up in a table, on SSE2, AVX2 and AVX-512."""

from __future__ import annotations

from collections.abc import Callable

from ...builder import Builder
from ...ir import Mem, Reg
from ..lookup import LookupEngine
from .isa import X86_64

X86_64.define("avx512vnni", "wr", "vpmovwb")
X86_64.define("avx512vnni", "wrr", "vpsrlvw")
X86_64.define("avx512vnni", "xrr", "vpermi2w")


class Sse2Lookup(LookupEngine):
    block = 16

    def table_reader(self, k: Builder, table: Reg) -> Callable[[Mem, Mem], None]:
        def look_up(x: Mem, y: Mem) -> None:
            k.comment("SSE2 has no byte shuffle. Loads go ahead of stores, four at a time.")
            for first in range(0, self.block, 4):
                codes = [k.load("code", (x + first + i).sized(1)) for i in range(4)]
                for code in codes:
                    k.assign(code, Mem(table, index=code, size=1))
                for i, code in enumerate(codes):
                    k.store((y + first + i).sized(1), code)

        return look_up


class Avx2Lookup(LookupEngine):
    block = 32
    _RESIDENT_ROWS = 5  # of the table: as many as there are registers to spare

    def table_reader(self, k: Builder, table: Reg) -> Callable[[Mem, Mem], None]:
        """vpshufb reads a row of 16 entries, and gives 0 for a negative index. Within a quarter
        of the table, each row is kept xor the one before. Then `index - 16 * row` selects every
        row up to the right one, and all the others cancel."""
        k.comment("Copy each row of 16 entries, xor the one before it in its quarter.")
        rows = k.address("rows", k.stack("rows", 17 * 32) + 31)
        k.update(rows, "&", -32)
        resident = [k.vector(f"row{number}") for number in range(self._RESIDENT_ROWS)]
        before = None
        for number in range(16):
            entries = k.vector("entries")
            row = resident[number] if number < len(resident) else k.vector("row")
            k.vbroadcasti128(entries if before else row, Mem(table, 16 * number, size=16))
            if before:
                k.vpxor(row, entries, before)
            if number >= len(resident):
                k.vmovdqu(Mem(rows, 32 * number), row)
            before = None if number % 4 == 3 else entries if before else row

        def load_row(number: int) -> Reg:
            if number < len(resident):
                return resident[number]
            return self.vectors.load(k, "row", Mem(rows, 32 * number))

        mask = self.vectors.constant(k, "mask", 0x3F3F3F3F)
        sixteen = self.vectors.constant(k, "step", 0x10101010)

        def quarter(number: int, indices: list[Reg]) -> Reg:
            found = k.vector("found")
            for row, index in enumerate(indices, 4 * number):
                part = k.vector("part") if row % 4 else found
                k.vpshufb(part, load_row(row), index)
                if row % 4:
                    k.vpxor(found, found, part)
            return found

        def look_up(x: Mem, y: Mem) -> None:
            codes, indices = self.vectors.load(k, "codes", x), [k.vector("index") for _ in range(4)]
            k.vpand(indices[0], codes, mask)
            for i in range(1, 4):
                k.vpsubb(indices[i], indices[i - 1], sixteen)
            k.vpaddb(codes, codes, codes)  # bit 6 chooses within a half
            halves = []
            for first in (0, 2):
                halves.append(quarter(first, indices))
                k.vpblendvb(halves[-1], halves[-1], quarter(first + 1, indices), codes)
            k.vpblendvb(halves[0], halves[0], halves[1], self.vectors.load(k, "codes", x))
            self.vectors.store(k, y, halves[0])

        return look_up


class Avx512Lookup(LookupEngine):
    block = 32

    def table_reader(self, k: Builder, table: Reg) -> Callable[[Mem, Mem], None]:
        """vpermi2w reads 64 words, which hold half of the table. The upper half is kept xor the
        lower. A code's top bit chooses the half, and its lowest bit the byte."""
        vectors = self.vectors
        quarters = [vectors.load(k, "quarter", Mem(table, 64 * i)) for i in range(4)]
        lower, upper = quarters[:2], quarters[2:]
        for changes, entries in zip(upper, lower, strict=True):
            vectors.xor(k, changes, entries)
        eight = vectors.constant(k, "eight", 0x00080008)

        def look_up(x: Mem, y: Mem) -> None:
            codes, is_upper, found, change = map(k.vector, ("codes", "is_upper", "found", "change"))
            k.vpmovzxbw(codes, x.sized(self.block))
            for words, half in (found, lower), (change, upper):
                k.vpsrlw(words, codes, 1)
                k.vpermi2w(words, *half)
            k.vpsllw(is_upper, codes, 8)
            k.vpsraw(is_upper, is_upper, 15)
            k.vpand(change, change, is_upper)
            k.vpxor(found, found, change)
            k.vpsllw(codes, codes, 3)
            k.vpand(codes, codes, eight)
            k.vpsrlvw(found, found, codes)
            k.vpmovwb(found.y, found)
            k.vmovdqu(y, found.y)

        return look_up


def shuffle(k: Builder, choices: Reg, source: Reg) -> None:
    k.vpshufb(choices.x, source.x, choices.x)

"""The shared vector steps on AArch64."""

from __future__ import annotations

from collections.abc import Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from ..isa.arm import bare
from ..spec import StructView
from .vector import VectorEngine, pairs

_FORM_OF_SIZE = {4: "s", 8: "d", 16: "q"}


class AArch64Vectors(VectorEngine):
    width = 16

    def zero(self, k: Builder, name: str) -> Reg:
        value = k.vector(name)
        k.movi(value.s4, 0)
        return value

    def load(self, k: Builder, name: str, source: Mem) -> Reg:
        value = k.vector(name)
        k.ldr(value.q, source)
        return value

    def splat(self, k: Builder, name: str, source: Mem) -> Reg:
        value = k.vector(name)
        k.ld1r([value.s4], bare(k, source))
        return value

    def store(
        self, k: Builder, destination: Mem, value: Reg, start: int = 0, size: int | None = None
    ) -> None:
        size = size or 16
        piece = getattr(value, _FORM_OF_SIZE[size])
        if start:
            k.st1([piece[start // size]], bare(k, destination))
        else:
            k.str(piece, destination)

    def xor(self, k: Builder, value: Reg, other: Reg) -> None:
        k.eor(value.b16, value.b16, other.b16)

    def add_ints(self, k: Builder, value: Reg, other: Reg) -> None:
        k.add(value.s4, value.s4, other.s4)

    def add_product(self, k: Builder, value: Reg, source: Mem, splat: Reg) -> None:
        vector = self.load(k, source.note, source)
        k.mla(value.s4, vector.s4, splat.s4)

    def to_float(self, k: Builder, value: Reg) -> None:
        k.scvtf(value.s4, value.s4)

    def multiply_floats(self, k: Builder, value: Reg, other: Reg) -> None:
        k.fmul(value.s4, value.s4, other.s4)

    def add_floats(self, k: Builder, value: Reg, other: Reg) -> None:
        k.fadd(value.s4, value.s4, other.s4)

    def clamp_floats(self, k: Builder, values: Sequence[Reg], output: StructView) -> None:
        for clamp, source in ((k.fmax, output.low), (k.fmin, output.high)):
            bound = self.load(k, source.note, source)
            for value in values:
                clamp(value.s4, value.s4, bound.s4)

    def to_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> list[Reg]:
        for value in values:
            k.fcvtns(value.s4, value.s4)
        zero_point = self.load(k, "zero_point", output.zero_point)
        for low, high in pairs(values):
            k.sqxtn(low.h4, low.s4)
            if not low.same(high):
                k.sqxtn2(low.h8, high.s4)
            k.sqadd(low.h8, low.h8, zero_point.h8)
        for low, high in pairs(values[::2]):
            k.sqxtun(low.b8, low.h8)
            if not low.same(high):
                k.sqxtun2(low.b16, high.h8)
        codes = [value.b16 for value in values[::4]]
        for finish, source in ((k.umax, output.min), (k.umin, output.max), (k.eor, output.flip)):
            constant = self.load(k, source.note, source)
            for value in codes:
                finish(value, value, constant)
        return codes

    def add_bytes(self, k: Builder, total: Reg, source: Mem, flip: Reg, mask: Reg | None) -> None:
        codes = self.load(k, "codes", source)
        k.eor(codes, codes, flip)
        if mask is not None:
            k.and_(codes, codes, mask)
        k.uaddlp(codes.h8, codes)
        k.uadalp(total.s4, codes.h8)

    def store_total(self, k: Builder, destination: Mem, total: Reg) -> None:
        k.addv(total.s, total.s4)
        k.str(total.s, destination)

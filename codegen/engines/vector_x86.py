"""The shared vector steps on SSE2 and AVX2."""

from __future__ import annotations

from collections.abc import Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from ..isa.x86 import Simd
from ..spec import StructView
from .vector import VectorEngine, pairs


def constant(k: Builder, name: str, value: int) -> Reg:
    """A dword in every lane, on AVX2."""
    vector = k.vector(name)
    k.vmovd(vector.x, k.load(name, value).d)
    k.vpbroadcastd(vector, vector.x)
    return vector


class Sse2Vectors(VectorEngine):
    width = 16

    def zero(self, k: Builder, name: str) -> Reg:
        value = k.vector(name)
        Simd(k).pxor(value.x, value.x, value.x)
        return value

    def load(self, k: Builder, name: str, source: Mem) -> Reg:
        value = k.vector(name)
        Simd(k).movdqu(value, source)
        return value

    def splat(self, k: Builder, name: str, source: Mem) -> Reg:
        value = k.vector(name)
        k.movd(value, source.sized(4))
        k.pshufd(value, value, 0)
        return value

    def store(
        self, k: Builder, destination: Mem, value: Reg, start: int = 0, size: int | None = None
    ) -> None:
        v = Simd(k)
        if start:
            shifted = k.vector("piece").x
            v.pshufd(shifted, value.x, 0b11100100 >> start // 2)
            value = shifted
        {4: v.movd, 8: v.movq, 16: v.movdqu}[size or 16](destination, value.x)

    def xor(self, k: Builder, value: Reg, other: Reg) -> None:
        Simd(k).pxor(value, value, other)

    def add_ints(self, k: Builder, value: Reg, other: Reg) -> None:
        Simd(k).paddd(value, value, other)

    def add_product(self, k: Builder, value: Reg, source: Mem, splat: Reg) -> None:
        # SSE2 multiplies only the even 32-bit lanes.
        vector, even, odd = self.load(k, source.note, source), k.vector("even"), k.vector("odd")
        for product, order in ((even, 0b01_01_00_00), (odd, 0b11_11_10_10)):
            k.pshufd(product, vector, order)
            k.pmuludq(product, splat)
        k.shufps(even, odd, 0b10_00_10_00)
        k.paddd(value, even)

    def to_float(self, k: Builder, value: Reg) -> None:
        Simd(k).cvtdq2ps(value, value)

    def multiply_floats(self, k: Builder, value: Reg, other: Reg) -> None:
        Simd(k).mulps(value, value, other)

    def add_floats(self, k: Builder, value: Reg, other: Reg) -> None:
        Simd(k).addps(value, value, other)

    def clamp_floats(self, k: Builder, values: Sequence[Reg], output: StructView) -> None:
        for value in values:
            Simd(k).maxps(value, value, output.low)
            Simd(k).minps(value, value, output.high)

    def limit_for_rounding(self, k: Builder, values: Sequence[Reg], output: StructView) -> None:
        for value in values:
            Simd(k).minps(value, value, output.high)

    def to_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> list[Reg]:
        codes = self.to_packed_codes(k, values, output)
        self.restore_order(k, codes)
        return codes

    def to_packed_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> list[Reg]:
        """`to_codes`, in the order that x86's packs leave: they work within 128-bit lanes."""
        v = Simd(k)
        for value in values:
            v.cvtps2dq(value, value)
        for low, high in pairs(values):
            v.packssdw(low, low, high)
            v.paddsw(low, low, output.zero_point)
        for low, high in pairs(values[::2]):
            v.packuswb(low, low, high)
            v.pmaxub(low, low, output.min)
            v.pminub(low, low, output.max)
            v.pxor(low, low, output.flip)
        return list(values[::4])

    def restore_order(self, k: Builder, codes: Sequence[Reg]) -> None:
        return

    def add_bytes(self, k: Builder, total: Reg, source: Mem, flip: Reg, mask: Reg | None) -> None:
        v = Simd(k)
        codes = self.load(k, "codes", source)
        v.pxor(codes, codes, flip)
        if mask is not None:
            v.pand(codes, codes, mask)
        v.psadbw(codes, codes, self.zero(k, "zero"))
        v.paddd(total, total, codes)

    def store_total(self, k: Builder, destination: Mem, total: Reg) -> None:
        v, upper = Simd(k), k.vector("upper").x
        v.pshufd(upper, total.x, 0b1110)
        v.paddd(total.x, total.x, upper)
        v.movd(destination, total.x)


class Avx2Vectors(Sse2Vectors):
    width = 32

    def splat(self, k: Builder, name: str, source: Mem) -> Reg:
        value = k.vector(name)
        k.vpbroadcastd(value, source.sized(4))
        return value

    def store(
        self, k: Builder, destination: Mem, value: Reg, start: int = 0, size: int | None = None
    ) -> None:
        if size in (None, 32):
            k.vmovdqu(destination, value.y)
        elif start < 16:
            super().store(k, destination, value, start, size)
        elif size == 16:
            k.vextracti128(destination, value.y, 1)
        else:
            upper = k.vector("upper")
            k.vextracti128(upper.x, value.y, 1)
            super().store(k, destination, upper, start - 16, size)

    def add_product(self, k: Builder, value: Reg, source: Mem, splat: Reg) -> None:
        product = k.vector("product")
        k.vpmulld(product, splat, source)
        k.vpaddd(value, value, product)

    def restore_order(self, k: Builder, codes: Sequence[Reg]) -> None:
        for value in codes:
            k.vpermq(value, value, 0b11_01_10_00)
            k.vpshufd(value, value, 0b11_01_10_00)

    def store_total(self, k: Builder, destination: Mem, total: Reg) -> None:
        upper = k.vector("upper").x
        k.vextracti128(upper, total, 1)
        k.vpaddd(total.x, total.x, upper)
        super().store_total(k, destination, total)

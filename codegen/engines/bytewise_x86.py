"""The bytewise steps on SSE2 and AVX2."""

from __future__ import annotations

from collections.abc import Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from ..isa.x86 import Simd
from ..spec import StructView
from .bytewise import BytewiseEngine
from .vector_x86 import Sse2Vectors

_UNPACK = {1: "bw", 2: "wd", 4: "dq", 8: "qdq"}


def _unpack(k: Builder, result: Reg, even: Reg, odd: Reg, element: int, upper: bool) -> Reg:
    getattr(Simd(k), f"punpck{'h' if upper else 'l'}{_UNPACK[element]}")(result, even, odd)
    return result


class Sse2Bytewise(BytewiseEngine):
    vectors: Sse2Vectors

    def load(self, k: Builder, name: str, source: Mem, size: int) -> Reg:
        v, value = Simd(k), k.vector(name)
        if size == 1:
            v.movd(value.x, k.load("byte", source.sized(1)).d)
        else:
            {4: v.movd, 8: v.movq}.get(size, v.movdqu)(value.y if size == 32 else value.x, source)
        return value

    def _store_byte(self, k: Builder, destination: Mem, value: Reg) -> None:
        byte = k.general("byte")
        Simd(k).movd(byte.d, value.x)
        k.store(destination.sized(1), byte)

    def copy(self, k: Builder, name: str, value: Reg) -> Reg:
        copy = k.vector(name)
        Simd(k).movdqa(copy, value).is_copy = True
        return copy

    def maximum(self, k: Builder, best: Reg, other: Reg) -> None:
        Simd(k).pmaxub(best, best, other)

    def at_least(self, k: Builder, value: Reg, other: Reg) -> Reg:
        v, mask = Simd(k), k.vector("at_least")
        v.pmaxub(mask, value, other)
        v.pcmpeqb(mask, mask, value)
        return mask

    def replace_unless(self, k: Builder, value: Reg, other: Reg, mask: Reg) -> None:
        k.pxor(value, other)
        k.pand(value, mask)
        k.pxor(value, other)

    def widen_half(self, k: Builder, value: Reg, element: int, upper: bool, is_mask: bool) -> Reg:
        top = value if is_mask else self.vectors.zero(k, "zero")
        return _unpack(k, k.vector("wide"), value, top, element, upper)

    def add_half(self, k: Builder, total: Reg, value: Reg, element: int, upper: bool) -> None:
        add = Simd(k).paddw if element == 1 else Simd(k).paddd
        add(total, total, self.widen_half(k, value, element, upper, False))

    def narrow_to_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> Reg:
        return self.vectors.to_packed_codes(k, values, output)[0]

    def load_interleaved(self, k: Builder, even: Mem, odd: Mem) -> Reg:
        first = self.load(k, "even", even, 8)
        return _unpack(k, first, first, self.load(k, "odd", odd, 8), 1, False)

    def interleave(self, k: Builder, even: Reg, odd: Reg, element: int) -> tuple[Reg, Reg]:
        lower = _unpack(k, k.vector("mixed"), even, odd, element, False)
        return lower, _unpack(k, even, even, odd, element, True)


class Avx2Bytewise(Sse2Bytewise):
    def replace_unless(self, k: Builder, value: Reg, other: Reg, mask: Reg) -> None:
        k.vpblendvb(value, other, value, mask)

    def load_interleaved(self, k: Builder, even: Mem, odd: Mem) -> Reg:
        first, second = k.vector("even"), k.vector("odd")
        k.vbroadcasti128(first, even)
        k.vbroadcasti128(second, odd)
        lower, upper = self.interleave(k, first, second, 1)
        k.vpblendd(lower, lower, upper, 0xF0)
        return lower

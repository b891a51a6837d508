"""The shared vector steps on AVX-512."""

from __future__ import annotations

from collections.abc import Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from .vector_x86 import Avx2Vectors

# Packing leaves quarter q of vector v in 32-bit lane 4q + v.
_PACKED_ORDER = bytes(4 * quarter + vector for vector in range(4) for quarter in range(4))


class Avx512Vectors(Avx2Vectors):
    width = 64

    def store(
        self, k: Builder, destination: Mem, value: Reg, start: int = 0, size: int | None = None
    ) -> None:
        if size in (None, 64):
            k.vmovdqu(destination, value.z)
        elif start < 32:
            super().store(k, destination, value.y, start, size)
        elif size == 32:
            k.vextracti64x4(destination, value.z, 1)
        elif size == 16:
            k.vextracti32x4(destination, value.z, start // 16)
        else:
            quarter = k.vector("quarter")
            k.vextracti32x4(quarter.x, value.z, start // 16)
            super().store(k, destination, quarter, start % 16, size)

    def restore_order(self, k: Builder, codes: Sequence[Reg]) -> None:
        order = k.vector("order")
        low, high = (int.from_bytes(_PACKED_ORDER[i : i + 8], "little") for i in (0, 8))
        k.vmovq(order.x, k.load("constant", low))
        k.vpinsrq(order.x, order.x, k.load("constant", high), 1)
        k.vpmovzxbd(order, order.x)
        for value in codes:
            k.vpermd(value, order, value)

    def store_total(self, k: Builder, destination: Mem, total: Reg) -> None:
        upper = k.vector("upper").y
        k.vextracti64x4(upper, total.z, 1)
        k.vpaddd(total.y, total.y, upper)
        super().store_total(k, destination, total.y)

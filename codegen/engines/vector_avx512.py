"""The shared vector steps on AVX-512."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from ..isa.x86 import MASK
from .vector_x86 import Avx2Vectors

# Packing leaves quarter q of vector v in 32-bit lane 4q + v.
_PACKED_ORDER = [4 * quarter + vector for vector in range(4) for quarter in range(4)]


def permutation(k: Builder, sources: Sequence[int]) -> Reg:
    """The vpermd operand that takes the lanes in this order."""
    order = k.vector("order")
    low, high = (int.from_bytes(bytes(sources[i : i + 8]), "little") for i in (0, 8))
    k.vmovq(order.x, k.load("constant", low))
    k.vpinsrq(order.x, order.x, k.load("constant", high), 1)
    k.vpmovzxbd(order, order.x)
    return order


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
        order = permutation(k, _PACKED_ORDER)
        for value in codes:
            k.vpermd(value, order, value)

    def copier(self, k: Builder, size: Reg, most: int, unit: int) -> Callable[[Reg, Reg], None]:
        """Whole vectors, and then a masked one of at least a byte."""
        width, form = (32, "y") if most <= 32 else (64, "z")
        last = k.compute("last", size, "-", 1)
        mask = k.load("mask", 0)
        k.bts(mask, last)  # modulo 64
        k.lea(mask, Mem(mask, -1, mask))
        k.kmovq(MASK, mask)

        def copy(to: Reg, source: Reg) -> None:
            piece = k.vector("piece", form)
            if most > width:
                with k.while_at_least("vectors", k.load("left", last), width):
                    k.vmovdqu(piece, Mem(source))
                    k.vmovdqu(Mem(to), piece)
                    k.advance(source, width)
                    k.advance(to, width)
            k.vmovdqu(piece, Mem(source))
            k.vmovdqu8(Mem(to, masked=True), piece)

        return copy

    def store_total(self, k: Builder, destination: Mem, total: Reg) -> None:
        upper = k.vector("upper").y
        k.vextracti64x4(upper, total.z, 1)
        k.vpaddd(total.y, total.y, upper)
        super().store_total(k, destination, total.y)

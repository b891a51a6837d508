"""AVX-512: its vectors, and VNNI at their width."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...builder import Builder
from ...ir import Mem, Reg
from ..depthwise import WIDEST_STRIP
from ..vector import VectorEngine
from .isa import MASK
from .vector import Avx2Vectors
from .vnni import Vnni, VnniDepthwise

# Packing leaves quarter q of vector v in 32-bit lane 4q + v.
_PACKED_ORDER = [4 * quarter + vector for vector in range(4) for quarter in range(4)]


def _permutation(k: Builder, sources: Sequence[int]) -> Reg:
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
        order = _permutation(k, _PACKED_ORDER)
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


class Vnni512(Vnni):
    nr_multiple = 16
    traits = ("splats_codes",)

    def prefetcher(self, k: Builder) -> Callable[[Mem], object]:
        return k.prefetcht1


class Vnni512Narrow(Vnni):
    """AVX-512's 32 registers at half their width, for tiles that whole vectors do not fill."""

    def __init__(self, vectors: VectorEngine) -> None:
        super().__init__(Avx2Vectors())

    def prepare(self, k: Builder) -> None:
        k.vector_form = "y"


class Vnni512Depthwise(VnniDepthwise):
    strip = WIDEST_STRIP

    def prepare(self, k: Builder) -> None:
        """Packing leaves eight channels of one pixel, then of the other, in each quarter."""
        eights = [*range(0, 16, 4), *range(2, 16, 4)]
        self._order = _permutation(k, [first + i for first in eights for i in (0, 1)])

    def restore_order(self, k: Builder, codes: Sequence[Reg]) -> None:
        for two_pixels in codes:
            k.vpermd(two_pixels, self._order, two_pixels)

"""The shared vector steps on SSE2 and AVX2."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ...builder import Builder
from ...ir import Mem, Reg
from ...spec import StructView
from ..vector import FLOAT_255, Op, VectorEngine
from .simd import Simd

# The builder refuses those that the target lacks.
_MNEMONICS = {
    Op.AND: "pand",
    Op.OR: "por",
    Op.XOR: "pxor",
    Op.MAX_U8: "pmaxub",
    Op.MIN_U8: "pminub",
    Op.ADD_I16: "paddw",
    Op.ADD_SATURATING_I16: "paddsw",
    Op.SUBTRACT_I16: "psubw",
    Op.SHIFT_LEFT_I16: "psllw",
    Op.ADD_I32: "paddd",
    Op.SUBTRACT_I32: "psubd",
    Op.MULTIPLY_I32: "pmulld",
    Op.SHIFT_LEFT_I32: "pslld",
    Op.SHIFT_RIGHT_I32: "psrad",
    Op.MAX_I32: "pmaxsd",
    Op.MAX_U32: "pmaxud",
    Op.I32_TO_F32: "cvtdq2ps",
    Op.TRUNCATE_F32: "cvttps2dq",
    Op.ADD_F32: "addps",
    Op.SUBTRACT_F32: "subps",
    Op.MULTIPLY_F32: "mulps",
    Op.DIVIDE_F32: "divps",
    Op.SQUARE_ROOT_F32: "sqrtps",
    Op.MAX_F32: "maxps",
    Op.MIN_F32: "minps",
}
_UNPACK = {1: "bw", 2: "wd", 4: "dq", 8: "qdq"}
_PACK = {4: "packssdw", 2: "packuswb"}
_UNORDERED = 3  # a predicate of cmpps
SWAP_MIDDLE = 0b11_01_10_00  # of four elements, for pshufd and vpermq


def unpack(k: Builder, result: Reg, even: Reg, odd: Reg, element: int, upper: bool) -> Reg:
    """Half of the elements of both sources, taken in turn."""
    getattr(Simd(k), f"punpck{'h' if upper else 'l'}{_UNPACK[element]}")(result, even, odd)
    return result


def unpack_both(k: Builder, name: str, even: Reg, odd: Reg, element: int) -> list[Reg]:
    """Both halves, in new registers."""
    return [unpack(k, k.vector(name), even, odd, element, upper) for upper in (False, True)]


class Sse2Vectors(VectorEngine):
    width = 16

    def zero(self, k: Builder, name: str) -> Reg:
        value = k.vector(name)
        Simd(k).pxor(value.x, value.x, value.x)
        return value

    def constant(self, k: Builder, name: str, bits: int) -> Reg:
        value = k.vector(name)
        k.movd(value, k.load(name, bits).d)
        k.pshufd(value, value, 0)
        return value

    def splat(self, k: Builder, name: str, source: Mem) -> Reg:
        value = k.vector(name)
        k.movd(value, source.sized(4))
        k.pshufd(value, value, 0)
        return value

    def copy(self, k: Builder, name: str, value: Reg) -> Reg:
        copy = k.vector(name)
        Simd(k).movdqa(copy, value).is_copy = True
        return copy

    def load(self, k: Builder, name: str, source: Mem, size: int | None = None) -> Reg:
        v, value = Simd(k), k.vector(name)
        if size in (None, self.width):
            v.movdqu(value, source)
        elif size == 1:
            v.movd(value.x, k.load("byte", source.sized(1)).d)
        else:
            {4: v.movd, 8: v.movq, 16: v.movdqu}[size](value.x, source)
        return value

    def store(
        self, k: Builder, destination: Mem, value: Reg, start: int = 0, size: int | None = None
    ) -> None:
        v = Simd(k)
        if size == 1:
            byte = k.general("byte")
            v.movd(byte.d, value.x)
            k.store(destination.sized(1), byte)
            return
        if start:
            shifted = k.vector("piece").x
            v.pshufd(shifted, value.x, 0b11100100 >> start // 2)
            value = shifted
        {4: v.movd, 8: v.movq, 16: v.movdqu}[size or 16](destination, value.x)

    def operate(self, k: Builder, op: Op, result: Reg, *sources: Reg | Mem | int) -> None:
        getattr(Simd(k), _MNEMONICS[op])(result, *sources)

    def operand(self, k: Builder, source: Mem) -> Reg | Mem:
        return source

    def update_all(self, k: Builder, values: Iterable[Reg], steps: dict[Op, Mem]) -> list[Reg]:
        """Sources stay in memory, so each value can be finished before the next is begun."""
        finished = []
        for value in values:
            finished += super().update_all(k, [value], steps)
        return finished

    def extend_range(self, k: Builder, low: Reg, high: Reg, floats: Reg) -> None:
        # SSE2 has no 32-bit integer maximum. minps keeps a NaN that is its second operand.
        lower = k.vector("lower")
        k.maxps(high, floats)
        Simd(k).minps(lower, floats, low)
        Simd(k).cmpps(low, floats, floats, _UNORDERED)
        k.orps(low, lower)

    def add_product(self, k: Builder, value: Reg, source: Reg | Mem, splat: Reg) -> None:
        # SSE2 multiplies only the even 32-bit lanes.
        vector = self.load(k, source.note, source) if isinstance(source, Mem) else source
        even, odd = k.vector("even"), k.vector("odd")
        for product, order in ((even, 0b01_01_00_00), (odd, 0b11_11_10_10)):
            k.pshufd(product, vector, order)
            k.pmuludq(product, splat)
        k.shufps(even, odd, 0b10_00_10_00)
        k.paddd(value, even)

    def at_least(self, k: Builder, value: Reg, other: Reg) -> Reg:
        v, mask = Simd(k), k.vector("at_least")
        v.pmaxub(mask, value, other)
        v.pcmpeqb(mask, mask, value)
        return mask

    def replace_unless(self, k: Builder, value: Reg, other: Reg, mask: Reg) -> None:
        k.pxor(value, other)
        k.pand(value, mask)
        k.pxor(value, other)

    def add_bytes(self, k: Builder, total: Reg, codes: Reg) -> None:
        Simd(k).psadbw(codes, codes, self.zero(k, "zero"))
        self.add_ints(k, total, codes)

    def store_total(self, k: Builder, destination: Mem, total: Reg) -> None:
        v, upper = Simd(k), k.vector("upper").x
        v.pshufd(upper, total.x, 0b1110)
        v.paddd(total.x, total.x, upper)
        v.movd(destination, total.x)

    def widen_half(self, k: Builder, value: Reg, element: int, upper: bool, is_mask: bool) -> Reg:
        top = value if is_mask else self.zero(k, "zero")
        return unpack(k, k.vector("wide"), value, top, element, upper)

    def add_half(self, k: Builder, total: Reg, value: Reg, element: int, upper: bool) -> None:
        add = Op.ADD_I16 if element == 1 else Op.ADD_I32
        self.update(k, add, total, self.widen_half(k, value, element, upper, False))

    def load_as_words(self, k: Builder, words: Reg, source: Mem, is_signed: bool) -> None:
        widen = Simd(k).pmovsxbw if is_signed else Simd(k).pmovzxbw
        widen(words, source.sized(self.width // 2))

    def load_as_ints(self, k: Builder, source: Mem) -> list[Reg]:
        """One zero serves all six unpacks."""
        zero = self.zero(k, "zero")
        halves = self.interleave(k, self.load(k, "codes", source), zero, 1)
        return [value for half in halves for value in self.interleave(k, half, zero, 2)]

    def narrow_pair(self, k: Builder, low: Reg, high: Reg, element: int) -> Reg:
        getattr(Simd(k), _PACK[element])(low, low, high)
        return low

    def rounder(self, k: Builder, fits_int32: bool = False) -> Callable[[Reg], None]:
        limit = None if fits_int32 else self.constant(k, "limit", FLOAT_255)

        def round_floats(value: Reg) -> None:
            if limit:
                Simd(k).minps(value, value, limit)  # NaN gives the second operand
            Simd(k).cvtps2dq(value, value)

        return round_floats

    def limit_for_rounding(self, k: Builder, values: Sequence[Reg], output: StructView) -> None:
        self.update_all(k, values, {Op.MIN_F32: output.high})

    def floats_to_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> list[Reg]:
        for value in values:
            Simd(k).cvtps2dq(value, value)
        return self.ints_to_codes(k, values, output)

    def load_interleaved(self, k: Builder, even: Mem, odd: Mem) -> Reg:
        first = self.load(k, "even", even, 8)
        return unpack(k, first, first, self.load(k, "odd", odd, 8), 1, False)

    def interleave(self, k: Builder, even: Reg, odd: Reg, element: int) -> tuple[Reg, Reg]:
        """Here `odd` is left as it is."""
        lower = unpack(k, k.vector("mixed"), even, odd, element, False)
        return lower, unpack(k, even, even, odd, element, True)


class Avx2Vectors(Sse2Vectors):
    width = 32

    def constant(self, k: Builder, name: str, bits: int) -> Reg:
        value = k.vector(name)
        k.vmovd(value.x, k.load(name, bits).d)
        k.vpbroadcastd(value, value.x)
        return value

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

    def add_product(self, k: Builder, value: Reg, source: Reg | Mem, splat: Reg) -> None:
        product = k.vector("product")
        k.vpmulld(product, splat, source)
        k.vpaddd(value, value, product)

    def restore_order(self, k: Builder, codes: Sequence[Reg]) -> None:
        for value in codes:
            k.vpermq(value, value, SWAP_MIDDLE)
            k.vpshufd(value, value, SWAP_MIDDLE)

    def store_total(self, k: Builder, destination: Mem, total: Reg) -> None:
        upper = k.vector("upper").x
        k.vextracti128(upper, total, 1)
        k.vpaddd(total.x, total.x, upper)
        super().store_total(k, destination, total)

    def extend_range(self, k: Builder, low: Reg, high: Reg, floats: Reg) -> None:
        VectorEngine.extend_range(self, k, low, high, floats)

    def replace_unless(self, k: Builder, value: Reg, other: Reg, mask: Reg) -> None:
        k.vpblendvb(value, other, value, mask)

    def load_interleaved(self, k: Builder, even: Mem, odd: Mem) -> Reg:
        first, second = k.vector("even"), k.vector("odd")
        k.vbroadcasti128(first, even)
        k.vbroadcasti128(second, odd)
        lower, upper = self.interleave(k, first, second, 1)
        k.vpblendd(lower, lower, upper, 0xF0)
        return lower

    def load_as_ints(self, k: Builder, source: Mem) -> list[Reg]:
        values = [k.vector("codes") for _ in range(4)]
        for i, value in enumerate(values):
            k.vpmovzxbd(value, (source + 8 * i).sized(8))
        return values

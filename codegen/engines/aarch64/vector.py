"""The shared vector steps on AArch64."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...builder import Builder
from ...ir import Mem, Reg
from ...spec import StructView
from ..arm.isa import bare
from ..arm.vector import NeonVectors
from ..vector import FLOAT_255, Op

# Each with the size of its elements.
_MNEMONICS = {
    Op.AND: ("and", 1),
    Op.OR: ("orr", 1),
    Op.XOR: ("eor", 1),
    Op.MAX_U8: ("umax", 1),
    Op.MIN_U8: ("umin", 1),
    Op.ADD_I16: ("add", 2),
    Op.ADD_SATURATING_I16: ("sqadd", 2),
    Op.SUBTRACT_I16: ("sub", 2),
    Op.SHIFT_LEFT_I16: ("shl", 2),
    Op.ADD_I32: ("add", 4),
    Op.SUBTRACT_I32: ("sub", 4),
    Op.SUBTRACT_SATURATING_I32: ("sqsub", 4),
    Op.MULTIPLY_I32: ("mul", 4),
    Op.SHIFT_LEFT_I32: ("shl", 4),
    Op.SHIFT_RIGHT_I32: ("sshr", 4),
    Op.ADD_SHIFTED_RIGHT_I32: ("ssra", 4),
    Op.SHIFT_ROUNDING_I32: ("srshl", 4),
    Op.MULTIPLY_FRACTION_I32: ("sqrdmulh", 4),
    Op.MAX_I32: ("smax", 4),
    Op.MAX_U32: ("umax", 4),
    Op.I32_TO_F32: ("scvtf", 4),
    Op.TRUNCATE_F32: ("fcvtzs", 4),
    Op.ADD_F32: ("fadd", 4),
    Op.SUBTRACT_F32: ("fsub", 4),
    Op.MULTIPLY_F32: ("fmul", 4),
    Op.DIVIDE_F32: ("fdiv", 4),
    Op.SQUARE_ROOT_F32: ("fsqrt", 4),
    Op.MAX_F32: ("fmax", 4),
    Op.MIN_F32: ("fmin", 4),
}
_SCALAR = {1: "b", 2: "h", 4: "s", 8: "d", 16: "q"}
_WHOLE = {1: "b16", 2: "h8", 4: "s4", 8: "d2"}
_HALF = {1: "b8", 2: "h4", 4: "s2"}


def _whole(value: Reg, element: int) -> Reg:
    view: Reg = getattr(value, _WHOLE[element])
    return view


def _half(value: Reg, element: int, upper: bool) -> Reg:
    view: Reg = getattr(value, (_WHOLE if upper else _HALF)[element])
    return view


class AArch64Vectors(NeonVectors):
    def zero(self, k: Builder, name: str) -> Reg:
        value = k.vector(name)
        k.movi(value.s4, 0)
        return value

    def constant(self, k: Builder, name: str, bits: int) -> Reg:
        value = k.vector(name)
        k.dup(value.s4, k.load("bits", bits).w)
        return value

    def splat(self, k: Builder, name: str, source: Mem) -> Reg:
        value = k.vector(name)
        k.ld1r([value.s4], bare(k, source))
        return value

    def copy(self, k: Builder, name: str, value: Reg) -> Reg:
        copy = k.vector(name)
        k.mov(copy, value.b16).is_copy = True
        return copy

    def load(self, k: Builder, name: str, source: Mem, size: int | None = None) -> Reg:
        value = k.vector(name)
        k.ldr(getattr(value, _SCALAR[size or 16]), source)
        return value

    def store(
        self, k: Builder, destination: Mem, value: Reg, start: int = 0, size: int | None = None
    ) -> None:
        size = size or 16
        piece = getattr(value, _SCALAR[size])
        if start:
            k.st1([piece[start // size]], bare(k, destination))
        else:
            k.str(piece, destination)

    def operate_on_registers(self, k: Builder, op: Op, *operands: Reg | int) -> None:
        mnemonic, element = _MNEMONICS[op]
        k.emit(mnemonic, *(_whole(o, element) if isinstance(o, Reg) else o for o in operands))

    def add_product(self, k: Builder, value: Reg, source: Reg | Mem, splat: Reg) -> None:
        vector = self.load(k, source.note, source) if isinstance(source, Mem) else source
        k.mla(value.s4, vector.s4, splat.s4)

    def at_least(self, k: Builder, value: Reg, other: Reg) -> Reg:
        mask = k.vector("at_least")
        k.cmhs(mask, value, other)
        return mask

    def replace_unless(self, k: Builder, value: Reg, other: Reg, mask: Reg) -> None:
        k.bif(value, other, mask)

    def add_bytes(self, k: Builder, total: Reg, codes: Reg) -> None:
        k.uaddlp(codes.h8, codes)
        k.uadalp(total.s4, codes.h8)

    def store_total(self, k: Builder, destination: Mem, total: Reg) -> None:
        k.addv(total.s, total.s4)
        k.str(total.s, destination)

    def widening(self, k: Builder, mnemonic: str, element: int, upper: bool, *sources: Reg) -> Reg:
        wide, halves = k.vector("wide"), (_half(source, element, upper) for source in sources)
        k.emit(mnemonic + "2" * upper, _whole(wide, 2 * element), *halves)
        return wide

    def widen_half(self, k: Builder, value: Reg, element: int, upper: bool, is_mask: bool) -> Reg:
        return self.widening(k, "sxtl" if is_mask else "uxtl", element, upper, value)

    def add_half(self, k: Builder, total: Reg, value: Reg, element: int, upper: bool) -> None:
        total = _whole(total, 2 * element)
        k.emit("uaddw" + "2" * upper, total, total, _half(value, element, upper))

    def load_as_words(self, k: Builder, words: Reg, source: Mem, is_signed: bool) -> None:
        k.ldr(words.d, source)
        k.emit("sxtl" if is_signed else "uxtl", words.h8, words.b8)

    def extract(self, k: Builder, result: Reg, low: Reg, high: Reg, start: int) -> None:
        if start:
            k.ext(result.b16, low.b16, high.b16, start)
        else:
            k.mov(result.b16, low.b16)

    def narrow_pair(
        self, k: Builder, low: Reg, high: Reg, element: int, is_signed: bool = False
    ) -> Reg:
        mnemonic = "sqxtn" if is_signed or element == 4 else "sqxtun"
        k.emit(mnemonic, _half(low, element // 2, False), _whole(low, element))
        if not low.same(high):
            k.emit(mnemonic + "2", _whole(low, element // 2), _whole(high, element))
        return low

    def rounder(self, k: Builder, fits_int32: bool = False) -> Callable[[Reg], None]:
        limit = None if fits_int32 else self.constant(k, "limit", FLOAT_255)

        def round_floats(value: Reg) -> None:
            if limit:
                k.fminnm(value.s4, value.s4, limit.s4)
            k.fcvtns(value.s4, value.s4)

        return round_floats

    def floats_to_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> list[Reg]:
        for value in values:
            k.fcvtns(value.s4, value.s4)
        return self.ints_to_codes(k, values, output)

    def load_interleaved(self, k: Builder, even: Mem, odd: Mem) -> Reg:
        first = self.load(k, "even", even, 8)
        k.zip1(first, first, self.load(k, "odd", odd, 8))
        return first

    def interleave(self, k: Builder, even: Reg, odd: Reg, element: int) -> tuple[Reg, Reg]:
        lower = k.vector("mixed")
        for zip_, result in ((k.zip1, lower), (k.zip2, even)):
            zip_(*(_whole(value, element) for value in (result, even, odd)))
        return lower, even


class AArch64AddingVectors(AArch64Vectors):
    """Rounds by adding, for loops in which fcvtns would queue for the multiplier's pipe."""

    def floats_to_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> list[Reg]:
        return NeonVectors.floats_to_codes(self, k, values, output)

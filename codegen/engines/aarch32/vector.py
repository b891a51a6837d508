"""The shared vector steps on ARMv7 NEON."""

from __future__ import annotations

from collections.abc import Callable

from ...builder import Builder
from ...ir import Mem, Reg
from ..arm.isa import bare
from ..arm.vector import NeonVectors
from ..vector import Op
from .isa import single

_MNEMONICS = {
    Op.AND: "vand",
    Op.OR: "vorr",
    Op.XOR: "veor",
    Op.MAX_U8: "vmax.u8",
    Op.MIN_U8: "vmin.u8",
    Op.ADD_I16: "vadd.i16",
    Op.ADD_SATURATING_I16: "vqadd.s16",
    Op.SUBTRACT_I16: "vsub.i16",
    Op.SHIFT_LEFT_I16: "vshl.i16",
    Op.ADD_I32: "vadd.i32",
    Op.SUBTRACT_I32: "vsub.i32",
    Op.SUBTRACT_SATURATING_I32: "vqsub.s32",
    Op.MULTIPLY_I32: "vmul.i32",
    Op.SHIFT_LEFT_I32: "vshl.i32",
    Op.SHIFT_RIGHT_I32: "vshr.s32",
    Op.ADD_SHIFTED_RIGHT_I32: "vsra.s32",
    Op.SHIFT_ROUNDING_I32: "vrshl.s32",
    Op.MULTIPLY_FRACTION_I32: "vqrdmulh.s32",
    Op.MAX_I32: "vmax.s32",
    Op.MAX_U32: "vmax.u32",
    Op.I32_TO_F32: "vcvt.f32.s32",
    Op.TRUNCATE_F32: "vcvt.s32.f32",
    Op.ADD_F32: "vadd.f32",
    Op.SUBTRACT_F32: "vsub.f32",
    Op.MULTIPLY_F32: "vmul.f32",
    Op.MAX_F32: "vmax.f32",
    Op.MIN_F32: "vmin.f32",
}
# NEON lacks these, so VFP takes the lanes one at a time. It keeps denormals.
_BY_LANE = {Op.DIVIDE_F32: "vdiv.f32", Op.SQUARE_ROOT_F32: "vsqrt.f32"}
_MAGIC = 0x4B400000  # 1.5 * 2^23


class AArch32Vectors(NeonVectors):
    def zero(self, k: Builder, name: str) -> Reg:
        value = k.vector(name)
        k.vmov_i32(value, 0)
        return value

    def constant(self, k: Builder, name: str, bits: int) -> Reg:
        value = k.vector(name)
        k.vdup_32(value, k.load("bits", bits))
        return value

    def splat(self, k: Builder, name: str, source: Mem) -> Reg:
        value = k.vector(name)
        k.vld1_32([value.all], bare(k, source))
        return value

    def copy(self, k: Builder, name: str, value: Reg) -> Reg:
        copy = k.vector(name)
        k.vmov(copy, value).is_copy = True
        return copy

    def load(self, k: Builder, name: str, source: Mem, size: int | None = None) -> Reg:
        value = k.vector(name)
        if size is None or size == 16:
            k.vld1_8([value], bare(k, source))
        elif size == 8:
            k.vld1_8([value.lo], bare(k, source))
            k.vmov_i32(value.hi, 0)
        else:
            k.emit(f"vld1.{8 * size}", [value.all], bare(k, source))
        return value

    def store(
        self, k: Builder, destination: Mem, value: Reg, start: int = 0, size: int | None = None
    ) -> None:
        half = value.lo if start < 8 else value.hi
        if size in (1, 2, 4):
            k.emit(f"vst1.{8 * size}", [half[start % 8 // size]], bare(k, destination))
        else:
            k.vst1_8([half if size == 8 else value], bare(k, destination))

    def operate_on_registers(self, k: Builder, op: Op, *operands: Reg | int) -> None:
        if op not in _BY_LANE:
            k.emit(_MNEMONICS[op], *operands)
            return
        vectors = [operand for operand in operands if isinstance(operand, Reg)]
        if not vectors[0].same(vectors[1]):  # writing a lane counts as reading the others
            k.vmov(vectors[0], vectors[1]).is_copy = True
        for lane in range(self.lanes):
            k.emit(_BY_LANE[op], *(single(vector, lane) for vector in vectors))

    def add_product(self, k: Builder, value: Reg, source: Reg | Mem, splat: Reg) -> None:
        vector = self.load(k, source.note, source) if isinstance(source, Mem) else source
        k.vmla_i32(value, vector, splat)

    def at_least(self, k: Builder, value: Reg, other: Reg) -> Reg:
        mask = k.vector("at_least")
        k.vcge_u8(mask, value, other)
        return mask

    def replace_unless(self, k: Builder, value: Reg, other: Reg, mask: Reg) -> None:
        k.vbif(value, other, mask)

    def add_bytes(self, k: Builder, total: Reg, codes: Reg) -> None:
        k.vpaddl_u8(codes, codes)
        k.vpadal_u16(total, codes)

    def store_total(self, k: Builder, destination: Mem, total: Reg) -> None:
        k.vadd_i32(total.lo, total.lo, total.hi)
        k.vpadd_i32(total.lo, total.lo, total.lo)
        self.store(k, destination, total, size=4)

    def widening(self, k: Builder, mnemonic: str, element: int, upper: bool, *sources: Reg) -> Reg:
        wide, halves = k.vector("wide"), (source.hi if upper else source.lo for source in sources)
        k.emit(f"{mnemonic}{8 * element}", wide, *halves)
        return wide

    def widen_half(self, k: Builder, value: Reg, element: int, upper: bool, is_mask: bool) -> Reg:
        return self.widening(k, "vmovl.s" if is_mask else "vmovl.u", element, upper, value)

    def add_half(self, k: Builder, total: Reg, value: Reg, element: int, upper: bool) -> None:
        k.emit(f"vaddw.u{8 * element}", total, total, value.hi if upper else value.lo)

    def load_as_words(self, k: Builder, words: Reg, source: Mem, is_signed: bool) -> None:
        k.vld1_8([words.lo], bare(k, source))
        k.emit("vmovl.s8" if is_signed else "vmovl.u8", words, words.lo)

    def extract(self, k: Builder, result: Reg, low: Reg, high: Reg, start: int) -> None:
        if start:
            k.vext_8(result, low, high, start)
        else:
            k.vmov(result, low)

    def narrow_pair(
        self, k: Builder, low: Reg, high: Reg, element: int, is_signed: bool = False
    ) -> Reg:
        mnemonic = f"vqmovn.s{8 * element}" if is_signed or element == 4 else "vqmovun.s16"
        k.emit(mnemonic, low.lo, low)
        if not low.same(high):
            k.emit(mnemonic, low.hi, high)
        return low

    def rounder(self, k: Builder, fits_int32: bool = False) -> Callable[[Reg], None]:
        """ARMv7 converts only towards zero, so this rounds by adding too."""
        magic = self.constant(k, "magic", _MAGIC)

        def round_floats(value: Reg) -> None:
            k.vadd_f32(value, value, magic)  # NEON's only NaN is positive
            k.vqsub_s32(value, value, magic)

        return round_floats

    def load_interleaved(self, k: Builder, even: Mem, odd: Mem) -> Reg:
        both = k.vector("mixed")
        k.vld1_8([both.lo], bare(k, even))
        k.vld1_8([both.hi], bare(k, odd))
        k.vzip_8(both.lo, both.hi)
        return both

    def interleave(self, k: Builder, even: Reg, odd: Reg, element: int) -> tuple[Reg, Reg]:
        if element == 8:
            k.vswp(even.hi, odd.lo)
        else:
            k.emit(f"vzip.{8 * element}", even, odd)
        return even, odd

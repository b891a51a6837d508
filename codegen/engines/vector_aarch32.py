"""The shared vector steps on ARMv7 NEON."""

from __future__ import annotations

from collections.abc import Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from ..isa.arm import bare
from ..spec import StructView
from .vector import VectorEngine, pairs


class AArch32Vectors(VectorEngine):
    width = 16

    def zero(self, k: Builder, name: str) -> Reg:
        value = k.vector(name)
        k.vmov_i32(value, 0)
        return value

    def load(self, k: Builder, name: str, source: Mem) -> Reg:
        value = k.vector(name)
        k.vld1_8([value], bare(k, source))
        return value

    def splat(self, k: Builder, name: str, source: Mem) -> Reg:
        value = k.vector(name)
        k.vld1_32([value.all], bare(k, source))
        return value

    def store(
        self, k: Builder, destination: Mem, value: Reg, start: int = 0, size: int | None = None
    ) -> None:
        half = value.lo if start < 8 else value.hi
        if size == 4:
            k.vst1_32([half[start // 4 % 2]], bare(k, destination))
        else:
            k.vst1_8([half if size == 8 else value], bare(k, destination))

    def xor(self, k: Builder, value: Reg, other: Reg) -> None:
        k.veor(value, value, other)

    def add_ints(self, k: Builder, value: Reg, other: Reg) -> None:
        k.vadd_i32(value, value, other)

    def add_product(self, k: Builder, value: Reg, source: Mem, splat: Reg) -> None:
        vector = self.load(k, source.note, source)
        k.vmla_i32(value, vector, splat)

    def to_float(self, k: Builder, value: Reg) -> None:
        k.vcvt_f32_s32(value, value)

    def multiply_floats(self, k: Builder, value: Reg, other: Reg) -> None:
        k.vmul_f32(value, value, other)

    def add_floats(self, k: Builder, value: Reg, other: Reg) -> None:
        k.vadd_f32(value, value, other)

    def _apply(self, k: Builder, mnemonic: str, values: Sequence[Reg], source: Mem) -> None:
        constant = self.load(k, source.note, source)
        for value in values:
            k.emit(mnemonic, value, value, constant)

    def clamp_floats(self, k: Builder, values: Sequence[Reg], output: StructView) -> None:
        self._apply(k, "vmax.f32", values, output.low)
        self._apply(k, "vmin.f32", values, output.high)

    def _narrow(self, k: Builder, mnemonic: str, values: Sequence[Reg]) -> list[Reg]:
        for low, high in pairs(values):
            k.emit(mnemonic, low.lo, low)
            if not low.same(high):
                k.emit(mnemonic, low.hi, high)
        return list(values[::2])

    def to_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> list[Reg]:
        # ARMv7 converts only towards zero, but its additions round to nearest even.
        self._apply(k, "vadd.f32", values, output.magic)
        self._apply(k, "vqsub.s32", values, output.magic_less_zero_point)
        codes = self._narrow(k, "vqmovun.s16", self._narrow(k, "vqmovn.s32", values))
        self._apply(k, "vmax.u8", codes, output.min)
        self._apply(k, "vmin.u8", codes, output.max)
        self._apply(k, "veor", codes, output.flip)
        return codes

    def add_bytes(self, k: Builder, total: Reg, source: Mem, flip: Reg, mask: Reg | None) -> None:
        codes = self.load(k, "codes", source)
        k.veor(codes, codes, flip)
        if mask is not None:
            k.vand(codes, codes, mask)
        k.vpaddl_u8(codes, codes)
        k.vpadal_u16(total, codes)

    def store_total(self, k: Builder, destination: Mem, total: Reg) -> None:
        k.vadd_i32(total.lo, total.lo, total.hi)
        k.vpadd_i32(total.lo, total.lo, total.lo)
        self.store(k, destination, total, size=4)

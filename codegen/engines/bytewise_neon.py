"""The bytewise steps on ARMv7 and AArch64."""

from __future__ import annotations

from ..builder import Builder
from ..ir import Mem, Reg
from ..isa.arm import bare
from .bytewise import BytewiseEngine

_SCALAR = {1: "b", 4: "s", 8: "d", 16: "q"}
_WHOLE = {1: "b16", 2: "h8", 4: "s4", 8: "d2"}
_HALF = {1: "b8", 2: "h4", 4: "s2"}


def _whole(value: Reg, element: int) -> Reg:
    view: Reg = getattr(value, _WHOLE[element])
    return view


def _half(value: Reg, element: int, upper: bool) -> Reg:
    view: Reg = getattr(value, (_WHOLE if upper else _HALF)[element])
    return view


class AArch64Bytewise(BytewiseEngine):
    def load(self, k: Builder, name: str, source: Mem, size: int) -> Reg:
        value = k.vector(name)
        k.ldr(getattr(value, _SCALAR[size]), source)
        return value

    def _store_byte(self, k: Builder, destination: Mem, value: Reg) -> None:
        k.str(value.b, destination)

    def copy(self, k: Builder, name: str, value: Reg) -> Reg:
        copy = k.vector(name)
        k.mov(copy, value.b16).is_copy = True
        return copy

    def maximum(self, k: Builder, best: Reg, other: Reg) -> None:
        k.umax(best, best, other)

    def at_least(self, k: Builder, value: Reg, other: Reg) -> Reg:
        mask = k.vector("at_least")
        k.cmhs(mask, value, other)
        return mask

    def replace_unless(self, k: Builder, value: Reg, other: Reg, mask: Reg) -> None:
        k.bif(value, other, mask)

    def widen_half(self, k: Builder, value: Reg, element: int, upper: bool, is_mask: bool) -> Reg:
        wide, mnemonic = k.vector("wide"), ("sxtl" if is_mask else "uxtl") + "2" * upper
        k.emit(mnemonic, _whole(wide, 2 * element), _half(value, element, upper))
        return wide

    def add_half(self, k: Builder, total: Reg, value: Reg, element: int, upper: bool) -> None:
        total = _whole(total, 2 * element)
        k.emit("uaddw" + "2" * upper, total, total, _half(value, element, upper))

    def load_interleaved(self, k: Builder, even: Mem, odd: Mem) -> Reg:
        first = self.load(k, "even", even, 8)
        k.zip1(first, first, self.load(k, "odd", odd, 8))
        return first

    def interleave(self, k: Builder, even: Reg, odd: Reg, element: int) -> tuple[Reg, Reg]:
        lower = k.vector("mixed")
        for zip_, result in ((k.zip1, lower), (k.zip2, even)):
            zip_(*(_whole(value, element) for value in (result, even, odd)))
        return lower, even


class AArch32Bytewise(BytewiseEngine):
    def load(self, k: Builder, name: str, source: Mem, size: int) -> Reg:
        value = k.vector(name)
        if size == 16:
            k.vld1_8([value], bare(k, source))
        elif size == 8:
            k.vld1_8([value.lo], bare(k, source))
            k.vmov_i32(value.hi, 0)
        else:
            k.emit(f"vld1.{8 * size}", [value.all], bare(k, source))
        return value

    def _store_byte(self, k: Builder, destination: Mem, value: Reg) -> None:
        k.vst1_8([value.lo[0]], bare(k, destination))

    def copy(self, k: Builder, name: str, value: Reg) -> Reg:
        copy = k.vector(name)
        k.vmov(copy, value).is_copy = True
        return copy

    def maximum(self, k: Builder, best: Reg, other: Reg) -> None:
        k.vmax_u8(best, best, other)

    def at_least(self, k: Builder, value: Reg, other: Reg) -> Reg:
        mask = k.vector("at_least")
        k.vcge_u8(mask, value, other)
        return mask

    def replace_unless(self, k: Builder, value: Reg, other: Reg, mask: Reg) -> None:
        k.vbif(value, other, mask)

    def widen_half(self, k: Builder, value: Reg, element: int, upper: bool, is_mask: bool) -> Reg:
        wide = k.vector("wide")
        k.emit(
            f"vmovl.{'s' if is_mask else 'u'}{8 * element}", wide, value.hi if upper else value.lo
        )
        return wide

    def add_half(self, k: Builder, total: Reg, value: Reg, element: int, upper: bool) -> None:
        k.emit(f"vaddw.u{8 * element}", total, total, value.hi if upper else value.lo)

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

"""The float steps on x86."""

from __future__ import annotations

from ...builder import Builder
from ...ir import Reg
from ..floats import FloatEngine, Test
from ..mac import Tile
from .isa import MASK
from .simd import Simd

_MIRRORED = {"==": 0, ">": 1}  # predicates of cmpps, for the operands in the other order
_SWAP_NEIGHBOURS, _SWAP_PAIRS = 0b10_11_00_01, 0b01_00_11_10  # of four elements


class Sse2Floats(FloatEngine):
    tile = Tile(4, 8)

    def pick(self, k: Builder, a: Reg, test: Test, b: Reg, yes: Reg, no: Reg) -> Reg:
        holds = k.vector("holds")
        Simd(k).cmpps(holds, b, a, _MIRRORED[test])
        return self._blend(k, holds, yes, no)

    def _blend(self, k: Builder, holds: Reg, yes: Reg, no: Reg) -> Reg:
        picked = self.vectors.copy(k, "picked", yes)
        self.vectors.replace_unless(k, picked, no, holds)
        return picked

    def exchanged(self, k: Builder, value: Reg, size: int) -> Reg:
        other = k.vector("exchanged")
        Simd(k).pshufd(other, value, {4: _SWAP_NEIGHBOURS, 8: _SWAP_PAIRS}[size])
        return other


class Avx2Floats(Sse2Floats):
    tile = Tile(6, 16)

    def _blend(self, k: Builder, holds: Reg, yes: Reg, no: Reg) -> Reg:
        k.vpblendvb(holds, no, yes, holds)
        return holds

    def exchanged(self, k: Builder, value: Reg, size: int) -> Reg:
        if size < 16:
            return super().exchanged(k, value, size)
        other = k.vector("exchanged")
        k.vperm2i128(other, value, value, 1)
        return other


class Avx512Floats(Sse2Floats):
    tile = Tile(8, 32)

    def pick(self, k: Builder, a: Reg, test: Test, b: Reg, yes: Reg, no: Reg) -> Reg:
        picked = k.vector("picked")
        k.vcmpps(MASK, b, a, _MIRRORED[test])
        k.vblendmps(picked, no, yes)
        return picked

    def exchanged(self, k: Builder, value: Reg, size: int) -> Reg:
        if size < 16:
            return super().exchanged(k, value, size)
        other = k.vector("exchanged")
        k.vshufi32x4(other, value, value, {16: _SWAP_NEIGHBOURS, 32: _SWAP_PAIRS}[size])
        return other

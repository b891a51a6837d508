"""The float steps on ARMv7 NEON."""

from __future__ import annotations

from ...builder import Builder
from ...ir import Reg
from ..arm.floats import NeonFloats
from ..floats import Test
from ..mac import Tile

_TESTS = {"==": "vceq.f32", ">": "vcgt.f32"}


class AArch32Floats(NeonFloats):
    tile = Tile(4, 8)  # that of the plain C kernel, which stands in for it when a denormal turns up
    traits = ("flushes_denormals",)

    def pick(self, k: Builder, a: Reg, test: Test, b: Reg, yes: Reg, no: Reg) -> Reg:
        picked = k.vector("picked")
        k.emit(_TESTS[test], picked, a, b)
        k.vbsl(picked, yes, no)
        return picked

    def exchanged(self, k: Builder, value: Reg, size: int) -> Reg:
        other = k.vector("exchanged")
        if size == 8:
            k.vext_8(other, value, value, 8)
        else:
            k.vrev64_32(other, value)
        return other

    def add_product(self, k: Builder, total: Reg, weights: Reg, value: Reg) -> None:
        k.vmla_f32(total, weights, value)  # it rounds the product first, unlike vfma

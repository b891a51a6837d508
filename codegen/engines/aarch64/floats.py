"""The float steps on AArch64."""

from __future__ import annotations

from ...builder import Builder
from ...ir import Reg
from ..arm.floats import NeonFloats
from ..floats import Test
from ..mac import Tile

_TESTS = {"==": "fcmeq", ">": "fcmgt"}


class AArch64Floats(NeonFloats):
    tile = Tile(5, 16)
    has_spare_registers = True

    def pick(self, k: Builder, a: Reg, test: Test, b: Reg, yes: Reg, no: Reg) -> Reg:
        picked = k.vector("picked")
        k.emit(_TESTS[test], picked.s4, a.s4, b.s4)
        k.bsl(picked, yes, no)
        return picked

    def exchanged(self, k: Builder, value: Reg, size: int) -> Reg:
        other = k.vector("exchanged")
        if size == 8:
            k.ext(other, value, value, 8)
        else:
            k.rev64(other.s4, value.s4)
        return other

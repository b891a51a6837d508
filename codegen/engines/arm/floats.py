"""The float steps that are the same on both ARM architectures."""

from __future__ import annotations

from ...builder import Builder
from ...ir import Mem, Reg
from ..floats import FLOAT, FloatEngine


class NeonFloats(FloatEngine):
    """The GEMM's loads move their own pointers on."""

    def take_value(self, k: Builder, row: Reg, start: int) -> Reg:
        return self.vectors.splat(k, "value", Mem(row, post=FLOAT))

    def take_weights(self, k: Builder, w: Reg, start: int) -> Reg:
        return self.vectors.load(k, "weights", Mem(w, post=self.vectors.width))

    def move_on(self, k: Builder, pointer: Reg, size: int) -> None:
        return

"""The vector steps that are the same on both ARM architectures."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from ...builder import Builder
from ...ir import Mem, Reg
from ...spec import StructView
from ..vector import Op, ShiftingVectors


class NeonVectors(ShiftingVectors):
    width = 16

    @abstractmethod
    def widening(self, k: Builder, mnemonic: str, element: int, upper: bool, *sources: Reg) -> Reg:
        """An instruction that takes half of each source, and gives elements of twice the size."""

    @abstractmethod
    def operate_on_registers(self, k: Builder, op: Op, *operands: Reg | int) -> None: ...

    @abstractmethod
    def narrow_pair(
        self, k: Builder, low: Reg, high: Reg, element: int, is_signed: bool = False
    ) -> Reg:
        """`is_signed` makes int8 in place of uint8."""

    def again(self, k: Builder, name: str, source: Mem, loaded: Reg) -> Reg:
        """The small cores take two cycles to load a vector."""
        return self.copy(k, name, loaded)

    def operate(self, k: Builder, op: Op, result: Reg, *sources: Reg | Mem | int) -> None:
        loaded = [self.load(k, s.note, s) if isinstance(s, Mem) else s for s in sources]
        self.operate_on_registers(k, op, result, *loaded)

    def floats_to_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> list[Reg]:
        """Rounds by adding, since an addition rounds to the nearest even."""
        steps = {Op.ADD_F32: output.magic, Op.SUBTRACT_SATURATING_I32: output.magic_less_zero_point}
        return self.words_to_codes(k, self.narrow(k, self.update_all(k, values, steps), 4), output)

"""The steps of the elementwise kernels that differ between instruction sets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from ..spec import StructView
from .vector import VectorEngine

Adder = Callable[[Reg, Reg], Reg]

FLOAT_255 = 0x437F0000


class ElementwiseEngine(ABC):
    """Codes are unsigned here. A method that returns a function loads its constants at once,
    before the loop, and the function emits the step itself."""

    lookup_block: int  # bytes

    def __init__(self, vectors: VectorEngine) -> None:
        self.vectors = vectors

    @abstractmethod
    def constant(self, k: Builder, name: str, bits: int) -> Reg:
        """32 bits, in every lane."""

    @abstractmethod
    def rounder(self, k: Builder) -> Callable[[Reg], None]:
        """Rounds floats to int32, leaving room to add a zero point. NaN gives 255 or more."""

    @abstractmethod
    def widen(self, k: Builder, source: Mem) -> list[Reg]:
        """One vector's worth of bytes, as four vectors of int32."""

    @abstractmethod
    def narrow(self, k: Builder, values: Sequence[Reg]) -> Reg:
        """Four vectors of int32 as one of saturated codes. It undoes the order of `multiplier`."""

    def restore_order(self, k: Builder, codes: Reg) -> None:
        """Follows `narrow` where its vectors were in the order of memory."""
        return

    @abstractmethod
    def clamp(self, k: Builder, codes: Reg, low: Reg, high: Reg) -> None: ...

    @abstractmethod
    def extend_range(self, k: Builder, low: Reg, high: Reg, floats: Reg) -> None:
        """Bounds that start at -0 and 0 grow to hold `floats`. A NaN stays in one of them.

        Compared as integers, which flush nothing, the highest float is the signed maximum and the
        lowest is the unsigned maximum.
        """

    @abstractmethod
    def table_reader(self, k: Builder, table: Reg) -> Callable[[Mem, Mem], None]:
        """Looks up `lookup_block` bytes of its first argument, and stores them at its second."""

    @abstractmethod
    def multiplier(self, k: Builder, args: StructView) -> Callable[[Reg, Reg], list[Reg]]:
        """(a - a_zero_point) * (b - b_zero_point), as four vectors of int32."""

    @abstractmethod
    def adder(self, k: Builder, args: StructView) -> Adder:
        """The saturated codes of a + b, as `qk_add_args` defines them."""

    def quick_adder(self) -> Callable[[Builder, StructView], Adder] | None:
        """A shorter `adder`, if there is one, for the arguments whose `quick` is set."""
        return None

"""The steps of the kernels that add and multiply codes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from ..builder import Builder
from ..ir import Reg
from ..spec import StructView
from .vector import VectorEngine

Adder = Callable[[Reg, Reg], Reg]


class BinaryEngine(ABC):
    """Codes are unsigned here. Each method loads its constants at once, before the loop, and
    returns a function that emits the step itself."""

    def __init__(self, vectors: VectorEngine) -> None:
        self.vectors = vectors

    @abstractmethod
    def multiplier(self, k: Builder, args: StructView) -> Callable[[Reg, Reg], list[Reg]]:
        """(a - a_zero_point) * (b - b_zero_point), as four vectors of int32 in `widen`'s order."""

    @abstractmethod
    def adder(self, k: Builder, args: StructView) -> Adder:
        """The saturated codes of a + b, as `qk_add_args` defines them."""

    def quick_adder(self) -> Callable[[Builder, StructView], Adder] | None:
        """A shorter `adder`, if there is one, for the arguments whose `quick` is set."""
        return None

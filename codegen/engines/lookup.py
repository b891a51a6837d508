"""The step of the kernel that looks codes up in a table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from ..builder import Builder
from ..ir import Mem, Reg
from .vector import VectorEngine


class LookupEngine(ABC):
    block: int  # bytes in one step

    def __init__(self, vectors: VectorEngine) -> None:
        self.vectors = vectors

    @abstractmethod
    def table_reader(self, k: Builder, table: Reg) -> Callable[[Mem, Mem], None]:
        """Prepares the table now, and returns the step, which takes its source and destination."""


# Replaces each of a vector's first 16 bytes by the byte of another vector that it numbers.
Shuffle = Callable[[Builder, Reg, Reg], None]

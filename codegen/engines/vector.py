"""The vector steps that many recipes share: moving data, and turning sums into codes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

from ..builder import Builder
from ..ir import Mem, Reg
from ..spec import StructView


class VectorEngine(ABC):
    """Arithmetic is on 32-bit lanes, in place. `output` is a view of `qk_output`."""

    width: int  # bytes

    @property
    def lanes(self) -> int:
        return self.width // 4

    @abstractmethod
    def zero(self, k: Builder, name: str) -> Reg: ...

    @abstractmethod
    def load(self, k: Builder, name: str, source: Mem) -> Reg: ...

    @abstractmethod
    def splat(self, k: Builder, name: str, source: Mem) -> Reg:
        """Four bytes from memory, in every lane."""

    @abstractmethod
    def store(
        self, k: Builder, destination: Mem, value: Reg, start: int = 0, size: int | None = None
    ) -> None:
        """Store `size` bytes (4 or more, a power of two) from `start`, a multiple of it."""

    @abstractmethod
    def xor(self, k: Builder, value: Reg, other: Reg) -> None: ...

    @abstractmethod
    def add_ints(self, k: Builder, value: Reg, other: Reg) -> None: ...

    @abstractmethod
    def add_product(self, k: Builder, value: Reg, source: Mem, splat: Reg) -> None:
        """value += the vector at `source` * splat, modulo 2^32."""

    @abstractmethod
    def to_float(self, k: Builder, value: Reg) -> None: ...

    @abstractmethod
    def multiply_floats(self, k: Builder, value: Reg, other: Reg) -> None: ...

    @abstractmethod
    def add_floats(self, k: Builder, value: Reg, other: Reg) -> None: ...

    @abstractmethod
    def clamp_floats(self, k: Builder, values: Sequence[Reg], output: StructView) -> None: ...

    def limit_for_rounding(self, k: Builder, values: Sequence[Reg], output: StructView) -> None:
        """Make floats of any size safe for `to_codes`. Only x86 does not saturate by itself."""
        return

    @abstractmethod
    def to_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> list[Reg]:
        """Round floats, add the zero point and clamp. Four vectors become one, in order."""

    @abstractmethod
    def add_bytes(self, k: Builder, total: Reg, source: Mem, flip: Reg, mask: Reg | None) -> None:
        """Add the unsigned bytes of `(source ^ flip) & mask` to `total`, in any of its lanes."""

    @abstractmethod
    def store_total(self, k: Builder, destination: Mem, total: Reg) -> None:
        """Store the sum that `add_bytes` gathered, as an int32."""

    def store_span(
        self, k: Builder, destination: Mem, vectors: Sequence[Reg], start: int, size: int
    ) -> None:
        """Store `size` bytes from `start` of the vectors laid end to end."""
        done = 0
        while done < size:
            index, offset = divmod(start + done, self.width)
            piece = self.width
            while piece > size - done or offset % piece:
                piece //= 2
            self.store(k, destination + done, vectors[index], offset, piece)
            done += piece

    def copier(self, k: Builder, size: Reg, most: int, unit: int) -> Callable[[Reg, Reg], None]:
        """Copies `size` bytes, from 1 to `most` and a multiple of `unit`, using up both pointers.

        The source must be readable for a vector more.
        """
        return lambda to, source: copy_bytes(k, to, source, k.load("left", size), unit)


def pairs(values: Sequence[Reg]) -> Iterator[tuple[Reg, Reg]]:
    """Neighbours, two by two; an odd one out pairs with itself."""
    for i in range(0, len(values), 2):
        yield values[i], values[min(i + 1, len(values) - 1)]


def copy_bytes(k: Builder, destination: Reg, source: Reg, size: Reg, unit: int = 1) -> None:
    """Copy a few `unit`s of bytes, touching no others. All three registers are used up."""

    def move(piece: int, last: bool = False) -> None:
        k.store(Mem(destination, size=piece), k.load("piece", Mem(source, size=piece)))
        for pointer in () if last else (source, destination):
            k.advance(pointer, piece)

    with k.while_at_least("words", size, k.word):
        move(k.word)
    for piece in (4, 2, 1):
        if unit <= piece < k.word:
            with k.when(f"copy{piece}", size, "&", piece):
                move(piece, last=piece == unit)

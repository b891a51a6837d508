"""The vector steps that recipes and other engines share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto

from ..builder import Builder
from ..ir import Mem, Reg
from ..spec import StructView

LANE = 16  # bytes; a wider vector widens, narrows and interleaves each such lane by itself
FLOAT_255 = 0x437F0000

# Puts the bytes of narrowed vectors in the order in which they are to be stored.
Reorder = Callable[[Builder, Sequence[Reg]], None]


class Op(Enum):
    """What is done to every element alike. Integers wrap, unless the name says otherwise."""

    AND = auto()
    OR = auto()
    XOR = auto()
    MAX_U8 = auto()
    MIN_U8 = auto()
    ADD_I16 = auto()
    ADD_SATURATING_I16 = auto()
    SUBTRACT_I16 = auto()
    SHIFT_LEFT_I16 = auto()
    ADD_I32 = auto()
    SUBTRACT_I32 = auto()
    SUBTRACT_SATURATING_I32 = auto()
    MULTIPLY_I32 = auto()
    SHIFT_LEFT_I32 = auto()
    SHIFT_RIGHT_I32 = auto()
    ADD_SHIFTED_RIGHT_I32 = auto()  # to what the result held
    SHIFT_ROUNDING_I32 = auto()  # left by each lane's own distance, or right and half up
    MULTIPLY_FRACTION_I32 = auto()  # the product / 2^31, rounded half up
    MAX_I32 = auto()
    MAX_U32 = auto()
    I32_TO_F32 = auto()
    TRUNCATE_F32 = auto()  # to int32
    ADD_F32 = auto()
    SUBTRACT_F32 = auto()
    MULTIPLY_F32 = auto()
    DIVIDE_F32 = auto()
    SQUARE_ROOT_F32 = auto()
    MAX_F32 = auto()
    MIN_F32 = auto()


class VectorEngine(ABC):
    """A step that returns nothing works in place, on its first vector.

    `element` is the size in bytes of the elements that go in. `output` is a view of `qk_output`.
    """

    width: int  # bytes

    @property
    def lanes(self) -> int:
        """How many 32-bit elements a vector holds."""
        return self.width // 4

    # Making and moving vectors

    @abstractmethod
    def zero(self, k: Builder, name: str) -> Reg: ...

    @abstractmethod
    def constant(self, k: Builder, name: str, bits: int) -> Reg:
        """32 bits, in every lane."""

    @abstractmethod
    def splat(self, k: Builder, name: str, source: Mem) -> Reg:
        """Four bytes from memory, in every lane."""

    @abstractmethod
    def copy(self, k: Builder, name: str, value: Reg) -> Reg: ...

    @abstractmethod
    def load(self, k: Builder, name: str, source: Mem, size: int | None = None) -> Reg:
        """A vector, or one that starts with `size` bytes: 1, or a power of two from 4 up."""

    def again(self, k: Builder, name: str, source: Mem, loaded: Reg) -> Reg:
        """Another register with the vector that `loaded` has from `source`."""
        return self.load(k, name, source)

    @abstractmethod
    def store(
        self, k: Builder, destination: Mem, value: Reg, start: int = 0, size: int | None = None
    ) -> None:
        """Store the first byte, or `size` (a power of two from 4 up) from a multiple of that."""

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

    # Arithmetic

    @abstractmethod
    def operate(self, k: Builder, op: Op, result: Reg, *sources: Reg | Mem | int) -> None:
        """Only the last source may be in memory. A number is the distance of a shift."""

    def update(self, k: Builder, op: Op, value: Reg, other: Reg | Mem | int) -> None:
        self.operate(k, op, value, value, other)

    def operand(self, k: Builder, source: Mem) -> Reg | Mem:
        """The vector at `source`, ready to be the last source of many operations."""
        return self.load(k, source.note, source)

    def update_all(self, k: Builder, values: Iterable[Reg], steps: dict[Op, Mem]) -> list[Reg]:
        """Take every value through the steps, each of which has its other source in memory."""
        values = list(values)
        for op, source in steps.items():
            other = self.operand(k, source)
            for value in values:
                self.update(k, op, value, other)
        return values

    def xor(self, k: Builder, value: Reg, other: Reg) -> None:
        self.update(k, Op.XOR, value, other)

    def add_ints(self, k: Builder, value: Reg, other: Reg | Mem) -> None:
        self.update(k, Op.ADD_I32, value, other)

    def to_float(self, k: Builder, value: Reg) -> None:
        self.operate(k, Op.I32_TO_F32, value, value)

    def multiply_floats(self, k: Builder, value: Reg, other: Reg) -> None:
        self.update(k, Op.MULTIPLY_F32, value, other)

    def clamp(self, k: Builder, codes: Reg, low: Reg, high: Reg) -> None:
        """Of unsigned bytes."""
        self.update(k, Op.MAX_U8, codes, low)
        self.update(k, Op.MIN_U8, codes, high)

    def clamp_floats(self, k: Builder, values: Sequence[Reg], output: StructView) -> None:
        self.update_all(k, values, {Op.MAX_F32: output.low, Op.MIN_F32: output.high})

    def extend_range(self, k: Builder, low: Reg, high: Reg, floats: Reg) -> None:
        """Bounds that start at -0 and 0 grow to hold `floats`. A NaN stays in one of them.

        Compared as integers, which flush nothing, the highest float is the signed maximum and the
        lowest is the unsigned maximum.
        """
        self.update(k, Op.MAX_U32, low, floats)
        self.update(k, Op.MAX_I32, high, floats)

    @abstractmethod
    def add_product(self, k: Builder, value: Reg, source: Reg | Mem, splat: Reg) -> None:
        """value += source * splat, modulo 2^32."""

    @abstractmethod
    def at_least(self, k: Builder, value: Reg, other: Reg) -> Reg:
        """A mask of the unsigned bytes where value >= other."""

    @abstractmethod
    def replace_unless(self, k: Builder, value: Reg, other: Reg, mask: Reg) -> None: ...

    @abstractmethod
    def add_bytes(self, k: Builder, total: Reg, codes: Reg) -> None:
        """Add the unsigned bytes, which it uses up, to `total`, in any of its lanes."""

    @abstractmethod
    def store_total(self, k: Builder, destination: Mem, total: Reg) -> None:
        """Store the sum that `add_bytes` gathered, as an int32."""

    # Widening

    @abstractmethod
    def widen_half(self, k: Builder, value: Reg, element: int, upper: bool, is_mask: bool) -> Reg:
        """Half of the elements at twice the size: a mask is repeated, and all else gets zeros."""

    def widen(
        self, k: Builder, values: Sequence[Reg], element: int, count: int, is_mask: bool = False
    ) -> list[Reg]:
        """The first `count` halves of the values."""
        return [
            self.widen_half(k, values[i // 2], element, i % 2 == 1, is_mask) for i in range(count)
        ]

    @abstractmethod
    def add_half(self, k: Builder, total: Reg, value: Reg, element: int, upper: bool) -> None:
        """Add half of the unsigned elements to those of `total`, which are twice the size."""

    def add_widened(
        self, k: Builder, totals: Sequence[Reg], values: Sequence[Reg], element: int
    ) -> None:
        for i, total in enumerate(totals):
            self.add_half(k, total, values[i // 2], element, i % 2 == 1)

    @abstractmethod
    def load_as_words(self, k: Builder, words: Reg, source: Mem, is_signed: bool) -> None:
        """Half a vector's worth of bytes, as 16-bit elements in the order of memory."""

    def load_as_ints(self, k: Builder, source: Mem) -> list[Reg]:
        """A vector's worth of unsigned bytes, as four vectors of int32 in the order of memory."""
        return self.widen(k, self.widen(k, [self.load(k, "codes", source)], 1, 2), 2, 4)

    # Narrowing, which undoes the order of `widen`

    @abstractmethod
    def narrow_pair(self, k: Builder, low: Reg, high: Reg, element: int) -> Reg:
        """Saturates int32 to int16, or int16 to uint8, into `low`. The two may be the same."""

    def narrow(self, k: Builder, values: Sequence[Reg], element: int) -> list[Reg]:
        return [self.narrow_pair(k, low, high, element) for low, high in pairs(values)]

    def narrow_to_bytes(self, k: Builder, ints: Sequence[Reg]) -> Reg:
        """Four vectors of int32, as one of saturated unsigned bytes."""
        return self.narrow(k, self.narrow(k, ints, 4), 2)[0]

    # Making codes. Four vectors become one, in the order that narrowing leaves.

    @abstractmethod
    def rounder(self, k: Builder, fits_int32: bool = False) -> Callable[[Reg], None]:
        """Loads its constants now, and returns a step that rounds floats to int32.

        That leaves room to add a zero point, and NaN gives 255 or more. With `fits_int32`, the
        caller has seen to both.
        """

    def limit_for_rounding(self, k: Builder, values: Sequence[Reg], output: StructView) -> None:
        """Make floats of any size safe for `floats_to_codes`, if that does not saturate."""
        return

    @abstractmethod
    def floats_to_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> list[Reg]:
        """Round to the nearest even, add the zero point and clamp."""

    def ints_to_codes(self, k: Builder, values: Sequence[Reg], output: StructView) -> list[Reg]:
        """Add the zero point and clamp."""
        zero_point = self.operand(k, output.zero_point)
        for low, high in pairs(values):
            self.update(k, Op.ADD_SATURATING_I16, self.narrow_pair(k, low, high, 4), zero_point)
        return self.words_to_codes(k, values[::2], output)

    def words_to_codes(self, k: Builder, words: Sequence[Reg], output: StructView) -> list[Reg]:
        """Clamp int16 elements that have the zero point in them."""
        codes = (self.narrow_pair(k, low, high, 2) for low, high in pairs(words))
        steps = {Op.MAX_U8: output.min, Op.MIN_U8: output.max, Op.XOR: output.flip}
        return self.update_all(k, codes, steps)

    # Reordering

    def restore_order(self, k: Builder, codes: Sequence[Reg]) -> None:
        """After narrowing from int32 to bytes, if the int32 were in the order of memory."""
        return

    @abstractmethod
    def load_interleaved(self, k: Builder, even: Mem, odd: Mem) -> Reg:
        """Half a vector of bytes from each address, taken in turn."""

    @abstractmethod
    def interleave(self, k: Builder, even: Reg, odd: Reg, element: int) -> tuple[Reg, Reg]:
        """The elements of both, taken in turn. Both are used up."""


class ShiftingVectors(VectorEngine):
    """It can store any lane of 1, 2, 4 or 8 bytes, and move bytes from one vector to another."""

    @abstractmethod
    def extract(self, k: Builder, result: Reg, low: Reg, high: Reg, start: int) -> None:
        """A vector's worth of bytes from `start`, of the two laid end to end."""

    def shift_down(self, k: Builder, vectors: Sequence[Reg], size: int) -> None:
        """Drop the first `size` bytes of the vectors laid end to end."""
        whole, rest = divmod(size, self.width)
        for result, low, high in zip(
            vectors, vectors[whole:], [*vectors[whole + 1 :], vectors[-1]], strict=False
        ):
            self.extract(k, result, low, high, rest)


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

    with k.while_at_least("words", size, k.word, low_bits_only=True):
        move(k.word)
    for piece in (4, 2, 1):
        if unit <= piece < k.word:
            with k.when(f"copy{piece}", size, "&", piece):
                move(piece, last=piece == unit)

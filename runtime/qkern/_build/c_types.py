"""The C types that can cross between Python and the library."""

from __future__ import annotations

from typing import NamedTuple


class Scalar(NamedTuple):
    """`narrow` and `wide` are its `struct` codes where a pointer has 4 bytes, and 8."""

    narrow: str
    wide: str

    def code(self, word: int) -> str:
        return self.narrow if word == 4 else self.wide


class Text(NamedTuple):
    """An array of `char`."""

    length: int


class Array(NamedTuple):
    element: CType
    length: int


class Struct(NamedTuple):
    name: str
    fields: dict[str, CType]
    pointees: tuple[tuple[str, str], ...] = ()  # fields that are pointers, each with what to


CType = Scalar | Text | Array | Struct

POINTER = Scalar("I", "Q")
# Plain `int`, `long` and `char` are missing because their size or their sign varies by platform.
SCALARS = {
    "bool": Scalar("?", "?"),
    "int8_t": Scalar("b", "b"),
    "uint8_t": Scalar("B", "B"),
    "int16_t": Scalar("h", "h"),
    "uint16_t": Scalar("H", "H"),
    "int32_t": Scalar("i", "i"),
    "uint32_t": Scalar("I", "I"),
    "int64_t": Scalar("q", "q"),
    "uint64_t": Scalar("Q", "Q"),
    "ptrdiff_t": Scalar("i", "q"),
    "intptr_t": Scalar("i", "q"),
    "size_t": POINTER,
    "uintptr_t": POINTER,
    "float": Scalar("f", "f"),
    "double": Scalar("d", "d"),
}

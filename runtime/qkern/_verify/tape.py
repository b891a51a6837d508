"""Writes recorded calls as bytes, for runtime/guest/board/player.c to make again.

    tape:   | data, which cases share | the cases of each kernel |
    cases:  count, and for each: count, and each call
    call:   where its function's name is, and a GROUP of its arguments
    value:  a tag, and what that needs: see the functions

Every number is a LEB128 varint. A struct is a GROUP of its fields, which the player lays out, so
one tape serves every size of pointer and either order of bytes.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

WORD = 0  # stands for the size of a pointer
GROUP, TEXT, ARRAY, POINTER, HANDLE, NEW_HANDLE, TARGET = range(16, 23)


class Place(NamedTuple):
    """Stands for where some bytes lie in the tape, plus `bias`."""

    data: bytes
    bias: int = 0


Tokens = list[int | Place]


def number(size: int, value: int) -> Tokens:
    """Its tag is its size."""
    return [size, 2 * value if value >= 0 else -2 * value - 1]


def group(alignment: int, values: Sequence[Tokens]) -> Tokens:
    return [GROUP, alignment, len(values), *itertools.chain.from_iterable(values)]


def text(size: int, value: str) -> Tokens:
    return [TEXT, size, Place(value.encode() + b"\0")]


def array(element_size: int, size: int, content: bytes | None, checksum: int | None) -> Tokens:
    """A pointer to memory of its own. `checksum` is of what the call must leave there."""
    source = 0 if content is None else Place(content, bias=1)
    return [ARRAY, element_size, size, source, *([0] if checksum is None else [1, checksum])]


def call(function: str, arguments: Sequence[Tokens]) -> Tokens:
    return [Place(function.encode() + b"\0"), *group(WORD, arguments)]


def counted(items: Sequence[Tokens]) -> Tokens:
    return [len(items), *itertools.chain.from_iterable(items)]


def write(kernels: Mapping[str, Tokens]) -> tuple[bytes, dict[str, int]]:
    """The tape, and where each kernel's cases start."""
    pieces = {
        token.data for tokens in kernels.values() for token in tokens if isinstance(token, Place)
    }
    tape, places, longer = bytearray(), dict[bytes, int](), None
    for piece in sorted(pieces, reverse=True):  # so one follows another that it is the start of
        if longer is None or not longer.startswith(piece):
            places[longer := piece] = len(tape)
            tape += piece
        places[piece] = places[longer]
    starts = {}
    for name, tokens in kernels.items():
        cases = bytes(
            _varints(t if isinstance(t, int) else places[t.data] + t.bias for t in tokens)
        )
        if cases not in places:
            places[cases] = len(tape)
            tape += cases
        starts[name] = places[cases]
    return bytes(tape), starts


def _varints(numbers: Iterable[int]) -> Iterator[int]:
    for value in numbers:
        while value >= 0x80:
            yield value & 0x7F | 0x80
            value >>= 7
        yield value

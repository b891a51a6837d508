"""The library's structs, constants and functions, read from its headers so none is typed twice."""

from __future__ import annotations

import ctypes
from functools import cache

from .c_types import Struct
from .declarations import Headers
from .records import DataModel, Record
from .toolchain import GUEST_SOURCES, Sources

GUEST_HEADER = GUEST_SOURCES / "guest.h"
SINGLES_HEADER = GUEST_SOURCES / "singles.h"
_HOST = DataModel(ctypes.sizeof(ctypes.c_void_p), ctypes.alignment(ctypes.c_int64))
_RESULTS = {
    "?": ctypes.c_bool,
    "b": ctypes.c_int8,
    "B": ctypes.c_uint8,
    "h": ctypes.c_int16,
    "H": ctypes.c_uint16,
    "i": ctypes.c_int32,
    "I": ctypes.c_uint32,
    "q": ctypes.c_int64,
    "Q": ctypes.c_uint64,
}


def guest_headers(sources: Sources) -> Headers:
    return Headers([*sources.interface_headers(), SINGLES_HEADER, GUEST_HEADER])


HEADERS = guest_headers(Sources.bundled())
CONSTANTS = HEADERS.constants


@cache
def record(name: str, word: int) -> Record:
    """The struct `name`, where a pointer has `word` bytes.

    On i686, 4 means both the host and an ARM guest, which align 64-bit fields differently. So the
    headers place such fields where the two agree, and a test holds them to that.
    """
    return record_of(HEADERS.structs[name], word)


def record_of(struct: Struct, word: int) -> Record:
    return Record(struct, _HOST if word == _HOST.word else DataModel(word, 8))


def declare_functions(library: ctypes.CDLL) -> None:
    """Tells ctypes the signatures of the library's functions."""
    for name, declared in HEADERS.functions.items():
        if declared.header.parent != GUEST_SOURCES:
            function = getattr(library, name)
            # Every parameter is a pointer or an integer, and ctypes takes both as a pointer.
            function.argtypes = [ctypes.c_void_p] * len(declared.parameters)
            result = declared.returns and _RESULTS[declared.returns.code(_HOST.word)]
            function.restype = ctypes.c_char_p if declared.result == "const char *" else result

"""The C API's structs, constants and functions, read from its header so none is typed twice."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from .toolchain import GUEST_SOURCES, Sources

_CODES = {"float": "f", "double": "d", "uint8_t": "B", "uint32_t": "I", "int64_t": "q"}
_CODES |= dict.fromkeys(("int32_t", "qkern_dtype", "qkern_status"), "i")


class Record:
    """A C struct for one pointer size. Fields that `pack` is not given are zero."""

    def __init__(self, body: str, word: int) -> None:
        self.offsets: dict[str, int] = {}
        layout, alignment = "=", 1
        for declaration in filter(str.strip, body.split(";")):
            ctype, names = declaration.replace("const ", "").split(None, 1)
            for name in names.replace(" ", "").split(","):
                if ctype == "char" and "[" in name:
                    name, length = name.rstrip("]").split("[")
                    code, size = f"{length}s", 1
                else:
                    code = "" if "*" in name else _CODES.get(ctype, "")
                    code = code or {4: "I", 8: "Q"}[word]
                    code = code.lower() if ctype == "ptrdiff_t" and "*" not in name else code
                    size = struct.calcsize("=" + code)
                alignment = max(alignment, size)
                layout += "x" * (-struct.calcsize(layout) % size)
                self.offsets[name.strip("*")] = struct.calcsize(layout)
                layout += code
        self.layout = struct.Struct(layout + "x" * (-struct.calcsize(layout) % alignment))

    def pack(self, **values: float) -> bytes:
        try:
            return self.layout.pack(*(dict.fromkeys(self.offsets, 0) | values).values())
        except struct.error:
            name = max(values, key=lambda name: abs(values[name]))
            raise ValueError(f"{name} is {values[name]}, too large for this target") from None

    def unpack(self, data: bytes) -> dict[str, Any]:
        values = self.layout.unpack_from(data)
        texts = [v.partition(b"\0")[0].decode() if isinstance(v, bytes) else v for v in values]
        return dict(zip(self.offsets, texts, strict=True))


class Headers:
    def __init__(self, files: Iterable[Path]) -> None:
        text = "".join(file.read_text(encoding="utf-8") for file in files)
        text = re.sub(r"/\*.*?\*/|^#[^\n]*", "", text, flags=re.DOTALL | re.MULTILINE)
        self.structs: dict[str, str] = dict(
            re.findall(r"typedef struct (\w+) \{(.*?)\}", text, re.S)
        )
        self.constants: dict[str, int] = {}
        for body in re.findall(r"enum \{(.*?)\}", text, re.DOTALL):
            value = -1
            for name, given in re.findall(r"(\w+)(?: = (\d+))?", body):
                self.constants[name] = value = int(given) if given else value + 1
        # name -> parameter types, for the functions that return a status or nothing
        self.functions: dict[str, list[str]] = {
            name: [re.sub(r"\w+$", "", item.strip()).strip() for item in parameters.split(",")]
            for name, parameters in re.findall(
                r"QKERN_API (?:qkern_status|void) (\w+)\((.*?)\)", text, re.DOTALL
            )
        }


def guest_headers(sources: Sources) -> Headers:
    return Headers([*sorted(sources.include.glob("*.h")), GUEST_SOURCES / "guest.h"])


HEADERS = guest_headers(Sources.bundled())
CONSTANTS = HEADERS.constants


@cache
def record(name: str, word: int) -> Record:
    return Record(HEADERS.structs[name], word)

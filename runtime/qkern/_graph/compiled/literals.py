"""Values as C source, which means the same in either byte order."""

from __future__ import annotations

import math

import numpy as np

from ..._backends.backend import Array

# What an input or an output may hold, and the C type of an element.
ELEMENT_TYPES = {
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("u", "") for bits in (8, 16, 32, 64)},
    "bool": "uint8_t",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "float32": "float",
    "float64": "double",
}

# Three digits always end an escape. Two question marks could start a trigraph.
_ESCAPES = [
    chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
    for byte in range(256)
]
_BYTES_IN_LINE, _NUMBERS_IN_LINE = 64, 8


def string(text: str | bytes) -> str:
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return '"' + data.decode("latin-1").translate(_ESCAPES) + '"'


def real(value: float, is_float32: bool = True) -> str:
    if is_float32:
        with np.errstate(over="ignore"):
            value = float(np.float32(value))
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "-" * (value < 0) + "INFINITY"
    if not is_float32:
        return repr(float(value))
    digits = f"{value:.9g}"
    return digits + ".0" * digits.lstrip("-").isdigit() + "f"


def array(name: str, values: Array) -> str:
    """A definition with the array's elements, which must not be none.

    Bytes are written as a string, which compilers read many times faster than numbers, and in far
    less memory.
    """
    values = values.reshape(-1)
    size = values.dtype.itemsize
    if values.dtype.kind == "c":  # each of its two parts has a byte order of its own
        return array(name, values.view(f"f{size // 2}"))
    if values.dtype == np.float32 and np.isfinite(values).all():
        ctype, items = "float", [real(value) for value in values.tolist()]
    elif size > 1:
        ctype, items = f"uint{8 * size}_t", [hex(bits) for bits in values.view(f"u{size}").tolist()]
    else:
        data = values.tobytes()
        lines = (
            string(data[at : at + _BYTES_IN_LINE]) for at in range(0, len(data), _BYTES_IN_LINE)
        )
        return f"static _Alignas(8) const uint8_t {name}[] =\n  " + "\n  ".join(lines) + ";\n"
    lines = (
        ", ".join(items[at : at + _NUMBERS_IN_LINE])
        for at in range(0, len(items), _NUMBERS_IN_LINE)
    )
    return f"static const {ctype} {name}[] = {{\n  " + ",\n  ".join(lines) + "};\n"

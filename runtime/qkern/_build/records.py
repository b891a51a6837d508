"""Turns Python values into the bytes of a C struct, and back."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from .c_types import Array, CType, Scalar, Struct, Text


class DataModel(NamedTuple):
    word: int  # the size of a pointer
    widest_alignment: int  # that of double and int64_t in a struct: 4 on i686, and elsewhere 8


class _Number:
    def __init__(self, ctype: Scalar, model: DataModel) -> None:
        self.code = ctype.code(model.word)
        self.size = struct.calcsize("=" + self.code)
        self.alignment = min(self.size, model.widest_alignment)

    def encode(self, name: str, value: Any) -> bytes:
        try:
            return struct.pack("=" + self.code, value)
        except (struct.error, OverflowError):
            if hasattr(value, "__index__") or (self.code in "fd" and isinstance(value, Real)):
                raise ValueError(f"{name} is {value}, too large for this target") from None
            raise TypeError(f"{name} cannot be {value!r}") from None

    def decode(self, data: bytes) -> Any:
        return struct.unpack("=" + self.code, data)[0]


class _Text:
    alignment = 1

    def __init__(self, ctype: Text, model: DataModel) -> None:
        self.size = ctype.length

    def encode(self, name: str, value: str | bytes) -> bytes:
        data = value.encode() if isinstance(value, str) else value
        if len(data) >= self.size:  # C looks for a zero at its end
            raise ValueError(f"{name} has {len(data)} bytes, and there is room for {self.size - 1}")
        return data.ljust(self.size, b"\0")

    def decode(self, data: bytes) -> str:
        return data.partition(b"\0")[0].decode()


class _Array:
    def __init__(self, ctype: Array, model: DataModel) -> None:
        self._element, self._length = _codec(ctype.element, model), ctype.length
        self.size: int = self._element.size * self._length
        self.alignment: int = self._element.alignment

    def encode(self, name: str, values: Sequence[Any]) -> bytes:
        element, count = self._element, len(values)
        if count > self._length:
            raise ValueError(f"{name} has {count} items, and there is room for {self._length}")
        if isinstance(element, _Number):
            try:
                return struct.pack(f"={count}{element.code}", *values).ljust(self.size, b"\0")
            except (struct.error, OverflowError):
                pass  # the slow way names the item
        elif isinstance(element, Record) and values and isinstance(values[0], bytes):
            if len(joined := b"".join(values)) == count * element.size:
                return joined.ljust(self.size, b"\0")
        items = [element.encode(f"{name}[{index}]", value) for index, value in enumerate(values)]
        return b"".join(items).ljust(self.size, b"\0")

    def decode(self, data: bytes) -> list[Any]:
        step = self._element.size
        return [self._element.decode(data[at : at + step]) for at in range(0, self.size, step)]


class Record:
    """A C struct. `layout` has an item for each field, in which an array or a struct is bytes."""

    def __init__(self, ctype: Struct, model: DataModel) -> None:
        self._name = ctype.name
        self._fields = {name: _codec(field, model) for name, field in ctype.fields.items()}
        self._compounds = {n: f for n, f in self._fields.items() if not isinstance(f, _Number)}
        self._zeros = {name: b"" if name in self._compounds else 0 for name in self._fields}
        self.alignment: int = max(field.alignment for field in self._fields.values())
        self.offsets: dict[str, int] = {}
        codes, end = "=", 0
        for name, field in self._fields.items():
            gap = -end % field.alignment
            codes += "x" * gap + (field.code if isinstance(field, _Number) else f"{field.size}s")
            self.offsets[name] = end + gap
            end += gap + field.size
        self.layout = struct.Struct(codes + "x" * (-end % self.alignment))
        self.size: int = self.layout.size

    def pack(self, /, **values: Any) -> bytes:
        """Fields that are not given, and the rest of a short array, are zero.

        An inner struct is a dict of its fields, or the bytes that its own `pack` gave.
        """
        items = self._zeros | values
        if len(items) != len(self._zeros):
            raise TypeError(f"{self._name} has no field {min(values.keys() - self._zeros.keys())}")
        for name, compound in self._compounds.items():
            if name in values:
                items[name] = compound.encode(name, values[name])
        try:
            return self.layout.pack(*items.values())
        except (struct.error, OverflowError):
            for name, value in values.items():
                self._fields[name].encode(name, value)  # one of them raises, and names the field
            raise

    def unpack(self, data: bytes) -> dict[str, Any]:
        values = dict(zip(self.offsets, self.layout.unpack_from(data), strict=True))
        for name, compound in self._compounds.items():
            values[name] = compound.decode(values[name])
        return values

    def encode(self, name: str, value: Mapping[str, Any] | bytes) -> bytes:
        """As a part of another struct."""
        if not isinstance(value, bytes):
            return self.pack(**value)
        if len(value) != self.size:
            raise ValueError(f"{name} has {len(value)} bytes, and a {self._name} has {self.size}")
        return value

    decode = unpack


_Codec = _Number | _Text | _Array | Record
_CODECS: dict[type, Any] = {Scalar: _Number, Text: _Text, Array: _Array, Struct: Record}


def _codec(ctype: CType, model: DataModel) -> _Codec:
    codec: _Codec = _CODECS[type(ctype)](ctype, model)
    return codec

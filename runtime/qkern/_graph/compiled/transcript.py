"""A back end that calls nothing: it writes the arguments that it is given as C definitions.

So encode.py alone knows what is in a step. In place of a struct's bytes and of an address it is
handed tickets, which come back as the fields of other structs.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._backends.backend import Argument, Array, Backend, Call
from ..._build import c_types
from ..._build.abi import HEADERS
from . import literals

_SPACING = 2**80  # between addresses: no field's own value is as large
_TICKET_SIZE = 16


class Created(NamedTuple):
    """An object that `<kind>_create` is to make."""

    kind: str
    ctype: str
    params: str


class Transcript(Backend):
    name, context, shares_memory, largest_buffer = "C", b"", False, 2**31

    def __init__(self) -> None:  # it has no `word`, since the C must suit every size of pointer
        self.objects: list[Created] = []
        self._structs: dict[bytes, tuple[str, dict[str, Any]]] = {}  # by their tickets
        self._addresses: list[str] = []  # as C expressions
        self._arrays: dict[object, tuple[str, Array]] = {}  # by their contents
        self._tables: dict[tuple[str, str], str] = {}  # names, by the type and the initializers

    def call(self) -> Call:
        return _TranscriptCall(self)

    def destroy(self, function: str, address: int, generation: int) -> None:
        pass

    # ---- The text ----

    @property
    def data_size(self) -> int:
        return sum(values.nbytes for _, values in self._arrays.values())

    def definitions(self) -> list[str]:
        """Each uses only those before it."""
        tables = [
            f"static const {ctype} {name}[] = {{\n  {rows}}};\n"
            for (ctype, rows), name in self._tables.items()
        ]
        return [literals.array(*item) for item in self._arrays.values()] + tables

    def array(self, values: Array) -> str:
        """Its name. Equal arrays are stored once, and so are those that repeat the same value."""
        values = np.ascontiguousarray(values).reshape(-1)
        rows = values.view(np.uint8).reshape(values.size, values.itemsize)
        content = rows[:1] if (rows == rows[:1]).all() else rows
        key = values.dtype.str, hashlib.sha256(content.data).digest()
        name, longest = self._arrays.get(key, (f"data_{len(self._arrays)}", values))
        self._arrays[key] = name, max(longest, values, key=len)
        return name

    def table(self, tickets: bytes) -> str | None:
        """The name of an array of these structs. None if the bytes are no tickets."""
        items = [tickets[at : at + _TICKET_SIZE] for at in range(0, len(tickets), _TICKET_SIZE)]
        if not items or items[0] not in self._structs:
            return None
        key = self._structs[items[0]][0], ",\n  ".join(map(self._initializer, items))
        return self._tables.setdefault(key, f"params_{len(self._tables)}")

    def fields(self, ticket: bytes) -> dict[str, Any]:
        return self._structs[ticket][1]

    def _initializer(self, ticket: bytes) -> str:
        name, fields = self._structs[ticket]
        return self._value(HEADERS.structs[name], fields)

    def _value(self, ctype: c_types.CType, value: Any) -> str:
        if isinstance(ctype, c_types.Struct):
            if not isinstance(value, Mapping):
                return self._initializer(value)
            items = {n: self._value(t, value[n]) for n, t in ctype.fields.items() if n in value}
            kept = [f".{name} = {text}" for name, text in items.items() if text not in ("0", "{0}")]
            return "{" + (", ".join(kept) or _first_field(ctype)) + "}"
        if isinstance(ctype, c_types.Array):
            return (
                "{" + (", ".join(self._value(ctype.element, item) for item in value) or "0") + "}"
            )
        if isinstance(ctype, c_types.Text):
            return literals.string(value)
        if ctype.wide in "fd":
            return literals.real(value, is_float32=ctype.wide == "f")
        return self.integer(int(value))

    def integer(self, value: int) -> str:
        """Or the address that it stands for."""
        if value < _SPACING:
            return f"{value + 1} - 1" if value == -(2**63) else f"{value}{'u' * (value >= 2**63)}"
        number, offset = divmod(value, _SPACING)
        text = self._addresses[number - 1]
        return f"(const void *)((const char *){text} + {offset})" if offset else text

    # ---- Tickets ----

    def struct_ticket(self, name: str, fields: dict[str, Any]) -> bytes:
        ticket = os.urandom(_TICKET_SIZE)  # so that no table in a model can be mistaken for one
        self._structs[ticket] = name, fields
        return ticket

    def address_ticket(self, expression: str) -> int:
        self._addresses.append(expression)
        return len(self._addresses) * _SPACING


def _first_field(ctype: c_types.CType) -> str:
    """Zero, with the braces that compilers want for what starts with an array or a struct."""
    if isinstance(ctype, c_types.Struct):
        name, first = next(iter(ctype.fields.items()))
        return f".{name} = " + ("0" if isinstance(first, c_types.Scalar) else "{0}")
    return "0"


class _TranscriptCall(Call):
    backend: Transcript

    def __init__(self, backend: Transcript) -> None:
        self.backend = backend

    def struct(self, name: str, /, **fields: Any) -> bytes:
        return self.backend.struct_ticket(name, fields)

    def address(self, array: Array, writes: bool = False, reads: bool = False) -> int:
        if not array.size:
            return 0
        return self.backend.address_ticket(f"(const void *){self.backend.array(array)}")

    def constant(self, data: bytes) -> int:
        name = self.backend.table(data)
        return self.backend.address_ticket(name) if name else super().constant(data)

    def fetch_pointer(self, function: str, *arguments: Argument) -> int:
        """Only a running program knows the object's address, so a field that holds it stays 0."""
        _, params = arguments
        assert isinstance(params, bytes)
        ctype = HEADERS.functions[function].parameters[-1].rstrip("* ")
        made = Created(function.removesuffix("_create"), ctype, str(self.backend.table(params)))
        self.backend.objects.append(made)
        return 0

    def run(self, function: str, *arguments: Argument) -> None:
        raise NotImplementedError(f"{function} cannot be written as data")

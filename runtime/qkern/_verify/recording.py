"""Records the calls that a kernel's cases make, with checksums of the reference's results.

The cases run on this CPU, whatever their kernel's target, and must give the reference's bytes. A
user's own kernel cannot run here, so the reference's bytes are put where it would have written.
"""

from __future__ import annotations

import itertools
import struct
import zlib
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .._backends.backend import Argument, Array, Backend, Call
from .._backends.native import NativeBackend, best_target
from .._build import c_types
from .._build.abi import HEADERS, SINGLES_HEADER, record, record_of
from .._build.manifest import Description
from .._build.targets import HOST_WORD
from .._errors import TargetError
from .._ops.context import using
from . import suites, tape
from .case import Case, KernelInfo, as_tuple, first_difference
from .own_kernels import OwnSuite, own_cases
from .tape import Tokens

_MOST_BYTES = 20 << 10  # in the arrays of one of qkern's cases; larger ones are left out
_MOST_OWN_BYTES = 1 << 20  # in all the cases of a user's kernel
_STREAMS = 3


class _Repeating(np.random.Generator):
    """Its arrays are the beginnings of a few sequences, so a tape holds each sequence once."""

    def __init__(self) -> None:
        super().__init__(np.random.PCG64(0))
        self._turns = itertools.cycle(range(1, _STREAMS + 1))

    def _source(self, size: Any) -> Any:
        is_one_number = size is None or not np.size(size)
        return super() if is_one_number else np.random.default_rng(next(self._turns))

    def integers(
        self, low: Any, high: Any = None, size: Any = None, *more: Any, **options: Any
    ) -> Any:
        """Only arrays of codes repeat. Others may be drawn again and again, in a search."""
        is_of_codes = type(low) is type(high) is int and 255 <= high - low <= 256
        return self._source(size if is_of_codes else None).integers(
            low, high, size, *more, **options
        )

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return self._source(size).uniform(low, high, size)


@cache
def record_kernel(kernel: KernelInfo) -> Tokens:
    """Give it no name, and kernels with one role and shape share their cases."""
    cases = suites.load()[0].get(kernel.role, lambda rng, kernel: ())(_Repeating(), kernel)
    recorded = map(_record, itertools.takewhile(lambda case: not case.is_large, cases))
    return tape.counted([tokens for tokens, size in recorded if tokens and size <= _MOST_BYTES])


def record_own_kernel(kernel: Description, suite: OwnSuite) -> Tokens:
    """As many as there is room for, or else the smallest."""
    recorded = list(map(_record, own_cases(np.random.default_rng(0), kernel, suite)))
    kept, room = [], _MOST_OWN_BYTES
    for tokens, size in recorded:
        if size <= room:
            kept.append(tokens)
            room -= size
    return tape.counted(kept or [min(recorded, key=lambda case: case[1])[0]])


def _record(case: Case) -> tuple[Tokens, int]:
    """Its calls, and the size of their inputs. None, if one of them is meant to fail."""
    with using(recorder := _Recorder()):
        result = case.run()
    if not recorder.has_run_everything:
        for view, expected in zip(as_tuple(result), as_tuple(case.expected), strict=True):
            view[...] = expected
        recorder.results = as_tuple(result)
    elif problem := first_difference(result, case.expected):
        raise TargetError(f"{recorder.name} fails {case.description}: {problem}")
    if not all(call.has_succeeded for call in recorder.calls):
        return [], 0
    calls = [call.tokens() for call in recorder.calls]
    calls += [
        tape.call(destroy, [[tape.HANDLE, n]])
        for n, destroy in enumerate(recorder.handles.values())
    ]
    size = sum(len(b.content or b"") for call in recorder.calls for b in call.buffers.values())
    return tape.counted(calls), size


@cache
def _native() -> NativeBackend:
    return NativeBackend(best_target())


class _Recorder(Backend):
    largest_buffer = NativeBackend.largest_buffer
    shares_memory = False

    def __init__(self) -> None:
        super().__init__(HOST_WORD)
        self.name, self.threads, self.has_run_everything = _native().name, 1, True
        self.target = struct.unpack_from("P", _native().context)[0]
        self.structs: dict[bytes, c_types.Struct] = {}  # for those that `void *` points to
        self.calls: list[_RecordedCall] = []
        self.handles: dict[int, str] = {}  # with the functions that destroy them
        self.results: tuple[Array, ...] | None = None  # if only these were written
        self.context = self.call().struct("qkern_context", target=self.target, threads=1)

    def call(self) -> Call:
        return _RecordedCall(self)

    def destroy(self, function: str, address: int, generation: int) -> None:
        _native().destroy(function, address, generation)


class _Buffer(NamedTuple):
    array: Array
    copy: Array  # with an address of its own, even if it is empty
    content: bytes | None  # before the call, if that is read
    writes: bool


def _in_order(array: Array) -> bytes:
    return array.astype(array.dtype.newbyteorder("<")).tobytes()


class _RecordedCall(Call):
    backend: _Recorder

    def __init__(self, backend: _Recorder) -> None:
        self.backend, self.cycles = backend, 0
        self.buffers: dict[int, _Buffer] = {}
        self.has_succeeded = False
        self._new_handle: tuple[int, int] | None = None  # where it goes, and its number

    def address(self, array: Array, writes: bool = False, reads: bool = False) -> int:
        copy = np.zeros(array.size + 1, array.dtype)
        copy[:-1] = array.reshape(-1)
        content = _in_order(array) if reads or not writes else None
        self.buffers[copy.ctypes.data] = _Buffer(array, copy, content, writes)
        return int(copy.ctypes.data)

    def own_struct(self, struct: c_types.Struct, fields: Mapping[str, Any]) -> bytes:
        self.backend.structs[data := super().own_struct(struct, fields)] = struct
        return data

    def struct(self, name: str, /, **fields: Any) -> bytes:
        self.backend.structs[data := super().struct(name, **fields)] = HEADERS.structs[name]
        return data

    def fetch_pointer(self, function: str, *arguments: Argument) -> int:
        handle, handles = super().fetch_pointer(function, *arguments), self.backend.handles
        self._new_handle = self._words[-1], len(handles)
        handles[handle] = function.removesuffix("create") + "destroy"
        return handle

    def run(self, function: str, *arguments: Argument) -> None:
        self._function = function
        self._words = [
            self.constant(item) if isinstance(item, bytes) else item for item in arguments
        ]
        self.backend.calls.append(self)
        if HEADERS.functions[function].header == SINGLES_HEADER:
            self.backend.has_run_everything = False
        else:
            _native().call().run(function, *self._words)
        self.has_succeeded = True
        for buffer in self.buffers.values():
            if buffer.writes:
                buffer.array.reshape(-1)[:] = buffer.copy[:-1]

    def tokens(self) -> Tokens:
        parameters = HEADERS.functions[self._function].parameters
        pointees = (ctype.removeprefix("const ").removesuffix(" *") for ctype in parameters)
        return tape.call(self._function, list(map(self._word, self._words, pointees)))

    def _word(self, value: int, pointee: str = "") -> Tokens:
        """No size is as large as an address."""
        if value == self.backend.target:
            return [tape.TARGET]
        if value in self.backend.handles:
            return [tape.HANDLE, list(self.backend.handles).index(value)]
        if self._new_handle and value == self._new_handle[0]:
            return [tape.NEW_HANDLE, self._new_handle[1]]
        if not (buffer := self.buffers.get(value)):
            return tape.number(tape.WORD, value)
        array, results, data = buffer.array, self.backend.results, buffer.copy[:-1].tobytes()
        if ctype := HEADERS.structs.get(pointee) or self.backend.structs.get(data):
            layout = (
                record(pointee, HOST_WORD)
                if pointee in HEADERS.structs
                else record_of(ctype, HOST_WORD)
            )
            items = (layout.unpack(data[at:]) for at in range(0, len(data), layout.size))
            return [tape.POINTER, *tape.group(1, [self._value(ctype, item) for item in items])]
        is_checked = buffer.writes and (results is None or any(array is y for y in results))
        checksum = (
            zlib.crc32(_in_order(array if results else buffer.copy[:-1])) if is_checked else None
        )
        return tape.array(array.itemsize, array.nbytes, buffer.content, checksum)

    def _value(self, ctype: c_types.CType, value: Any, pointee: str = "") -> Tokens:
        if isinstance(ctype, c_types.Text):
            return tape.text(ctype.length, value)
        if isinstance(ctype, c_types.Scalar):
            if ctype == c_types.POINTER:
                return self._word(value, pointee)
            if ctype.wide in "fd":
                value = int.from_bytes(struct.pack("<" + ctype.wide, value), "little", signed=True)
            return tape.number(_alignment(ctype), int(value))
        if isinstance(ctype, c_types.Array):
            return tape.group(
                _alignment(ctype), [self._value(ctype.element, item) for item in value]
            )
        pointees = dict(ctype.pointees)
        fields = [self._value(t, value[n], pointees.get(n, "")) for n, t in ctype.fields.items()]
        return tape.group(_alignment(ctype), fields)


def _alignment(ctype: c_types.CType) -> int:
    """As a size, which for a scalar is its own."""
    if isinstance(ctype, c_types.Scalar):
        return struct.calcsize("=" + ctype.wide) if ctype.narrow == ctype.wide else tape.WORD
    if isinstance(ctype, c_types.Text):
        return 1
    members = [ctype.element] if isinstance(ctype, c_types.Array) else ctype.fields.values()
    return max(map(_alignment, members), key=[1, 2, 4, tape.WORD, 8].index)

"""Calling the C API. Operators are written against this, and run in-process or in a guest."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .._build.abi import CONSTANTS, record, record_of
from .._build.c_types import Struct
from .._errors import TargetError

Array = NDArray[Any]
Argument = int | bytes  # bytes are passed as a pointer to a constant copy

DTYPES = {
    np.dtype(name): CONSTANTS[f"QKERN_{name.upper()}"]
    for name in ("uint8", "int8", "int32", "float32")
}
_EXCEPTIONS = {
    CONSTANTS["QKERN_INVALID_ARGUMENT"]: ValueError,
    CONSTANTS["QKERN_OUT_OF_MEMORY"]: MemoryError,
}


def failure(status: int, message: str) -> Exception:
    return _EXCEPTIONS.get(status, TargetError)(message)


class Backend(ABC):
    """One target, ready to run."""

    name: str
    context: bytes  # a qkern_context; read it after `call()`
    generation = 0  # changes when a guest restarts, which loses every handle
    largest_buffer: int
    shares_memory: bool  # with this process, so that an array's address is the same in every call
    threads = 0  # 0 follows `set_num_threads`,
    default_threads: ClassVar[int] = 0  # which leaves its argument here

    def __init__(self, word: int) -> None:
        self.word = word
        self.tensor_layout = record("qkern_tensor", word).layout

    @property
    def thread_setting(self) -> int:
        """0 if none was ever made. It takes no foreign call."""
        return self.threads or Backend.default_threads

    @abstractmethod
    def call(self) -> Call: ...

    @abstractmethod
    def destroy(self, function: str, address: int, generation: int) -> None:
        """Free a handle. The garbage collector calls this at any time, on any thread."""

    def require_room(self, name: str, size: int) -> None:
        """Refuse an impossible size before anything that large is allocated."""
        if size > self.largest_buffer:
            raise ValueError(
                f"{name} is too large for {self.name}: {size} bytes, "
                f"and the limit is {self.largest_buffer}"
            )


class Call(ABC):
    """One foreign call: name its buffers, which must be C-contiguous, and then `run` it."""

    __slots__ = ("backend", "cycles")
    backend: Backend
    cycles: float  # a guess at its work, if that is more than its buffers suggest

    @abstractmethod
    def address(self, array: Array, writes: bool = False, reads: bool = False) -> int:
        """An array is read, or else written. With both flags it is updated."""

    def constant(self, data: bytes) -> int:
        """The address of a copy."""
        return self.address(np.frombuffer(bytearray(data), np.uint8))

    @abstractmethod
    def run(self, function: str, *arguments: Argument) -> None:
        """Raises the exception that stands for a failing status."""

    def tensor(
        self,
        array: Array,
        shape: Sequence[int],
        scale: float = 1.0,
        zero_point: int = 0,
        writes: bool = False,
    ) -> bytes:
        """A qkern_tensor; `shape` is (batch, height, width, channels)."""
        address = self.address(array, writes)
        layout = self.backend.tensor_layout
        return layout.pack(address, *shape, DTYPES[array.dtype], scale, zero_point)

    def struct(self, name: str, /, **fields: Any) -> bytes:
        return record(name, self.backend.word).pack(**fields)

    def own_struct(self, struct: Struct, fields: Mapping[str, Any]) -> bytes:
        """One that no header of the library's declares."""
        return record_of(struct, self.backend.word).pack(**fields)

    def fetch(self, name: str, function: str, *arguments: Argument) -> dict[str, Any]:
        """Run a function whose last parameter receives the struct `name`."""
        layout = record(name, self.backend.word)
        result = np.zeros(-(-layout.layout.size // 8), np.uint64)
        self.run(function, *arguments, self.address(result, writes=True))
        return layout.unpack(result.tobytes())

    def fetch_pointer(self, function: str, *arguments: Argument) -> int:
        """Run a function whose last parameter receives a pointer."""
        result = np.zeros(1, f"u{self.backend.word}")
        self.run(function, *arguments, self.address(result, writes=True))
        return int(result[0])


class Handle:
    """A C object, `<kind>_create`d from the struct that `params` gives, and freed with this."""

    def __init__(self, backend: Backend, kind: str, params: Callable[[Call], bytes]) -> None:
        self._backend, self._kind, self._params = backend, kind, params
        self._create()

    def _create(self) -> None:
        backend, call = self._backend, self._backend.call()
        self._address = call.fetch_pointer(
            f"{self._kind}_create", backend.context, self._params(call)
        )
        self._generation = backend.generation
        destroy = (f"{self._kind}_destroy", self._address, self._generation)
        # Another thread may still be using it while the interpreter exits.
        weakref.finalize(self, backend.destroy, *destroy).atexit = False

    @property
    def address(self) -> int:
        if self._generation != self._backend.generation:
            self._create()
        return self._address

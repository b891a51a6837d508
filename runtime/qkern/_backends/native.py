"""The library, loaded into this process with ctypes."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from pathlib import Path

from .._build.abi import declare_functions, record
from .._build.cache import native_library
from .._build.targets import HOST_WORD
from .._errors import TargetError
from .backend import Argument, Array, Backend, Call, failure


@cache
def library() -> ctypes.CDLL:
    return load(native_library())


def load(path: Path) -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(str(path))
    except OSError as error:
        raise TargetError(f"cannot load {path}: {error}") from None
    declare_functions(loaded)
    return loaded


def best_target() -> str:
    return str(library().qkern_target_name(None).decode())


def runs_natively(name: str) -> bool:
    return not library().qkern_find_target(name.encode(), ctypes.byref(ctypes.c_void_p()))


class NativeBackend(Backend):
    largest_buffer = sys.maxsize // 2
    shares_memory = True

    def __init__(self, name: str, loaded: ctypes.CDLL | None = None) -> None:
        super().__init__(HOST_WORD)
        self.name, self.library = name, loaded or library()
        target = self.call().fetch_pointer("qkern_find_target", name.encode() + b"\0")
        self.context = record("qkern_context", HOST_WORD).pack(target=target)

    def failure(self, status: int) -> Exception:
        return failure(status, self.library.qkern_last_error().decode(errors="replace"))

    def call(self) -> Call:
        return _NativeCall(self)

    def destroy(self, function: str, address: int, generation: int) -> None:
        getattr(self.library, function)(address)


class OtherBuild(NativeBackend):
    """Another build of the library, which `set_num_threads` does not reach by itself."""

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, load(path))

    def call(self) -> Call:
        self.library.qkern_set_num_threads(self.thread_setting)
        return super().call()


class _NativeCall(Call):
    __slots__ = ("_alive",)
    backend: NativeBackend

    def __init__(self, backend: NativeBackend) -> None:
        self.backend = backend
        self._alive: list[Array] = []

    def address(self, array: Array, writes: bool = False, reads: bool = False) -> int:
        self._alive.append(array)
        try:  # a third of the cost of array.ctypes
            return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
        except (TypeError, ValueError):  # read-only, or empty
            return array.ctypes.data

    def run(self, function: str, *arguments: Argument) -> None:
        if status := getattr(self.backend.library, function)(*arguments):
            raise self.backend.failure(status)

"""Runs the C API in another process, native or emulated, with each buffer between guard pages."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._build.abi import record
from .._build.targets import Target
from .._errors import TargetError
from .backend import Argument, Array, Backend, Call, failure
from .guest_process import ARENA_SIZE, PAGE, GuestProcess
from .native import library

_CANARY = 0xC3


class GuestBackend(Backend):
    largest_buffer = ARENA_SIZE
    shares_memory = False

    def __init__(
        self, target: Target, command: Sequence[str], kind: type[GuestProcess] = GuestProcess
    ) -> None:
        super().__init__(target.word)
        self.name, self._command, self._kind = target.name, command, kind
        self.timeout = _timeout_from_environment()
        # A buffer can touch only one of its guards. The rest of its pages hold a canary.
        self.touch_front_guard = False
        self._process: GuestProcess | None = None
        self.lock = threading.RLock()
        self._lock_owner = os.getpid()
        self._garbage: list[tuple[str, int, int]] = []
        self.call()

    @property
    def context(self) -> bytes:  # type: ignore[override]
        threads = self.threads or library().qkern_num_threads()
        return record("qkern_context", self.word).pack(target=self.target, threads=threads)

    def process(self) -> GuestProcess:
        """The guest, started again if it has died."""
        if self._lock_owner != os.getpid():  # a fork may have copied the lock while it was held
            self.lock, self._lock_owner = threading.RLock(), os.getpid()
        with self.lock:
            if self._process is None or not self._process.usable:
                self._process = self._kind(self.name, self._command)
                self.generation += 1
                name = self.name.encode() + b"\0"
                self.target = self.call().fetch_pointer("qkern_find_target", name)
            while self._garbage:
                function, address, generation = self._garbage.pop()
                if generation == self.generation:
                    self._process.call(function, [address], [], self.timeout or 60)
            return self._process

    def call(self) -> Call:
        return _GuestCall(self, self.process())

    def destroy(self, function: str, address: int, generation: int) -> None:
        self._garbage.append((function, address, generation))

    def close(self) -> None:
        if self._process:
            self._process.stop()


def _timeout_from_environment() -> float | None:
    text = os.environ.get("QKERN_TIMEOUT", "")
    if text and not (text.replace(".", "", 1).isdecimal() and 0 < float(text) < 1e6):
        raise ValueError(f"QKERN_TIMEOUT is {text!r}; it must be a positive number of seconds")
    return float(text) if text else None


@dataclass(frozen=True)
class _Buffer:
    data: Array  # the caller's bytes
    writes: bool
    reads: bool
    pages: slice  # of the arena
    place: slice


class _GuestCall(Call):
    backend: GuestBackend

    def __init__(self, backend: GuestBackend, process: GuestProcess) -> None:
        self.backend, self._process = backend, process
        self._buffers: list[_Buffer] = []
        self._guards, self.cycles = [PAGE], 0

    def address(self, array: Array, writes: bool = False, reads: bool = False) -> int:
        assert array.flags.c_contiguous
        first = self._guards[-1] + PAGE
        end = first + array.nbytes + -array.nbytes % PAGE
        self.backend.require_room("the data of one call", end + PAGE)
        start = first if self.backend.touch_front_guard else end - array.nbytes
        data = array.reshape(-1).view(np.uint8)
        self._buffers.append(
            _Buffer(
                data,
                writes,
                reads or not writes,
                slice(first, end),
                slice(start, start + data.size),
            )
        )
        self._guards.append(end)
        return self._process.base + start

    def run(self, function: str, *arguments: Argument) -> None:
        words = [self.constant(item) if isinstance(item, bytes) else item for item in arguments]
        process, arena = self._process, self._process.arena
        # Emulated kernels are slow, and their work grows with their data.
        timeout = self.backend.timeout or 30 + 60 * self._guards[-1] / 2**20 + self.cycles / 1e5
        with self.backend.lock:
            if not process.usable:
                raise TargetError(f"the {self.backend.name} guest was lost by another call")
            arena[0] = self.backend.touch_front_guard  # the start of qk_guest_status
            for buffer in self._buffers:
                arena[buffer.pages] = _CANARY
                # Bytes left unwritten differ with the placement, so both cannot be right.
                unwritten = 0x5A if self.backend.touch_front_guard else 0xA5
                arena[buffer.place] = buffer.data if buffer.reads else unwritten
            if status := process.call(function, words, self._guards, timeout):
                raise failure(status, process.status()["error"])
            for buffer in self._buffers:
                self._collect(function, buffer)

    def _collect(self, function: str, buffer: _Buffer) -> None:
        arena = self._process.arena
        before = arena[buffer.pages.start : buffer.place.start]
        slack = before if before.size else arena[buffer.place.stop : buffer.pages.stop]
        if slack.tobytes().count(_CANARY) != slack.size:
            side = "before" if before.size else "after"
            raise TargetError(f"{function} on {self.backend.name} wrote {side} a buffer")
        if buffer.writes:
            buffer.data[:] = arena[buffer.place]
        elif arena[buffer.place].tobytes() != buffer.data.tobytes():
            raise TargetError(f"{function} on {self.backend.name} changed one of its inputs")

"""Runs the C API in another process, native or emulated, with each buffer between guard pages."""

from __future__ import annotations

import os
import struct
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._build.abi import CONSTANTS, record
from .._build.targets import Target
from .._errors import TargetError
from .backend import Argument, Array, Backend, Call, failure
from .guest_process import ARENA_SIZE, PAGE, GuestProcess
from .native import library

_CANARY = 0xC3
_SETTINGS = struct.Struct("=4I")  # the start of qk_guest_status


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
        self.poison = 0  # chooses the rubbish that kernels find in their registers
        # To explain a failure: every call so far, and a gap between some memory and its guard.
        self.history: list[GuestCall] | None = None
        self.allocation_gap = 0
        self.buffer_gaps: dict[tuple[int, int], int] = {}  # by the numbers of the call and buffer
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
        return GuestCall(self, self.process())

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
class Buffer:
    data: Array  # the caller's bytes
    element_size: int
    writes: bool
    reads: bool
    pages: slice  # of the arena
    place: slice


class GuestCall(Call):
    backend: GuestBackend

    def __init__(self, backend: GuestBackend, process: GuestProcess) -> None:
        self.backend, self.process = backend, process
        self.buffers: list[Buffer] = []
        self._guards, self.cycles = [CONSTANTS["QK_BUFFERS_START"]], 0

    def address(self, array: Array, writes: bool = False, reads: bool = False) -> int:
        assert array.flags.c_contiguous
        gap = self.backend.buffer_gaps.get((len(self.backend.history or ()), len(self.buffers)), 0)
        first, used = self._guards[-1] + PAGE, array.nbytes + gap
        end = first + used + -used % PAGE
        self.backend.require_room("the data of one call", end + PAGE)
        start = first + gap if self.backend.touch_front_guard else end - used
        data = array.reshape(-1).view(np.uint8)
        self.buffers.append(
            Buffer(
                data,
                array.itemsize,
                writes,
                reads or not writes,
                slice(first, end),
                slice(start, start + data.size),
            )
        )
        self._guards.append(end)
        return self.process.base + start

    def run(self, function: str, *arguments: Argument) -> None:
        words = [self.constant(item) if isinstance(item, bytes) else item for item in arguments]
        process, arena = self.process, self.process.arena
        size = self._guards[-1] - self._guards[0]
        # Emulated kernels are slow, and their work grows with their data.
        timeout = self.backend.timeout or 30 + 60 * size / 2**20 + self.cycles / 1e5
        with self.backend.lock:
            if not process.usable:
                raise TargetError(f"the {self.backend.name} guest was lost by another call")
            self._announce()
            for buffer in self.buffers:
                arena[buffer.pages] = _CANARY
                # Bytes left unwritten differ with the placement, so both cannot be right.
                unwritten = 0x5A if self.backend.touch_front_guard else 0xA5
                arena[buffer.place] = buffer.data if buffer.reads else unwritten
            if status := process.call(function, words, self._guards, timeout):
                raise failure(status, process.status()["error"])
            for buffer in self.buffers:
                self._collect(function, buffer)

    def _announce(self) -> None:
        guest, keeps_log = self.backend, self.backend.history is not None
        settings = guest.touch_front_guard, guest.allocation_gap, guest.poison, keeps_log
        _SETTINGS.pack_into(self.process.arena.data, 0, *settings)
        if guest.history is not None:
            guest.history.append(self)

    def _collect(self, function: str, buffer: Buffer) -> None:
        arena = self.process.arena
        before, after = (
            (buffer.pages.start, buffer.place.start),
            (buffer.place.stop, buffer.pages.stop),
        )
        for side, (start, stop) in {"before": before, "after": after}.items():
            if arena[start:stop].tobytes().count(_CANARY) != stop - start:
                raise TargetError(f"{function} on {self.backend.name} wrote {side} a buffer")
        if buffer.writes:
            buffer.data[:] = arena[buffer.place]
        elif arena[buffer.place].tobytes() != buffer.data.tobytes():
            raise TargetError(f"{function} on {self.backend.name} changed one of its inputs")

"""A guest program and the memory that it shares with this process. See runtime/guest/main.c."""

from __future__ import annotations

import mmap
import os
import select
import signal
import struct
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._build.abi import CONSTANTS, record
from .._errors import TargetError
from .lifeline import Lifeline

ARENA_SIZE = 1 << 30  # sparse, and small enough for a 32-bit guest
PAGE = max(mmap.PAGESIZE, 4096)
_REQUEST = struct.Struct("=48s8Q2Q")
_START_SECONDS = 60
_GLANCE_MILLISECONDS = 50


class GuestProcess:
    def __init__(self, name: str, command: Sequence[str]) -> None:
        self._name = name
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        with open(os.memfd_create("qkern"), "r+b") as memory:
            self._start(command, memory)

    def _start(self, command: Sequence[str], memory: IO[bytes]) -> None:
        memory.truncate(ARENA_SIZE)
        self.arena = np.frombuffer(mmap.mmap(memory.fileno(), ARENA_SIZE), np.uint8)
        self._spawn([*command, str(memory.fileno()), str(ARENA_SIZE)], memory)

    def _spawn(self, command: Sequence[str], memory: IO[bytes], **options: Any) -> None:
        lifeline = Lifeline()
        try:
            self._process: subprocess.Popen[bytes] = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                bufsize=0,
                pass_fds=[memory.fileno(), lifeline.far_end.fileno()],
                start_new_session=True,  # Ctrl-C is for Python to handle
                **options,
            )
        except OSError as error:
            self._errors.close()
            lifeline.close()
            raise TargetError(f"cannot start {command[0]}: {error.strerror}") from None
        self.pid, self._owner = self._process.pid, os.getpid()
        lifeline.tie(self.pid)
        self.stop = weakref.finalize(
            self, _stop, self._process, self._owner, self._errors, lifeline
        )
        self.base = self._exchange(b"", _START_SECONDS)

    @property
    def usable(self) -> bool:
        """A forked child must not talk to its parent's guest."""
        return self.stop.alive and self._owner == os.getpid()

    def status(self) -> dict[str, Any]:
        return record("qk_guest_status", 4).unpack(self.arena[:PAGE].tobytes())

    def log(self, word: int) -> list[tuple[str, bytes]]:
        """The newest entries, oldest first. See guest.h."""
        layout, count = record("qk_log_entry", word), self.status()["logged"]
        start, length = CONSTANTS["QK_LOG_START"], CONSTANTS["QK_LOG_LENGTH"]
        places = (start + i % length * layout.size for i in range(max(0, count - length), count))
        entries = (layout.unpack(self.arena[at : at + layout.size].tobytes()) for at in places)
        return [(entry["name"], bytes(entry["data"])) for entry in entries]

    def finish(self) -> None:
        """Lets the guest end by itself, which a debugger shows as a normal exit."""
        assert self._process.stdin
        self._process.stdin.close()

    def call(self, function: str, arguments: list[int], guards: list[int], timeout: float) -> int:
        words = [argument % 2**64 for argument in arguments] + [0] * (8 - len(arguments))
        request = _REQUEST.pack(function.encode(), *words, PAGE, len(guards))
        return self._exchange(request + struct.pack(f"={len(guards)}Q", *guards), timeout)

    def _exchange(self, request: bytes, timeout: float) -> int:
        try:
            if request:
                self._send(request)
            return self._receive(timeout)
        except BaseException:  # an interrupted exchange would leave the two sides out of step
            self.stop()
            raise

    def _send(self, request: bytes) -> None:
        assert self._process.stdin
        try:
            self._process.stdin.write(request)
        except BrokenPipeError:
            raise self._died() from None

    def _receive(self, timeout: float) -> int:
        return int.from_bytes(self._read(timeout), sys.byteorder, signed=True)

    def _read(self, timeout: float) -> bytes:
        """Whatever the guest writes next."""
        assert self._process.stdout
        poller = select.poll()
        poller.register(self._process.stdout, select.POLLIN)
        started = None
        while not poller.poll(_GLANCE_MILLISECONDS):
            started = self._clock() if started is None else started
            if self._clock() - started >= timeout:
                raise self._failure(f"hung for {timeout:g} s", "; QKERN_TIMEOUT sets the limit")
        if not (data := self._process.stdout.read(4096)):
            raise self._died()
        return data

    def _clock(self) -> float:
        """Seconds, less those that the guest spent waiting for a core: a busy host is no hang."""
        try:
            queued = int(Path(f"/proc/{self.pid}/schedstat").read_bytes().split()[1]) / 1e9
        except (OSError, IndexError, ValueError):
            queued = 0
        return time.monotonic() - queued

    def _died(self) -> TargetError:
        try:
            return self._ended(self._process.wait(30))
        except subprocess.TimeoutExpired:
            return self._failure("stopped answering")

    def _ended(self, code: int) -> TargetError:
        status = self.status()
        if status["breach"]:
            return TargetError(f"{status['kernel'] or 'a kernel'} {status['breach']}")
        if -code in set(signal.Signals):
            return self._failure(f"crashed with {signal.Signals(-code).name}")
        said = self._last_words()
        return self._failure(f"exited with status {code}", f": {said}" if said else "")

    def _last_words(self) -> str:
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]

    def _failure(self, what: str, detail: str = "") -> TargetError:
        kernel = self.status()["kernel"]
        where = f" in {kernel}" if kernel else ""
        return TargetError(f"the {self._name} guest {what}{where}{detail}")


def _stop(process: subprocess.Popen[bytes], owner: int, *files: Any) -> None:
    if owner == os.getpid():
        process.kill()
        process.wait()
    for file in (process.stdin, process.stdout, *files):
        if file:
            file.close()

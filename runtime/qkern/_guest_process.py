"""A guest program and the memory that it shares with this process. See src/guest/main.c."""

from __future__ import annotations

import mmap
import os
import select
import signal
import struct
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._abi import record
from ._errors import TargetError

ARENA_SIZE = 1 << 30  # sparse, and small enough for a 32-bit guest
PAGE = max(mmap.PAGESIZE, 4096)
_REQUEST = struct.Struct("<48s8Q2Q")
_START_SECONDS = 60


class GuestProcess:
    def __init__(self, name: str, command: Sequence[str]) -> None:
        self._name = name
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        with open(os.memfd_create("qkern"), "r+b") as memory:
            memory.truncate(ARENA_SIZE)
            self.arena = np.frombuffer(mmap.mmap(memory.fileno(), ARENA_SIZE), np.uint8)
            try:
                self._process = subprocess.Popen(
                    [*command, str(memory.fileno()), str(ARENA_SIZE)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._errors,
                    bufsize=0,
                    pass_fds=[memory.fileno()],
                    start_new_session=True,  # Ctrl-C is for Python to handle
                )
            except OSError as error:
                raise TargetError(f"cannot start {command[0]}: {error.strerror}") from None
        self._owner = os.getpid()
        self.stop = weakref.finalize(self, _stop, self._process, self._errors, self._owner)
        self.base = self._exchange(b"", _START_SECONDS)

    @property
    def usable(self) -> bool:
        """A forked child must not talk to its parent's guest."""
        return self.stop.alive and self._owner == os.getpid()

    def status(self) -> dict[str, Any]:
        return record("qk_guest_status", 4).unpack(self.arena[:PAGE].tobytes())

    def call(self, function: str, arguments: list[int], guards: list[int], timeout: float) -> int:
        words = [argument % 2**64 for argument in arguments] + [0] * (8 - len(arguments))
        request = _REQUEST.pack(function.encode(), *words, PAGE, len(guards))
        return self._exchange(request + struct.pack(f"<{len(guards)}Q", *guards), timeout)

    def _exchange(self, request: bytes, timeout: float) -> int:
        process = self._process
        assert process.stdin and process.stdout
        try:
            try:
                process.stdin.write(request)
            except BrokenPipeError:
                raise self._crashed() from None
            poller = select.poll()
            poller.register(process.stdout, select.POLLIN)
            if not poller.poll(1000 * timeout):
                raise self._failure(f"hung for {timeout:g} s", "; QKERN_TIMEOUT sets the limit")
            answer = process.stdout.read(8)
            if len(answer) < 8:
                raise self._crashed()
        except BaseException:  # an interrupted exchange would leave the two sides out of step
            self.stop()
            raise
        return int.from_bytes(answer, "little", signed=True)

    def _crashed(self) -> TargetError:
        try:
            code = self._process.wait(5)
        except subprocess.TimeoutExpired:
            return self._failure("stopped answering")
        if -code in set(signal.Signals):
            return self._failure(f"crashed with {signal.Signals(-code).name}")
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        return self._failure(f"exited with status {code}", f": {said}" if said else "")

    def _failure(self, what: str, detail: str = "") -> TargetError:
        kernel = self.status()["kernel"]
        where = f" in {kernel}" if kernel else ""
        return TargetError(f"the {self._name} guest {what}{where}{detail}")


def _stop(process: subprocess.Popen[bytes], errors: Any, owner: int) -> None:
    if owner == os.getpid():
        process.kill()
        process.wait()
    for file in (process.stdin, process.stdout, errors):
        if file:
            file.close()

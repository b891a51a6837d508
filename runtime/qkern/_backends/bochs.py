"""Runs the ordinary guest program in Bochs, which has the AVX-512 that QEMU lacks.

A ROM (runtime/guest/bochs) stands in for Linux. Its disk is the memory shared with this process, it
rings through Bochs's standard output, and it waits in the debugger, which reads standard input.
"""

from __future__ import annotations

import mmap
import os
import re
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import IO

import numpy as np

from .._build.cache import cached
from .._build.toolchain import GUEST_SOURCES, run
from .._errors import TargetError
from .guest_process import ARENA_SIZE, GuestProcess

CPU = "tigerlake"
_SOURCES = GUEST_SOURCES / "bochs"
_ROM_FLAGS = (
    *("-std=c11", "-O2", "-Wall", "-Wextra", "-ffreestanding", "-mgeneral-regs-only"),
    *("-mno-red-zone", "-fno-pic", "-fno-stack-protector", "-fcf-protection=none"),
    *("-nostdlib", "-static", "-Wl,--build-id=none"),
)
_MAILBOX_SIZE = 1 << 20  # the disk's layout is in machine.h
_CYLINDER = 16 * 63 * 512
_BELL = b"\a"

# No device that could reach a network, a sound server or a port is loaded.
_SETTINGS = f"""\
config_interface: textconfig
display_library: term
plugin_ctrl: speaker=0, parallel=0, serial=0, gameport=0
sound: driver=dummy
cpu: model={CPU}, ips=10000000, reset_on_triple_fault=0
memory: guest=512, host=512
romimage: file=rom
vgaromimage: file=video
pci: enabled=0
ata0-master: type=disk, path=disk, mode=flat
ata1: enabled=0
boot: disk
port_e9_hack: enabled=1
magic_break: enabled=1
panic: action=fatal
error: action=ignore
info: action=ignore
"""


def rom(compiler: Sequence[str]) -> Path:
    files = sorted(_SOURCES.glob("*.[cS]"))
    command: list[str | Path] = [*compiler, *_ROM_FLAGS, "-T", _SOURCES / "rom.ld", *files]
    key: list[str | Path] = [*compiler, *_ROM_FLAGS, *sorted(_SOURCES.glob("*.*"))]
    return cached("rom", key, lambda output: run([*command, "-o", output]))


@cache
def _debugger_flags(bochs: str) -> list[str]:
    """Bochs 3 starts its debugger only if asked. Bochs 2 always does, and refuses the flag."""
    usage = subprocess.run([bochs, "--help"], stdin=subprocess.DEVNULL, capture_output=True)
    return ["-debugger"] if b" -debugger " in usage.stdout + usage.stderr else []


class BochsProcess(GuestProcess):
    """The command is Bochs, the ROM and the guest program."""

    def _start(self, command: Sequence[str], memory: IO[bytes]) -> None:
        bochs, rom_file, program = command
        memory.seek(_MAILBOX_SIZE + ARENA_SIZE)
        memory.write(Path(program).read_bytes())
        memory.truncate((memory.tell() // _CYLINDER + 2) * _CYLINDER)
        disk = np.frombuffer(mmap.mmap(memory.fileno(), _MAILBOX_SIZE + ARENA_SIZE), np.uint8)
        self._mailbox, self.arena = disk[:_MAILBOX_SIZE], disk[_MAILBOX_SIZE:]
        with tempfile.TemporaryDirectory() as folder:  # Bochs needs these only to start
            Path(folder, "settings").write_text(_SETTINGS)
            Path(folder, "commands").write_text("c\n")
            Path(folder, "video").write_bytes(bytes(512))
            Path(folder, "rom").symlink_to(rom_file)
            Path(folder, "disk").symlink_to(f"/proc/self/fd/{memory.fileno()}")
            arguments = [bochs, "-q", *_debugger_flags(bochs), "-f", "settings", "-rc", "commands"]
            self._spawn(arguments, memory, cwd=folder, env=os.environ | {"TERM": "dumb"})

    def _send(self, request: bytes) -> None:
        letter = struct.pack("<Q", len(request)) + request
        if len(letter) > _MAILBOX_SIZE:
            raise TargetError(f"the call has too many buffers for the {self._name} guest")
        self._mailbox[: len(letter)] = np.frombuffer(letter, np.uint8)
        super()._send(b"c\n")

    def _receive(self, timeout: float) -> int:
        while _BELL not in self._read(timeout):  # the rest is the debugger's chatter
            pass
        ended, value = struct.unpack_from("<2q", self._mailbox.data)
        if ended:
            raise self._ended(value)
        return int(value)

    def _last_words(self) -> str:
        self._errors.seek(0)
        panic = re.search(r">>PANIC<< (.*)", self._errors.read().decode(errors="replace"))
        if not panic:
            return ""
        hint = "; on Debian or Ubuntu: apt install bochs-term" if "'term'" in panic[1] else ""
        return f"Bochs says: {panic[1]}{hint}"

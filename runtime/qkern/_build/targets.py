"""The targets, and the tools that build and run each of them on this machine."""

from __future__ import annotations

import platform
import shutil
import struct
import sys
from dataclasses import dataclass

from .._errors import TargetError
from .manifest import read_targets
from .toolchain import CompileError, Sources, architecture_of, host_compiler

HOST_WORD = struct.calcsize("P")
HOST_ARCHITECTURE = architecture_of(platform.machine(), HOST_WORD)


@dataclass(frozen=True)
class _Tools:
    word: int
    qemu: str
    triple: str
    debian: str


_ENTRIES = read_targets(Sources.bundled().generated)
_TOOLS = {entry.architecture: _Tools(**entry.tools) for entry in _ENTRIES if entry.tools}


@dataclass(frozen=True)
class Target:
    name: str
    summary: str
    architecture: str
    oldest_cpu: str | None

    @property
    def word(self) -> int:
        return _TOOLS[self.architecture].word if self.architecture in _TOOLS else HOST_WORD

    def compiler(self) -> list[str]:
        if self.architecture == HOST_ARCHITECTURE:
            try:
                return host_compiler()
            except CompileError as error:
                raise TargetError(str(error)) from None
        triple = _TOOLS[self.architecture].triple
        package = "gcc-" + triple.replace("_", "-")
        packages = f"{package} libc6-dev-{_TOOLS[self.architecture].debian}-cross"
        return [self.find_tool([f"{triple}-gcc"], packages)]

    def emulator(self, cpu: str | None = None) -> list[str]:
        """The command that runs a program as `cpu`, or as the oldest that has this target."""
        qemu = _TOOLS[self.architecture].qemu
        return [
            self.find_tool([qemu, f"{qemu}-static"], "qemu-user"),
            "-cpu",
            cpu or str(self.oldest_cpu),
        ]

    def find_tool(self, programs: list[str], packages: str) -> str:
        if sys.platform != "linux":
            raise TargetError(f"{self.name} can be emulated only on Linux")
        for program in programs:
            if shutil.which(program):
                return program
        raise TargetError(
            f"{self.name} needs {programs[0]}, which is not on the PATH; "
            f"on Debian or Ubuntu: apt install {packages}"
        )


TARGETS = {
    name: Target(name, summary, architecture or HOST_ARCHITECTURE, oldest_cpu)
    for name, summary, architecture, oldest_cpu, _ in _ENTRIES
}


def find_target(name: str) -> Target:
    if not isinstance(name, str):
        raise TypeError(f"a target is named by a string, not {type(name).__name__}")
    try:
        return TARGETS[name.strip().lower()]
    except KeyError:
        raise ValueError(f"unknown target {name!r}; choose from {', '.join(TARGETS)}") from None

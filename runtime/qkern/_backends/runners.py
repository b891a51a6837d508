"""How each target runs on this machine."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import ClassVar

from .._build.cache import guest_program, require_support, shared_library
from .._build.targets import HOST_ARCHITECTURE, Target
from .._build.toolchain import Sources
from .._errors import TargetError
from . import bochs
from .backend import Backend
from .guest import GuestBackend
from .native import NativeBackend, OtherBuild, runs_natively


@dataclass(frozen=True)
class Runner:
    target: Target
    emulator: tuple[str, ...]  # the command in front of the guest; empty on the real CPU

    can_be_debugged: ClassVar[bool] = True
    traps: ClassVar[bool] = False  # whether SIGILL is part of its work

    @property
    def native(self) -> bool:
        """Whether this CPU executes every instruction itself."""
        return not self.emulator

    @property
    def description(self) -> str:
        return " ".join(self.emulator) or "native"

    def guest(self, sources: Sources) -> GuestBackend:
        if sys.platform != "linux":
            raise TargetError("the guest, which verifies and emulates, runs only on Linux")
        return self.start(guest_program(self.target, sources))

    def start(self, program: Path) -> GuestBackend:
        return GuestBackend(self.target, [*self.emulator, str(program)])

    def backend(self) -> Backend:
        return NativeBackend(self.target.name) if self.native else self.guest(Sources.bundled())

    def backend_with(self, sources: Sources) -> Backend:
        """There is one for each build, so an edit takes effect at the next call."""
        built = shared_library(sources) if self.native else guest_program(self.target, sources)
        return _backend_of_build(self, built)


@cache
def _backend_of_build(runner: Runner, built: Path) -> Backend:
    return OtherBuild(runner.target.name, built) if runner.native else runner.start(built)


class _TrapRunner(Runner):
    """An AVX2 CPU, real or QEMU's, with a signal handler for the instructions that it lacks."""

    traps = True

    @property
    def native(self) -> bool:
        return False

    @property
    def description(self) -> str:
        return f"{super().description}, VNNI by trap handler"

    def start(self, program: Path) -> GuestBackend:
        return GuestBackend(self.target, [*self.emulator, str(program), self.target.name])


class _BochsRunner(Runner):
    can_be_debugged = False

    @property
    def description(self) -> str:
        return f"bochs, cpu {bochs.CPU}"

    def start(self, program: Path) -> GuestBackend:
        command = [*self.emulator, str(bochs.rom(self.target.compiler())), str(program)]
        return GuestBackend(self.target, command, bochs.BochsProcess)


def _under_qemu(target: Target) -> Runner:
    return Runner(target, tuple(target.emulator()))


def _with_traps(target: Target) -> Runner:
    has_avx2 = HOST_ARCHITECTURE == "x86_64" and runs_natively("x86_64-avx2")
    return _TrapRunner(target, () if has_avx2 else tuple(target.emulator()))


def _under_bochs(target: Target) -> Runner:
    return _BochsRunner(target, (target.find_tool(["bochs"], "bochs bochs-term"),))


_BEYOND_QEMU: dict[str, Callable[[Target], Runner]] = {
    "x86_64-avxvnni": _with_traps,
    "x86_64-avx512vnni": _under_bochs,
}


def runner_for(target: Target) -> Runner:
    """Raises TargetError, saying what to install, if the target cannot run here."""
    if target.architecture == HOST_ARCHITECTURE and runs_natively(target.name):
        return Runner(target, ())
    return emulated_runner_for(target)


def emulated_runner_for(target: Target) -> Runner:
    """The way that needs no such CPU, or no such target in the native library."""
    if sys.byteorder != "little":  # buffers are shared with the guest as they are
        raise TargetError(f"{target.name} can be emulated only on a little-endian CPU")
    runner = _BEYOND_QEMU.get(target.name, _under_qemu)(target)
    require_support(target)
    return runner

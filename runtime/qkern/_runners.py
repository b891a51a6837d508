"""How each target runs on this machine."""

from __future__ import annotations

from dataclasses import dataclass

from ._backend import Backend
from ._build import guest_program
from ._guest import GuestBackend
from ._native import NativeBackend, runs_natively
from ._targets import Target
from ._toolchain import Sources


@dataclass(frozen=True)
class Runner:
    target: Target
    emulator: tuple[str, ...]  # the command in front of the guest; empty on the real CPU

    @property
    def description(self) -> str:
        return " ".join(self.emulator) or "native"

    def guest(self, sources: Sources) -> GuestBackend:
        program = guest_program(self.target, sources)
        return GuestBackend(self.target, [*self.emulator, str(program)])

    def backend(self) -> Backend:
        return self.guest(Sources.bundled()) if self.emulator else NativeBackend(self.target.name)


def runner_for(target: Target) -> Runner:
    """Raises TargetError, saying what to install, if the target cannot run here."""
    if runs_natively(target.name):
        return Runner(target, ())
    emulator = target.emulator()
    target.compiler()
    return Runner(target, tuple(emulator))

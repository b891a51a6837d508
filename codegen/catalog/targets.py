"""The targets, best first within each architecture."""

from __future__ import annotations

from dataclasses import dataclass

from ..engines.vector import VectorEngine
from ..engines.vector_aarch32 import AArch32Vectors
from ..engines.vector_aarch64 import AArch64Vectors
from ..engines.vector_x86 import Avx2Vectors, Sse2Vectors
from ..errors import GeneratorError
from ..isa.aarch32 import AARCH32
from ..isa.aarch64 import AARCH64
from ..isa.base import Isa
from ..isa.x86 import X86_64


@dataclass(frozen=True)
class Machine:
    """What generated code may assume."""

    isa: Isa
    features: frozenset[str]  # each is detected at run time as QK_CPU_<FEATURE>
    vectors: VectorEngine
    directives: tuple[str, ...]  # tell the assembler the same
    oldest_cpu: str  # the QEMU model that verifies it


@dataclass(frozen=True)
class Target:
    name: str
    summary: str
    machine: Machine | None  # None for plain C
    base: str | None = "portable"  # supplies the kernels that this target lacks

    @property
    def identifier(self) -> str:
        return self.name.replace("-", "_")


_INTEL = (".intel_syntax noprefix",)
_ARMV7 = (".syntax unified", ".arch armv7-a", ".fpu neon", ".arm")

TARGETS = {
    target.name: target
    for target in (
        Target(
            "aarch32-neon",
            "ARMv7-A NEON",
            Machine(AARCH32, frozenset({"neon"}), AArch32Vectors(), _ARMV7, "cortex-a7"),
        ),
        Target(
            "aarch64-neon",
            "ARMv8.0 NEON",
            Machine(AARCH64, frozenset({"neon"}), AArch64Vectors(), (), "cortex-a53"),
        ),
        Target(
            "x86_64-avx2",
            "AVX2",
            Machine(X86_64, frozenset({"sse2", "avx2"}), Avx2Vectors(), _INTEL, "Haswell"),
        ),
        Target(
            "x86_64-sse2",
            "SSE2",
            Machine(X86_64, frozenset({"sse2"}), Sse2Vectors(), _INTEL, "qemu64"),
        ),
        Target("portable", "plain C", None, base=None),
    )
}


def find_target(name: str) -> Target:
    try:
        return TARGETS[name.strip().lower()]
    except KeyError:
        raise GeneratorError(f"unknown target {name!r}; choose from {', '.join(TARGETS)}") from None


def with_bases(targets: list[Target]) -> list[Target]:
    """The targets and all that they borrow kernels from, in catalog order."""
    names = set()
    for target in targets:
        name: str | None = target.name
        while name:
            names.add(name)
            name = TARGETS[name].base
    return [target for target in TARGETS.values() if target.name in names]

"""The targets, best first within each architecture."""

from __future__ import annotations

from dataclasses import dataclass

from ..engines.vector import VectorEngine
from ..engines.vector_aarch32 import AArch32Vectors
from ..engines.vector_aarch64 import AArch64Vectors
from ..engines.vector_avx512 import Avx512Vectors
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
# LLVM 14 takes sdot and smmla only with these; the kernels use nothing else of either version.
_ARMV84, _ARMV86 = (".arch armv8.4-a+crc",), (".arch armv8.6-a+crc",)
_DOT, _AVX2 = frozenset({"neon", "dot"}), frozenset({"sse2", "avx2"})

TARGETS = {
    target.name: target
    for target in (
        Target(
            "aarch32-neon",
            "ARMv7-A NEON",
            Machine(AARCH32, frozenset({"neon"}), AArch32Vectors(), _ARMV7, "cortex-a7"),
        ),
        Target(
            "aarch64-i8mm",
            "ARMv8.6 int8 matrix multiply",
            Machine(AARCH64, _DOT | {"i8mm"}, AArch64Vectors(), _ARMV86, "max"),
            base="aarch64-dot",
        ),
        Target(
            "aarch64-dot",
            "ARMv8.2 dot product",
            Machine(AARCH64, _DOT, AArch64Vectors(), _ARMV84, "cortex-a76"),
            base="aarch64-neon",
        ),
        Target(
            "aarch64-neon",
            "ARMv8.0 NEON",
            Machine(AARCH64, frozenset({"neon"}), AArch64Vectors(), (), "cortex-a53"),
        ),
        Target(
            "x86_64-avx512vnni",
            "AVX-512 VNNI",
            Machine(X86_64, _AVX2 | {"avx512vnni"}, Avx512Vectors(), _INTEL, "Haswell"),
            base="x86_64-avx2",
        ),
        Target(
            "x86_64-avxvnni",
            "AVX-VNNI",
            Machine(X86_64, _AVX2 | {"avxvnni"}, Avx2Vectors(), _INTEL, "Haswell"),
            base="x86_64-avx2",
        ),
        Target(
            "x86_64-avx2",
            "AVX2",
            Machine(X86_64, _AVX2, Avx2Vectors(), _INTEL, "Haswell"),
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

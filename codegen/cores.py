"""The core models that predictions use, and the most that each can multiply."""

from __future__ import annotations

from dataclasses import dataclass

from . import mca
from .catalog.targets import TARGETS, Target
from .errors import GeneratorError

# Models that rank kernels sensibly, each with the best targets that its core runs. Any other is
# only indicative: those of cortex-a53, a55, a510 and a9 rank well-tuned kernels backwards.
TRUSTED = {
    "cortex-a57": ("aarch64-neon", "aarch32-neon"),
    "cortex-a72": ("aarch64-neon", "aarch32-neon"),
    "neoverse-n1": ("aarch64-dot",),
    "neoverse-n2": ("aarch64-i8mm",),
    "neoverse-v2": ("aarch64-i8mm",),
    "haswell": ("x86_64-avx2",),
    "skylake": ("x86_64-avx2",),
    "alderlake": ("x86_64-avxvnni",),
    "icelake-server": ("x86_64-avx512vnni",),
    "sapphirerapids": ("x86_64-avx512vnni", "x86_64-avxvnni"),
    "znver3": ("x86_64-avx2",),
    "znver4": ("x86_64-avx512vnni",),
    "znver5": ("x86_64-avx512vnni", "x86_64-avxvnni"),
}


@dataclass(frozen=True)
class _Profile:
    cpu: str  # the model to use when none is named
    multiply: str  # the target's widest multiply, writing register {}
    macs: int  # of that instruction


_PROFILES = {
    "aarch32-neon": _Profile("cortex-a57", "vmull.s8 q{}, d30, d31", 8),
    "aarch64-neon": _Profile("neoverse-n1", "smull v{}.8h, v30.8b, v31.8b", 8),
    "aarch64-dot": _Profile("neoverse-n1", "sdot v{}.4s, v30.16b, v31.16b", 16),
    "aarch64-i8mm": _Profile("neoverse-v2", "smmla v{}.4s, v30.16b, v31.16b", 32),
    "x86_64-sse2": _Profile("znver3", "pmaddwd xmm{}, xmm15", 8),
    "x86_64-avx2": _Profile("znver3", "vpmaddubsw ymm{}, ymm15, ymm15", 32),
    "x86_64-avxvnni": _Profile("alderlake", "{{vex}} vpdpbusd ymm{}, ymm15, ymm15", 32),
    "x86_64-avx512vnni": _Profile("icelake-server", "vpdpbusd zmm{}, zmm15, zmm15", 64),
}


@dataclass(frozen=True)
class Core:
    """A model, as one target sees it."""

    name: str
    isa: str
    ceiling: float  # MAC/cycle, if it issued nothing but the target's widest multiply

    @property
    def indicative(self) -> bool:
        return self.name not in TRUSTED


def _includes(best: Target, other: Target) -> bool:
    assert best.machine and other.machine
    return best.machine.isa is other.machine.isa and best.machine.features >= other.machine.features


def core_for(target: Target, cpu: str | None = None) -> Core:
    """Raises UnsuitableCpuError if that core cannot run the target."""
    if target.machine is None:
        raise GeneratorError(f"{target.name} is written in C, and has no generated loops")
    profile, isa = _PROFILES[target.name], target.machine.isa.name
    name = profile.cpu if cpu is None else cpu.strip().lower()
    if not name.replace("-", "").replace("_", "").isalnum() or name == "help":
        raise GeneratorError(f"{cpu!r} is not the name of a core, such as {profile.cpu}")
    # llvm-mca would time an x86 instruction on a core that lacks it.
    if name in TRUSTED and not any(_includes(TARGETS[best], target) for best in TRUSTED[name]):
        raise mca.UnsuitableCpuError(f"{name} does not run {target.name}; try {profile.cpu}")
    lines = [profile.multiply.format(register) for register in range(15)]
    # The difference of two lengths leaves out the cycles that fill and drain the pipeline.
    short, long = mca.simulate(isa, name, ["\n".join(lines), "\n".join(2 * lines)])
    return Core(name, isa, round(profile.macs * len(lines) / (long.cycles - short.cycles), 1))

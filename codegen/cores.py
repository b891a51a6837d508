"""The core models that predictions use, and the most that each can multiply."""

from __future__ import annotations

from dataclasses import dataclass

from . import mca
from .catalog.targets import TARGETS, Target
from .errors import GeneratorError
from .isa.base import Isa


def _best_targets(core: str) -> list[Target]:
    """Those that trust this model. Any other is only indicative: the models of cortex-a53, a55,
    a510 and a9 rank well-tuned kernels backwards."""
    return [t for t in TARGETS.values() if t.machine and core in t.machine.cores.trusted]


@dataclass(frozen=True)
class Core:
    """A model, as one target sees it."""

    name: str
    isa: Isa
    ceiling: float  # MAC/cycle, if it issued nothing but the target's widest multiply

    @property
    def indicative(self) -> bool:
        return not _best_targets(self.name)


def _includes(best: Target, other: Target) -> bool:
    assert best.machine and other.machine
    return best.machine.isa is other.machine.isa and best.machine.features >= other.machine.features


def core_for(target: Target, cpu: str | None = None) -> Core:
    """Raises UnsuitableCpuError if that core cannot run the target."""
    if target.machine is None:
        raise GeneratorError(f"{target.name} is written in C, and has no generated loops")
    cores, isa = target.machine.cores, target.machine.isa
    name = cores.default if cpu is None else cpu.strip().lower()
    if not name.replace("-", "").replace("_", "").isalnum() or name == "help":
        raise GeneratorError(f"{cpu!r} is not the name of a core, such as {cores.default}")
    # llvm-mca would time an x86 instruction on a core that lacks it.
    if (known := _best_targets(name)) and not any(_includes(best, target) for best in known):
        raise mca.UnsuitableCpuError(f"{name} does not run {target.name}; try {cores.default}")
    lines = [cores.multiply.format(register) for register in range(15)]
    # The difference of two lengths leaves out the cycles that fill and drain the pipeline.
    short, long = mca.simulate(isa, name, ["\n".join(lines), "\n".join(2 * lines)])
    return Core(name, isa, round(cores.macs * len(lines) / (long.cycles - short.cycles), 1))

"""The core models that predictions use, and the most that each can multiply."""

from __future__ import annotations

import difflib
import re
from contextlib import suppress
from dataclasses import dataclass

from . import mca
from .catalog.targets import TARGETS, Target
from .engines.target import Machine
from .errors import GeneratorError
from .isa.base import Isa

# For boards, chips and cores that llvm-mca may lack, the models most like them, best first.
# A pattern is searched for in the name without its spaces and dashes.
_STAND_INS = {
    r"pi3|pizero2|bcm2837|cortexa(7|32|35)$": "cortex-a53",
    r"pi4|bcm2711|rk3399|graviton1?$|cortexa(15|17|73)$": "cortex-a72",
    r"pi5|bcm2712|rk3588|graviton2|altra|orin|cortexa7[5-8]\D*$|cortexx1": "neoverse-n1",
    r"graviton3": "neoverse-v1 neoverse-v2",
    r"cobalt|yitian|neoversen[3-9]|cortexa7\d\d": "neoverse-n2",
    r"graviton[4-9]|grace|axion|neoversev|cortexx|oryon|snapdragon|apple|^m\d": "neoverse-v2",
    r"zen(ver)?[1-3]|rome|milan": "znver3",
    r"zen(ver)?4|genoa|bergamo": "znver4",
    r"(zen|znver)[5-9]|turin": "znver5 znver4",
    r"(raptor|meteor|arrow|lunar|panther|nova)lake": "alderlake",
    r"(coffee|kaby|comet|whiskey)lake": "skylake",
    r"rapids": "sapphirerapids",
    r"icelake": "icelake-server",
}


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


def _runs(name: str, target: Target) -> bool:
    """As far as is known. llvm-mca would time an x86 instruction on a core that lacks it."""
    known = _best_targets(name)
    return not known or any(_includes(best, target) for best in known)


def _ceiling(name: str, machine: Machine) -> float:
    lines = [machine.cores.multiply.format(register) for register in range(15)]
    # The difference of two lengths leaves out the cycles that fill and drain the pipeline.
    short, long = mca.simulate(machine.isa, name, ["\n".join(lines), "\n".join(2 * lines)])
    return round(machine.cores.macs * len(lines) / (long.cycles - short.cycles), 1)


def _suggestion(name: str, target: Target, machine: Machine) -> str:
    """A model that works here: one like that core, or spelled like it, or any that suits."""
    plain, known = re.sub(r"[-_]", "", name), mca.known_cpus(machine.isa)
    models = [
        m
        for pattern, alike in _STAND_INS.items()
        if re.search(pattern, plain)
        for m in alike.split()
    ]
    if name not in known:
        models += difflib.get_close_matches(name, known, cutoff=0.8)
    for model in (*models, machine.cores.default, *machine.cores.trusted):
        with suppress(mca.UnsuitableCpuError):
            if _runs(model, target) and _ceiling(model, machine):
                return f"; try --cpu {model}"
    return ""


def core_for(target: Target, cpu: str | None = None) -> Core:
    """Raises UnsuitableCpuError if that core cannot run the target."""
    if target.machine is None:
        raise GeneratorError(f"{target.name} is written in C, and has no generated loops")
    cores, isa = target.machine.cores, target.machine.isa
    name = cores.default if cpu is None else "-".join(cpu.lower().split())
    if not name.replace("-", "").replace("_", "").isalnum() or name == "help":
        raise GeneratorError(f"{cpu!r} is not the name of a core, such as {cores.default}")
    if not _runs(name, target):
        raise mca.UnsuitableCpuError(f"{name} does not run {target.name}; try {cores.default}")
    try:
        return Core(name, isa, _ceiling(name, target.machine))
    except mca.UnknownCpuError as error:
        raise mca.UnknownCpuError(f"{error}{_suggestion(name, target, target.machine)}") from None

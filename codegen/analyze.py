"""The predicted speed of the loops that recipes mark as hot."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from . import mca
from .assemble import Assembly, assemble
from .catalog.kernel import Kernel
from .cores import Core
from .ir import GENERAL, VECTOR, Instruction, Label


@dataclass(frozen=True)
class Prediction:
    target: str
    kernel: str
    loop: str
    cpu: str
    indicative: bool
    instructions: int  # in one trip, like macs and cycles
    macs: int
    cycles: float
    macs_per_cycle: float
    ceiling: float
    share_of_ceiling: float
    limit: str
    vector_registers: int  # in the whole kernel
    general_registers: int


def hot_loops(assembly: Assembly) -> Iterator[tuple[Label, list[Instruction]]]:
    """As they are in the kernel's file."""
    return replace(assembly.program, statements=assembly.statements).hot_loops()


def predict(kernels: Sequence[Kernel], core: Core) -> list[Prediction]:
    """For the kernels of one target."""
    assemblies = [assemble(kernel) for kernel in kernels if kernel.recipe]
    loops = [(assembly, *loop) for assembly in assemblies for loop in hot_loops(assembly)]
    sources = [mca.source_of(assembly, body) for assembly, _, body in loops]
    distinct = list(dict.fromkeys(sources))
    timings = dict(zip(distinct, mca.simulate(core.isa, core.name, distinct), strict=True))
    return [
        _prediction(assembly, top, len(body), timings[source], core)
        for (assembly, top, body), source in zip(loops, sources, strict=True)
    ]


def _prediction(
    assembly: Assembly, top: Label, instructions: int, timing: mca.Timing, core: Core
) -> Prediction:
    macs = assembly.program.loop_work[top]
    units = assembly.machine.isa.banks(assembly.machine.features)[VECTOR].units_per_register
    return Prediction(
        target=assembly.kernel.target.name,
        kernel=assembly.kernel.name,
        loop=top.name,
        cpu=core.name,
        indicative=core.indicative,
        instructions=instructions,
        macs=macs,
        cycles=round(timing.cycles, 2),
        macs_per_cycle=round(macs / timing.cycles, 2),
        ceiling=core.ceiling,
        share_of_ceiling=round(macs / timing.cycles / core.ceiling, 3),
        limit=timing.limit,
        vector_registers=len({unit // units for unit in assembly.used(VECTOR)}),
        general_registers=len(assembly.used(GENERAL)),
    )

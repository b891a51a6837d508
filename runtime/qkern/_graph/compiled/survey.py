"""What models need on a target, which need not run here, as the C library's own planners find it.

A planner takes the first kernel in the target's table that suits it. So a table that holds only the
kernels that were found gives every planner the same answers as the whole table.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._backends.backend import Call, Handle
from ..._backends.native import NativeBackend
from ..._build.abi import record
from ..encode import Layers
from ..program import Program
from ..schedule import Schedule

_Result = TypeVar("_Result")


class Table(NamedTuple):
    """A target's own kernels and algorithms, each best first."""

    kernels: list[dict[str, Any]]  # the fields of qk_described_kernel
    algorithms: list[str]
    winograd_rate: float
    direct_rate: float


class Needs(NamedTuple):
    rows: set[str]  # the kernels that planning looks at
    kernels: set[str]  # those of them that a run can call
    algorithms: list[str]  # best first
    memory: list[int]  # the bytes that each model holds, with one thread and this CPU's pointers


class Findings(NamedTuple):
    names: set[str]  # of the kernels that were found, and of the algorithms that were chosen
    kept: set[str]
    held: int  # bytes


def survey(schedules: Sequence[Schedule], lineage: Sequence[Table]) -> Needs:
    """For models that will share a table. `lineage` has the target and then its bases."""
    own, *bases = lineage
    backend, names, kept, memory = _DescribedBackend(lineage), set(), set(), []
    for schedule in schedules:
        program, found = watch(partial(Program, Layers(backend), schedule))
        names |= found.names
        kept |= found.kept
        memory.append(found.held + program.size)
    chosen = [name for name in own.algorithms if name in names]
    if chosen and chosen != own.algorithms:  # those that lost have looked at kernels too
        return survey(schedules, [own._replace(algorithms=chosen), *bases])
    return Needs(names - set(chosen), kept - set(chosen), chosen, memory)


def algorithms_of_steps(schedule: Schedule, lineage: Sequence[Table]) -> list[str]:
    """Empty for a step that is no convolution."""
    program = Program(Layers(_DescribedBackend(lineage)), schedule)
    return [info["algorithm"] for info in program.infos]


def watch(work: Callable[[], _Result]) -> tuple[_Result, Findings]:
    """What the native library does meanwhile, on this thread."""
    backend = NativeBackend("portable")
    layout, call = record("qk_survey", backend.word), backend.call()
    memory = np.zeros(layout.size // backend.word, np.uintp)
    try:
        call.run("qk_survey_start", call.address(memory))
        result = work()
    finally:
        call.run("qk_survey_stop")
    found = layout.unpack(memory.tobytes())
    names = [ctypes.string_at(name).decode() for name in found["names"][: found["name_count"]]]
    return result, Findings(set(names), set(compress(names, found["is_kept"])), found["bytes"])


class _DescribedBackend(NativeBackend):
    def __init__(self, lineage: Sequence[Table]) -> None:
        super().__init__("portable")
        host, address = NativeBackend("portable"), 0
        self._targets = []
        for table in reversed(lineage):
            self._targets.append(
                Handle(host, "qk_described_target", partial(_params, table, address))
            )
            address = self._targets[-1].address
        self.context = host.call().struct("qkern_context", target=address, threads=1)


def _params(table: Table, base: int, call: Call) -> bytes:
    rows = b"".join(call.struct("qk_described_kernel", **fields) for fields in table.kernels)
    fields = table._asdict() | {"kernels": call.constant(rows), "kernel_count": len(table.kernels)}
    return call.struct("qk_described_target_params", base=base, **fields)

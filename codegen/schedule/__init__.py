"""Reorders a kernel's instructions, so that a core that runs them in order seldom has to wait.

It works before registers are allocated, on recipes that are written in the plainest order:

    rotate.py     lets the loads that start a loop's trip move into the trip before
    blocks.py     orders each run of instructions that has no branch
    crowding.py   keeps that within the free registers
    dataflow.py   proves that no result has changed
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ..errors import OutOfRegistersError
from ..ir import GENERAL, VECTOR, Program
from ..isa.base import Isa
from ..isa.timing import Timing
from ..regalloc import Assignment, allocate
from .blocks import Effort, order_blocks, short_gaps
from .rotate import rotate_loops

# The order is greedy, and values that fit by their count may still find no colouring. So it goes
# down this list until the hot loops have no load just before its use.
_EFFORTS = (
    *(Effort(lead, (GENERAL,)) for lead in (9, 12, 7)),
    Effort(5),
    Effort(7, (GENERAL, VECTOR)),
)


def schedule_and_allocate(program: Program, isa: Isa, timing: Timing) -> tuple[Program, Assignment]:
    """A kernel that fits as it was written always fits."""
    banks, found = isa.banks(program.features), []
    for effort in _EFFORTS:
        ordered = replace(program)
        if program.loop_work:  # this pass shows which loads a trip must start with
            ordered = order_blocks(ordered, banks, timing, effort, only_hot=True)
        ordered = order_blocks(rotate_loops(ordered, isa, timing), banks, timing, effort)
        with suppress(OutOfRegistersError):
            found.append((ordered, allocate(ordered, banks)))
            if not short_gaps(ordered, timing):
                return found[-1]
    if not found:
        return program, allocate(program, banks)
    return min(found, key=lambda choice: short_gaps(choice[0], timing))

"""Cuts each hot loop at another place, so that one trip's end can hide the next trip's first loads.

    top:  loads             loads
          middle            jump in
          end         top:  end         <- these two are now one block,
          repeat?           loads          which the scheduler mixes
                      in:   middle
                            repeat?
                            end

The same instructions run as before, so the last trip loads nothing from beyond its buffers.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from ..builder import Builder
from ..ir import Comment, Instruction, Label, Program, Statement
from ..isa.base import Isa
from ..isa.timing import MULTIPLIER, Timing
from .dataflow import prove_same

_SHORTEST_END = 12  # instructions


def rotate_loops(program: Program, isa: Isa, timing: Timing) -> Program:
    targets = [instruction.target for instruction in program.instructions]
    statements = list(program.statements)
    for top in program.loop_work:
        if targets.count(top) != 1:
            continue
        first = last = statements.index(top) + 1
        while isinstance(item := statements[last], Comment) or not _ends_block(item):
            last += 1
        body = statements[first:last]
        if isinstance(item, Instruction) and item.target == top and (cut := _cut(body, timing)):
            loads, middle, end = cut
            prove_same(body, loads + middle + end, program, timing)
            inside = Label(f"{top.name}_entry", section=top.section)
            isa.jump(k := Builder(isa, program.features), inside)
            statements[first - 1 : last + 1] = [
                *_copies(loads),
                *k.program.statements,
                top,
                *end,
                *loads,
                inside,
                *middle,
                item,
                Comment("The end of the last trip."),
                *_copies(end),
            ]
    return replace(program, statements=statements)


def _ends_block(item: Statement) -> bool:
    return not isinstance(item, Instruction) or item.target is not None


def _copies(statements: Sequence[Statement]) -> list[Statement]:
    return [copy(item) for item in statements if isinstance(item, Instruction)]


def _cut(body: list[Statement], timing: Timing) -> tuple[list[Statement], ...] | None:
    """All before the first multiply, the middle, and an end that has no use for flags."""
    work = [(n, item) for n, item in enumerate(body) if isinstance(item, Instruction)]
    loads = next((i for i, (_, s) in enumerate(work) if timing.cost(s).pipe == MULTIPLIER), 0)
    if not loads:
        return None
    with_flags = timing.with_flags
    last_test = max((i for i, (_, s) in enumerate(work) if s.stem in with_flags), default=0)
    middle = max(len(work) - max(2 * loads, _SHORTEST_END), loads)
    start, stop = work[loads - 1][0] + 1, work[middle - 1][0] + 1
    if last_test < middle:
        return body[:start], body[start:stop], body[stop:]
    # The count joins the middle, unless it depends on the end.
    at, count = work[last_test]
    counter = count.units[0] | count.units[1]
    passed = [item for _, item in work[middle:last_test]]
    if any(s.stem in with_flags or counter & (s.units[0] | s.units[1]) for s in passed):
        return None
    return body[:start], [*body[start:stop], count], body[stop:at] + body[at + 1 :]

"""Counts the registers that are in use at each instruction of a block, as instructions move up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..ir import GENERAL, VECTOR, Instruction, Program, Statement, Unit, Virtual
from ..isa.timing import Cost, Timing
from ..regalloc import Bank
from .effects import Effects, effects_of

_MOST_EXTRA_REGISTERS = 8  # beyond what the kernel needs, since it may have to save them

# A bank, and how many of its first registers are meant. By-lane operands reach only a few.
_Pool = tuple[str, int]
Counts = dict[_Pool, int]


@dataclass
class Item:
    instruction: Instruction
    effects: Effects
    cost: Cost
    comments: list[Statement]
    starts: set[Virtual]  # the values that take a register here
    ends: set[Virtual]  # and those that it is the last to read
    crowd: Counts  # registers in use, while it runs


def item_of(
    instruction: Instruction, live: frozenset[Unit], program: Program, timing: Timing
) -> Item:
    effects, after = effects_of(instruction, program, timing), {value for value, _ in live}
    read, written = ({v for v, _ in units if v.bank in (GENERAL, VECTOR)} for units in effects[:2])
    starts = written - read - {value for value, _ in live - effects.writes}
    crowd = _count(after | written)
    return Item(
        instruction, effects, timing.cost(instruction), [], starts, read - after - written, crowd
    )


def _count(values: Iterable[Virtual]) -> Counts:
    counts: Counts = defaultdict(int)
    for value in values:
        counts[value.bank, 0] += value.units
        if value.limit:
            counts[value.bank, value.limit] += value.units
    return counts


def most_registers(
    lives: Iterable[frozenset[Unit]], banks: Mapping[str, Bank], held_back: tuple[str, ...]
) -> Counts:
    """How many of each pool a schedule may use, given what is live at each place as written."""
    peaks: Counts = defaultdict(int)
    for live in lives:
        for pool, count in _count({value for value, _ in live}).items():
            peaks[pool] = max(peaks[pool], count)
    most: Counts = defaultdict(int)
    for (name, limit), peak in peaks.items():
        bank = banks[name]
        volatile = len(bank.order) - len(bank.preserved)
        wanted = max(volatile, peak + _MOST_EXTRA_REGISTERS * bank.units_per_register)
        most[name, limit] = (
            min(wanted, limit or len(bank.order)) - (name in held_back) * bank.units_per_register
        )
    return most


def move_first(waiting: list[Item], place: int, most: Counts) -> bool:
    """Takes an instruction out of the queue, to run before those ahead of it.

    False, with nothing changed, if that would take more than `most` registers at any of them.
    """
    item, passed = waiting[place], waiting[:place]
    change, crowds, heirs = _count(item.starts), [], []
    dying = set(item.ends)
    for other in reversed(passed):
        # A value that this was the last to read now ends with the last reader that it passes.
        inherited = dying & {value for value, _ in other.effects.reads}
        dying -= inherited
        heirs.append(inherited)
        freed = _count(dying | inherited)
        crowd = defaultdict(int, other.crowd)
        for pool in {*change, *freed}:
            crowd[pool] += change[pool] - freed[pool]
            if crowd[pool] > max(most[pool], other.crowd.get(pool, 0)):
                return False
        crowds.append(crowd)
    if passed:  # it must also fit beside all that the first of those reads
        first = passed[0]
        before = defaultdict(int, crowds[-1])
        for values, sign in ((first.starts, -1), (first.ends | heirs[-1], 1)):
            for pool, count in _count(values).items():
                before[pool] += sign * count
        if any(before[pool] > most[pool] for pool in _count(item.starts - dying)):
            return False
    for other, crowd, inherited in zip(reversed(passed), crowds, heirs, strict=True):
        other.crowd = crowd
        other.ends |= inherited
    del waiting[place]
    return True

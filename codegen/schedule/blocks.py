"""Orders each block: a run of instructions that no branch enters or leaves half way.

It plays a small in-order core, and takes the first instruction that could start soonest. A load
goes ahead of the others once its result is about to be needed. Nothing passes what it depends on,
and nothing moves forward unless a register is free for its result all the way.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..ir import Instruction, Label, Program, Statement, Unit
from ..isa.timing import Timing
from ..regalloc import Bank, live_after_each
from .crowding import Counts, Item, item_of, most_registers, move_first
from .dataflow import prove_same
from .effects import effects_of

LEAST_GAP = 3  # instructions between a load and the first use of its result
_URGENT = 5  # a load with so few other instructions before that use has first claim on registers
_WINDOW = 32  # instructions that it chooses from


class Effort(NamedTuple):
    lead: int  # a load is due once no more than this many other instructions come before its use
    held_back: tuple[str, ...] = ()  # the banks in which it leaves one register alone


@dataclass
class _Core:
    """When each result is ready and each pipe is free."""

    timing: Timing
    lead: int
    cycle: int = 0
    issued: int = 0  # in this cycle
    ready: dict[Unit, int] = field(default_factory=dict)
    free: dict[str, int] = field(default_factory=dict)
    last_loaded: deque[frozenset[Unit]] = field(default_factory=lambda: deque(maxlen=LEAST_GAP))

    def start_of(self, item: Item) -> int:
        operands = (self.ready.get(unit, 0) for unit in item.effects.reads)
        return max(self.cycle, self.free.get(item.cost.pipe, 0), *operands)

    def is_too_soon(self, item: Item) -> bool:
        return any(not loaded.isdisjoint(item.effects.reads) for loaded in self.last_loaded)

    def issue(self, item: Item) -> None:
        start, (_, writes, loaded) = self.start_of(item), item.effects
        self.issued = (self.issued if start == self.cycle else 0) + 1
        self.cycle = start + (self.issued == self.timing.issue_width)
        self.issued %= self.timing.issue_width
        self.free[item.cost.pipe] = start + item.cost.busy
        only_moved = writes - loaded if item.instruction.memory else ()  # its pointer
        self.ready |= dict.fromkeys(writes, start + item.cost.latency)
        self.ready |= dict.fromkeys(only_moved, start + 1)
        self.last_loaded.append(loaded)


def _movable(waiting: list[Item]) -> Iterator[int]:
    """The places of those that depend on nothing before them."""
    reads: set[Unit] = set()
    writes: set[Unit] = set()
    for place, item in enumerate(waiting):
        if not item.effects.must_follow(reads, writes):
            yield place
        reads |= item.effects.reads
        writes |= item.effects.writes


def _is_due(waiting: list[Item], place: int, lead: int) -> bool:
    """Whether that load's result is used soon, or by the next block."""
    loaded, others = waiting[place].effects.loaded, 0
    for later, item in enumerate(waiting):
        if later > place and not loaded.isdisjoint(item.effects.reads):
            break
        if (others := others + (not item.effects.loaded)) > lead:
            return False
    return True


def _take_next(waiting: list[Item], core: _Core, most: Counts) -> Item:
    choices, is_load_starved, has_ready = [], False, False
    for place in _movable(waiting[:_WINDOW]):
        item = waiting[place]
        is_load = bool(item.effects.loaded)
        if not place or (_is_due(waiting, place, core.lead) if is_load else not has_ready):
            is_too_soon, start = core.is_too_soon(item), core.start_of(item)
            choices.append((is_too_soon, start - is_load, not is_load, place))
            has_ready |= not place and not is_too_soon and start == core.cycle
    for *_, place in sorted(choices):
        item = waiting[place]
        # While a load waits for a register, nothing else jumps the queue to take one.
        if is_load_starved and place and len(item.starts) > len(item.ends):
            continue
        if move_first(waiting, place, most):
            return item
        is_load_starved |= bool(item.effects.loaded) and _is_due(waiting, place, _URGENT)
    raise AssertionError("the first instruction can always go")


def _order(waiting: list[Item], core: _Core, most: Counts) -> Iterator[Statement]:
    while waiting:
        core.issue(item := _take_next(waiting, core, most))
        yield from (*item.comments, item.instruction)


def _blocks(program: Program) -> Iterator[tuple[list[Statement], list[Statement]]]:
    """Each with the branch or the label that ends it, if any does."""
    targets, block = {instruction.target for instruction in program.instructions}, list[Statement]()
    for statement in program.statements:
        if statement.target if isinstance(statement, Instruction) else statement in targets:
            yield block, [statement]
            block = []
        elif not isinstance(statement, Label):
            block.append(statement)
    yield block, []


def order_blocks(
    program: Program,
    banks: Mapping[str, Bank],
    timing: Timing,
    effort: Effort,
    only_hot: bool = False,
) -> Program:
    """With `only_hot`, it orders just the blocks that end a hot loop."""
    steps = live_after_each(program, banks)
    live = {id(instruction): units for instruction, units in steps}
    most = most_registers({*live.values()}, banks, effort.held_back)
    core, ordered = _Core(timing, effort.lead), list[Statement]()
    for block, ending in _blocks(program):
        branches = [item for item in ending if isinstance(item, Instruction)]
        if only_hot and not any(branch.target in program.loop_work for branch in branches):
            ordered += block + ending
            continue
        items, comments = [], list[Statement]()
        for statement in block:
            if not isinstance(statement, Instruction):
                comments.append(statement)
                continue
            items.append(item_of(statement, live[id(statement)], program, timing))
            if not statement.memory:  # a load moves away from what the comment is about
                items[-1].comments, comments = comments, []
        placed = [*_order(items, core, most), *comments]
        prove_same(block, placed, program, timing)
        ordered += placed + ending
        core.last_loaded.extend(frozenset() for _ in branches)
    return replace(program, statements=ordered)


def short_gaps(program: Program, timing: Timing) -> int:
    """How many loads in hot loops are followed by their first use within LEAST_GAP."""
    count = 0
    for _, body in program.hot_loops():
        trip = [effects_of(instruction, program, timing) for instruction in body]
        for place, (_, _, loaded) in enumerate(trip):
            following = (trip[(place + i + 1) % len(trip)] for i in range(LEAST_GAP))
            count += any(not loaded.isdisjoint(later.reads) for later in following)
    return count

"""Liveness and colouring. Nothing is spilled: a kernel that does not fit is refused."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from .errors import GeneratorError, OutOfRegistersError
from .ir import Instruction, Label, Program, Unit, Virtual

Assignment = dict[Virtual, int]
_Graph = Mapping[Virtual, set[Virtual]]
_RETRIES = 50


@dataclass(frozen=True)
class Bank:
    order: tuple[int, ...]  # volatile registers first
    preserved: frozenset[int]
    units_per_register: int = 1  # AArch32 allocates d registers, and people count q registers


def live_after_each(
    program: Program, banks: Mapping[str, Bank]
) -> list[tuple[Instruction, frozenset[Unit]]]:
    """Also drops the updates of counters and pointers that nothing goes on to read."""
    steps = _liveness(program, banks)
    needed = {id(instruction) for instruction, _ in steps}
    program.statements = [
        item
        for item in program.statements
        if id(item) in needed or not isinstance(item, Instruction)
    ]
    return steps


def allocate(program: Program, banks: Mapping[str, Bank]) -> Assignment:
    steps = live_after_each(program, banks)
    conflicts: dict[Virtual, set[Virtual]] = defaultdict(set)
    twins: dict[Virtual, list[Virtual]] = defaultdict(list)
    first_use: dict[Virtual, None] = {}
    crowds: list[set[Virtual]] = []
    for instruction, live in steps:
        read = [reg.virtual for reg in instruction.reads() if reg.virtual.bank in banks]
        written = [reg.virtual for reg in instruction.writes()]
        first_use.update(dict.fromkeys(read + written))
        crowds.append({virtual for virtual, _ in live}.union(written))
        twin = read[0] if instruction.is_copy and read and _alike(read[0], written[0]) else None
        if twin:
            twins[twin].append(written[0])
            twins[written[0]].append(twin)
        for virtual in written:
            conflicts[virtual] |= crowds[-1] - {twin} if twin else crowds[-1]
    for virtual, others in list(conflicts.items()):
        others -= {other for other in others if other.bank != virtual.bank or other is virtual}
        for other in others:
            conflicts[other].add(virtual)

    assignment: Assignment = {}
    for name, bank in banks.items():
        virtuals = [virtual for virtual in first_use if virtual.bank == name]
        colours = _colour(virtuals, bank, conflicts, twins, 1)
        if colours is None and all(_size(crowd, name) <= len(bank.order) for crowd in crowds):
            order = _most_hemmed_in_first(virtuals, conflicts)
            for values in (order, virtuals):
                colours = colours or _colour(values, bank, conflicts, twins, _RETRIES)
        if colours is None:
            raise _shortage(name, bank, crowds, virtuals)
        assignment |= _in_order_of_use(colours, virtuals, bank)
    return assignment


def _alike(a: Virtual, b: Virtual) -> bool:
    """Whether a copy between them moves the whole of each."""
    return a.bank == b.bank and a.units == a.align == b.units == b.align


def _allocated(units: frozenset[Unit], banks: Mapping[str, Bank]) -> frozenset[Unit]:
    return frozenset(unit for unit in units if unit[0].bank in banks)


def _successors(program: Program) -> Iterator[list[int]]:
    position, count = {}, 0
    for statement in program.statements:
        if isinstance(statement, Label):
            position[statement] = count
        count += isinstance(statement, Instruction)
    for index, instruction in enumerate(program.instructions):
        following = [index + 1] if instruction.falls_through else []
        yield following + ([position[instruction.target]] if instruction.target else [])


def _liveness(
    program: Program, banks: Mapping[str, Bank]
) -> list[tuple[Instruction, frozenset[Unit]]]:
    """Each instruction that is needed, with what is live after it."""
    instructions = program.instructions
    steps = [
        (_allocated(instruction.units[0], banks), instruction.units[1], successors)
        for instruction, successors in zip(instructions, _successors(program), strict=True)
    ]
    nothing: frozenset[Unit] = frozenset()
    live_in, live_out = [nothing] * (len(steps) + 1), [nothing] * len(steps)

    def is_idle(index: int) -> bool:
        return instructions[index].is_bookkeeping and live_out[index].isdisjoint(steps[index][1])

    predecessors: list[list[int]] = [[] for _ in live_in]
    for index, (_, _, successors) in enumerate(steps):
        for other in successors:
            predecessors[other].append(index)
    stale = [True] * len(steps)
    while any(stale):
        for index in reversed(range(len(steps))):
            if not stale[index]:
                continue
            stale[index], (reads, writes, (first, *others)) = False, steps[index]
            after = (
                live_in[first].union(*(live_in[other] for other in others))
                if others
                else live_in[first]
            )
            live_out[index] = after
            live = after if is_idle(index) else reads | (after - writes)
            if len(live) != len(live_in[index]):  # it only grows
                live_in[index] = live
                for other in predecessors[index]:
                    stale[other] = True
    unset = sorted({virtual.name for virtual, _ in live_in[0] if virtual.fixed is None})
    if unset:
        raise GeneratorError(f"read before being written: {', '.join(unset)}")
    return [(instructions[i], live_out[i]) for i in range(len(steps)) if not is_idle(i)]


def _in_order_of_use(colours: Assignment, virtuals: list[Virtual], bank: Bank) -> Assignment:
    """Where any register can stand for any other, it names them so that a reader can follow."""
    if any(v.units > 1 or v.limit or v.fixed is not None for v in virtuals):
        return colours
    names = dict(zip(dict.fromkeys(map(colours.get, virtuals)), bank.order, strict=False))
    return {virtual: names[colour] for virtual, colour in colours.items()}


def _most_hemmed_in_first(virtuals: list[Virtual], conflicts: _Graph) -> list[Virtual]:
    """Each value is the one that conflicts with most of those before it. This suits values that
    live across the end of a loop, which program order meets long before their neighbours."""
    hemmed_in = dict.fromkeys(sorted(virtuals, key=lambda v: -len(conflicts[v])), 0)
    order = []
    while hemmed_in:
        order.append(virtual := max(hemmed_in, key=hemmed_in.__getitem__))
        del hemmed_in[virtual]
        for other in conflicts[virtual] & hemmed_in.keys():
            hemmed_in[other] += virtual.units
    return order


def _colour(
    virtuals: list[Virtual],
    bank: Bank,
    conflicts: _Graph,
    twins: Mapping[Virtual, list[Virtual]],
    attempts: int,
) -> Assignment | None:
    """Greedy, in program order; a value that finds no place goes first in the next attempt."""
    order, in_bank = list(virtuals), sum(1 << number for number in bank.order)
    for _ in range(attempts):
        order.sort(key=lambda v: (v.fixed is None, v.limit is None, -v.units))
        colours: Assignment = {}
        taken = dict.fromkeys(order, 0)  # a bit for each register that a neighbour has
        for virtual in order:
            mask, limit = (1 << virtual.units) - 1, virtual.limit or max(bank.order) + 1
            unusable = taken[virtual] | ~(in_bank & (1 << limit) - 1)
            liked = [colours[twin] for twin in twins[virtual] if twin in colours]
            for start in [*liked, *bank.order] if virtual.fixed is None else [virtual.fixed]:
                if start % virtual.align == 0 and not unusable & mask << start:
                    break
            else:
                order.remove(virtual)
                order.insert(0, virtual)
                break
            colours[virtual] = start
            for other in conflicts[virtual]:
                taken[other] |= mask << start
        else:
            return colours
    return None


def _size(crowd: set[Virtual], bank: str) -> int:
    return sum(virtual.units for virtual in crowd if virtual.bank == bank)


def _shortage(
    name: str, bank: Bank, crowds: list[set[Virtual]], virtuals: list[Virtual]
) -> OutOfRegistersError:
    crowd = max(crowds, key=lambda crowd: _size(crowd, name))
    needed = -(-_size(crowd, name) // bank.units_per_register)
    available = len(bank.order) // bank.units_per_register
    names = [virtual.name for virtual in virtuals if virtual in crowd]
    live = ", ".join(names if len(names) <= 24 else [*names[:16], "...", *names[-6:]])
    obstacle = "" if needed > available else ", but not where its instructions can reach them"
    return OutOfRegistersError(
        f"needs {needed} {name} registers and the target has {available}{obstacle} (live: {live})"
    )

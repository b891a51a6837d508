"""Liveness and colouring. Nothing is spilled: a kernel that does not fit is refused."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from .errors import GeneratorError, OutOfRegistersError
from .ir import Instruction, Label, Program, Reg, Virtual

Assignment = dict[Virtual, int]
_Unit = tuple[Virtual, int]
_Graph = Mapping[Virtual, set[Virtual]]
_RETRIES = 50


@dataclass(frozen=True)
class Bank:
    order: tuple[int, ...]  # volatile registers first
    preserved: frozenset[int]
    units_per_register: int = 1  # AArch32 allocates d registers, and people count q registers


def allocate(program: Program, banks: Mapping[str, Bank]) -> Assignment:
    """Also drops the updates of counters and pointers that nothing goes on to read."""
    steps = _liveness(program, banks)
    needed = {id(instruction) for instruction, _ in steps}
    program.statements = [
        item
        for item in program.statements
        if id(item) in needed or not isinstance(item, Instruction)
    ]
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
            for other in crowds[-1] - {virtual, twin}:
                if other.bank == virtual.bank:
                    conflicts[virtual].add(other)
                    conflicts[other].add(virtual)

    assignment: Assignment = {}
    for name, bank in banks.items():
        virtuals = [virtual for virtual in first_use if virtual.bank == name]
        roomy = all(_size(crowd, name) <= len(bank.order) for crowd in crowds)
        colours = _colour(virtuals, bank, conflicts, twins, _RETRIES if roomy else 1)
        if colours is None:
            raise _shortage(name, bank, crowds, virtuals)
        assignment |= colours
    return assignment


def _alike(a: Virtual, b: Virtual) -> bool:
    """Whether a copy between them moves the whole of each."""
    return a.bank == b.bank and a.units == a.align == b.units == b.align


def _units(regs: Iterable[Reg], banks: Mapping[str, Bank]) -> frozenset[_Unit]:
    allocated = (reg for reg in regs if reg.virtual.bank in banks)
    return frozenset((reg.virtual, reg.first + i) for reg in allocated for i in range(reg.count))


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
) -> list[tuple[Instruction, frozenset[_Unit]]]:
    """Each instruction that is needed, with what is live after it."""
    instructions = program.instructions
    steps = [
        (_units(instruction.reads(), banks), _units(instruction.writes(), banks), successors)
        for instruction, successors in zip(instructions, _successors(program), strict=True)
    ]
    nothing: frozenset[_Unit] = frozenset()
    live_in, live_out = [nothing] * (len(steps) + 1), [nothing] * len(steps)

    def is_idle(index: int) -> bool:
        return instructions[index].is_bookkeeping and live_out[index].isdisjoint(steps[index][1])

    changed = True
    while changed:
        changed = False
        for index, (reads, writes, successors) in reversed(list(enumerate(steps))):
            after = nothing.union(*(live_in[other] for other in successors))
            if after != live_out[index] or not live_in[index]:
                live_out[index] = after
                live = after if is_idle(index) else reads | (after - writes)
                changed |= live != live_in[index]
                live_in[index] = live
    unset = sorted({virtual.name for virtual, _ in live_in[0] if virtual.fixed is None})
    if unset:
        raise GeneratorError(f"read before being written: {', '.join(unset)}")
    return [(instructions[i], live_out[i]) for i in range(len(steps)) if not is_idle(i)]


def _colour(
    virtuals: list[Virtual],
    bank: Bank,
    conflicts: _Graph,
    twins: Mapping[Virtual, list[Virtual]],
    attempts: int,
) -> Assignment | None:
    """Greedy, in program order; a value that finds no place goes first in the next attempt."""
    order = list(virtuals)
    for _ in range(attempts):
        order.sort(key=lambda v: (v.fixed is None, v.limit is None, -v.units))
        colours: Assignment = {}
        for virtual in order:
            placed = (other for other in conflicts[virtual] if other in colours)
            taken = {colours[other] + i for other in placed for i in range(other.units)}
            free = {n for n in bank.order if virtual.limit is None or n < virtual.limit} - taken
            liked = [colours[twin] for twin in twins[virtual] if twin in colours]
            for start in [*liked, *bank.order] if virtual.fixed is None else [virtual.fixed]:
                if start % virtual.align == 0 and free >= {*range(start, start + virtual.units)}:
                    colours[virtual] = start
                    break
            else:
                order.remove(virtual)
                order.insert(0, virtual)
                break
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

"""What an instruction reads and writes: registers, the flags and memory."""

from __future__ import annotations

from typing import NamedTuple

from ..ir import Instruction, Program, Unit, Virtual, registers_in
from ..isa.timing import Timing

# Each is treated as one register.
FLAGS, STACK, BUFFERS = ((Virtual(name, name), 0) for name in ("flags", "frame", "buffers"))


class Effects(NamedTuple):
    reads: frozenset[Unit]
    writes: frozenset[Unit]
    loaded: frozenset[Unit]  # those of the writes that come from memory

    def must_follow(self, reads: set[Unit], writes: set[Unit]) -> bool:
        """Whether it would matter if this passed instructions with those effects."""
        return not (
            writes.isdisjoint(self.reads)
            and writes.isdisjoint(self.writes)
            and reads.isdisjoint(self.writes)
        )


def effects_of(instruction: Instruction, program: Program, timing: Timing) -> Effects:
    """Not of a branch, which never moves."""
    if not instruction.memory and instruction.stem not in timing.with_flags:
        return Effects(instruction.units[0], instruction.units[1], frozenset())
    reads, writes = map(set, instruction.units)
    loaded: set[Unit] = set()
    if instruction.stem in timing.read_flags:
        reads.add(FLAGS)
    if instruction.stem in timing.set_flags:
        writes.add(FLAGS)
    if (memory := instruction.memory) and registers_in(instruction.operands[0]):  # no prefetch
        on_stack = memory.base.virtual.bank == "stack"
        region = STACK if on_stack and not program.rereads_stores else BUFFERS
        if instruction.opcode.roles[0] == "r":
            reads.add(region)
            writes.add(region)
        else:
            loaded = writes if memory.post is None else writes - {(memory.base.virtual, 0)}
            reads.update([region] * (on_stack or program.rereads_stores))
    return Effects(frozenset(reads), frozenset(writes), frozenset(loaded))

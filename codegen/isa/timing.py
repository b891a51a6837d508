"""What the scheduler knows of an architecture's pipelines, beyond the roles of operands."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..ir import VECTOR, Instruction


class Cost(NamedTuple):
    pipe: str
    latency: int  # cycles until its result can be used
    busy: int = 1  # cycles until its pipe takes another; 0 if there are pipes enough


MEMORY, MULTIPLIER = "memory", "multiplier"


@dataclass(frozen=True, kw_only=True)
class Timing:
    """One small core stands for all: what keeps it busy does no harm on a larger one."""

    issue_width: int
    memory: Cost
    scalar: Cost
    vector: Cost
    special: Mapping[str, Cost]  # vector instructions that cost something else
    set_flags: frozenset[str]
    read_flags: frozenset[str]

    @cached_property
    def with_flags(self) -> frozenset[str]:
        return self.set_flags | self.read_flags

    def cost(self, instruction: Instruction) -> Cost:
        if instruction.memory:
            return self.memory
        if all(reg.virtual.bank != VECTOR for reg in instruction.writes()):
            return self.scalar
        return self.special.get(instruction.stem, self.vector)

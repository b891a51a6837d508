"""Proves that two runs of instructions, with no branch in them, do the same.

Both are executed on symbols. A value is the instruction that made it and the values that it read,
and memory is one more value, which each store makes from the last. The runs are the same if they
make the same values, so none loads from a new address, and leave the same one in every register.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from ..errors import GeneratorError
from ..ir import Instruction, Program, Statement, Unit
from ..isa.timing import Timing
from .effects import effects_of


def prove_same(
    before: Iterable[Statement], after: Iterable[Statement], program: Program, timing: Timing
) -> None:
    numbers: dict[Hashable, int] = {}

    def execute(instructions: Iterable[Instruction]) -> tuple[dict[Unit, int], Counter[int]]:
        registers: dict[Unit, int] = {}
        made: Counter[int] = Counter()
        for item in instructions:
            reads, writes, _ = effects_of(item, program, timing)
            sources = frozenset((unit, registers.get(unit)) for unit in reads)
            value = item.mnemonic, _frozen(item.operands), sources
            number = numbers.setdefault(value, len(numbers))
            registers |= dict.fromkeys(writes, number)
            made[number] += 1
        return registers, made

    runs = [[item for item in run if isinstance(item, Instruction)] for run in (before, after)]
    if runs[0] != runs[1] and execute(runs[0]) != execute(runs[1]):
        raise GeneratorError("scheduling changed a result; this is a fault of the generator")


def _frozen(operands: Sequence[object]) -> tuple[object, ...]:
    return tuple(tuple(item) if isinstance(item, list) else item for item in operands)

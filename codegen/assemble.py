"""Runs the passes that turn one catalog row into allocated code."""

from __future__ import annotations

from dataclasses import dataclass

from .builder import Builder
from .catalog.kernel import Kernel
from .engines.target import Machine
from .errors import GeneratorError
from .ir import GENERAL, VECTOR, Comment, Instruction, Label, Mem, Program, Reg, Statement
from .isa.base import label_text
from .isa.frames import Frame, FrameNeeds
from .regalloc import Assignment, allocate
from .rules import check_rules
from .schedule import schedule_and_allocate

_COMMENT_COLUMN = 52


@dataclass(frozen=True)
class Assembly:
    kernel: Kernel
    machine: Machine
    program: Program
    assignment: Assignment

    def used(self, bank: str) -> set[int]:
        placed = [(virtual, n) for virtual, n in self.assignment.items() if virtual.bank == bank]
        return {start + i for virtual, start in placed for i in range(virtual.units)}

    @property
    def statements(self) -> list[Statement]:
        """The body, less the labels that nothing jumps to and the copies that move nothing."""
        targets = {instruction.target for instruction in self.program.instructions}
        return [
            statement
            for statement in self.program.statements
            if (statement in targets if isinstance(statement, Label) else not self._idle(statement))
        ]

    def _idle(self, statement: Statement) -> bool:
        if not isinstance(statement, Instruction) or not statement.is_copy:
            return False
        names = {self.machine.isa.operand_text(reg, self.assignment) for reg in statement.operands}
        return len(names) == 1

    @property
    def frame(self) -> Frame:
        banks = self.machine.isa.banks(self.machine.features)
        general, vector = (sorted(self.used(b) & banks[b].preserved) for b in (GENERAL, VECTOR))
        needs = FrameNeeds(general, vector, self.program.stack_bytes, self.machine.features)
        return self.machine.isa.frame(needs)

    def text(self, instruction: Instruction) -> str:
        return self.machine.isa.text(instruction, self.assignment, self.machine.features)

    def lines(self) -> list[str]:
        lines = []
        for statement in self.statements:
            if isinstance(statement, Label):
                lines += ["    .p2align 4"] * statement.aligned + [f"{label_text(statement)}:"]
            elif isinstance(statement, Comment):
                lines += ["", f"    // {statement.text}"]
            else:
                line = f"    {self.text(statement)}"
                note = "".join(item.note for item in statement.operands if isinstance(item, Mem))
                lines.append(f"{line:<{_COMMENT_COLUMN}} // {note}" if note else line)
        return lines

    def register_map(self) -> list[tuple[str, list[str]]]:
        """Each register, with the values that it holds in turn."""
        isa, features = self.machine.isa, self.machine.features
        holders: dict[str, dict[str, None]] = {}
        for virtual in sorted(self.assignment, key=lambda v: (v.bank, self.assignment[v])):
            form = isa.general_form if virtual.bank == GENERAL else isa.vector_form(features)
            name = isa.register_name(Reg(virtual, form), self.assignment).partition(".")[0]
            holders.setdefault(name, {})[virtual.name] = None
        return [(name, list(values)) for name, values in holders.items()]


def assemble(kernel: Kernel, scheduled: bool = True) -> Assembly:
    """Whether it fits does not depend on scheduling, which takes most of the time."""
    machine = kernel.target.machine
    if machine is None or kernel.recipe is None:
        raise GeneratorError(f"{kernel.name} is written in C, and has no assembly")
    k = Builder(machine.isa, machine.features)
    try:
        kernel.recipe(k)
        check_rules(k.program)
        if scheduled and (timing := machine.isa.timing):
            return Assembly(kernel, machine, *schedule_and_allocate(k.program, machine.isa, timing))
        assignment = allocate(k.program, machine.isa.banks(machine.features))
    except GeneratorError as error:
        raise type(error)(f"{kernel.name}: {error}") from error
    return Assembly(kernel, machine, k.program, assignment)

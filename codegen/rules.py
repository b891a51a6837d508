"""What no recipe may do, because some platform, linker or signal handler would punish it.

The rest of the platform rules hold by construction: the allocator never hands out a reserved
register, and the frame and the file's template are not the recipe's to write.
"""

from __future__ import annotations

import re

from .errors import GeneratorError
from .ir import VECTOR, Instruction, Mem, Program, Reg

MAX_STACK_BYTES = 3840  # a frame under one page needs no stack probe

_FORBIDDEN = {
    "leaves the kernel without its epilogue": "call ret bl blr blx br bx syscall svc",
    "moves the stack pointer behind the unwinder's back": "push pop vpush vpop enter leave",
    "changes control bits that belong to the caller": "ldmxcsr vldmxcsr fldcw std msr vmsr",
    "needs a relocation; pass constants in the argument struct": "adr adrp",
}
_REASONS = {word: reason for reason, words in _FORBIDDEN.items() for word in words.split()}
# Text operands are for modifiers. These would slip past the allocator, or name a symbol.
_SMUGGLED = re.compile(r"\b([xwrvqdsh]\d+|[xyz]mm\d+|[re]([a-d]x|[sd]i|[sbi]p)|sp|lr|pc)\b|[\[=@:]")
_WHOLE_MOVES = re.compile(r"v?mov(dq[au]\d*|[au]ps)|(ld|st)(u?r|p)")
_VECTOR_BYTES = {"s": 4, "d": 8, "q": 16, "x": 16, "y": 32, "z": 64}


def check_rules(program: Program) -> None:
    if program.stack_bytes > MAX_STACK_BYTES:
        raise GeneratorError(f"its frame would pass {MAX_STACK_BYTES} bytes")
    for instruction in program.instructions:
        if reason := _offence(instruction, program.stack_bytes):
            raise GeneratorError(f"{instruction.mnemonic} {reason}")


def _offence(instruction: Instruction, stack_bytes: int) -> str | None:
    if any(reg.virtual.bank == "stack" for reg in instruction.writes()):
        return _REASONS["push"]
    for operand in instruction.operands:
        if isinstance(operand, str) and _SMUGGLED.search(operand):
            return f"names a register or an address in text, {operand!r}"
        if not isinstance(operand, Mem) or operand.base.virtual.bank != "stack":
            continue
        if operand.index is None and instruction.mnemonic != "lea":
            if operand.offset < 0:
                return "reaches below the stack pointer, where signal handlers write"
            if operand.offset + _access_size(instruction, operand) > stack_bytes:
                return "reaches past its stack slots, into the saved registers"
    return _REASONS.get(instruction.mnemonic)


def _access_size(instruction: Instruction, mem: Mem) -> int:
    """At least this many bytes."""
    if not _WHOLE_MOVES.fullmatch(instruction.mnemonic):
        return mem.size or 1
    regs = [item for item in instruction.operands if isinstance(item, Reg)]
    moved = sum(_VECTOR_BYTES.get(reg.form, 1) for reg in regs if reg.virtual.bank == VECTOR)
    return moved or mem.size or 1

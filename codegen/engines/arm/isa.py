"""The syntax and scalar code that AArch32 and AArch64 share."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace

from ...ir import Label, Mem, Operand, Reg, Scalar
from ...isa.base import Emitter, Isa, label_text
from ...regalloc import Assignment
from .timing import TIMING

CONDITIONS = {"==": "eq", "!=": "ne", "<": "lt", ">=": "ge", ">": "gt", "<=": "le"}
CONDITIONS |= {"&": "ne", "!&": "eq"}
_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "&": "and", "^": "eor", "<<": "lsl", ">>": "lsr"}
_SIZE_SUFFIXES = {1: "b", 2: "h"}


class Arm(Isa):
    branch_prefix: str
    timing = TIMING

    @abstractmethod
    def encodes(self, operator: str, value: int) -> bool:
        """Whether `value` can be this operator's immediate."""

    @abstractmethod
    def constant(self, k: Emitter, reg: Reg, value: int) -> None: ...

    def operand_text(self, operand: Operand, assignment: Assignment) -> str:
        """Everything but registers, which each architecture spells its own way."""
        if isinstance(operand, Label):
            return label_text(operand)
        if not isinstance(operand, Mem):
            return f"#{operand}" if isinstance(operand, int) else str(operand)
        parts = [self.register_name(operand.base, assignment)]
        if operand.index is not None:
            parts.append(self.register_name(operand.index, assignment))
        if operand.scale > 1:
            parts.append(f"lsl #{operand.scale.bit_length() - 1}")
        if operand.offset:
            parts.append(f"#{operand.offset}")
        post = "" if operand.post is None else ", " + self.operand_text(operand.post, assignment)
        return f"[{', '.join(parts)}]{post}"

    def narrow_view(self, reg: Reg, mem: Mem) -> Reg:
        return reg

    def move(self, k: Emitter, reg: Reg, source: Scalar) -> None:
        if isinstance(source, int):
            self.constant(k, reg, source)
        elif isinstance(source, Reg):
            k.mov(reg, source).is_copy = True
        else:
            suffix = _SIZE_SUFFIXES.get(source.size or 0, "")
            k.emit("ldr" + suffix, self.narrow_view(reg, source), source)

    def store(self, k: Emitter, destination: Mem, reg: Reg) -> None:
        suffix = _SIZE_SUFFIXES.get(destination.size or 0, "")
        k.emit("str" + suffix, self.narrow_view(reg, destination), destination)

    def _source(self, k: Emitter, operator: str, value: Scalar) -> Reg | int:
        if isinstance(value, Reg) or (isinstance(value, int) and self.encodes(operator, value)):
            return value
        return k.load(value.note if isinstance(value, Mem) else "constant", value)

    def arithmetic(self, k: Emitter, reg: Reg, a: Reg, operator: str, b: Scalar) -> None:
        if isinstance(b, int) and b < 0 and operator in "+-":
            operator, b = "-" if operator == "+" else "+", -b
        k.emit(_OPERATORS[operator], reg, a, self._source(k, operator, b))

    def compare(self, k: Emitter, a: Reg | Mem, test: str, b: Scalar) -> str:
        first = self._source(k, "-", a)
        mnemonic, operator = ("tst", "&") if "&" in test else ("cmp", "-")
        k.emit(mnemonic, first, self._source(k, operator, b))
        return CONDITIONS[test]

    def branch(self, k: Emitter, a: Reg | Mem, test: str, b: Scalar, label: Label) -> None:
        k.emit(self.branch_prefix + self.compare(k, a, test, b), label)

    def count_down(self, k: Emitter, reg: Reg, step: int, test: str, label: Label) -> None:
        k.subs(reg, reg, self._source(k, "-", step))
        k.emit(self.branch_prefix + CONDITIONS[test], label)

    def jump(self, k: Emitter, label: Label) -> None:
        k.b(label).falls_through = False


def bare(k: Emitter, mem: Mem) -> Mem:
    """The same address in one register, for the loads and stores that take no offset."""
    base = mem.base
    if mem.index is not None:
        index = mem.index
        if mem.scale > 1:
            index = k.compute("at", index, "<<", mem.scale.bit_length() - 1)
        base = k.compute("at", base, "+", index)
    if mem.offset:
        base = k.compute("at", base, "+", mem.offset)
    return replace(mem, base=base, offset=0, index=None, scale=1)

"""The macro-assembler that recipes write to: `k.vpaddd(a, b, c)` appends that instruction."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from .ir import (
    GENERAL,
    VECTOR,
    Comment,
    Instruction,
    Label,
    Mem,
    Operand,
    Part,
    Program,
    Reg,
    Scalar,
    Virtual,
)
from .isa.base import Isa
from .spec import Struct, StructView

# Comparisons are signed. "&" holds if the operands share a bit.
_OPPOSITE = {"==": "!=", "<": ">=", ">": "<=", "&": "!&"}
_OPPOSITE |= {b: a for a, b in _OPPOSITE.items()}


@dataclass(frozen=True)
class Loop:
    """The body runs once, and again whenever it asks to repeat."""

    k: Builder
    top: Label
    end: Label

    def repeat_if(self, a: Reg | Mem, test: str, b: Scalar) -> None:
        self.k.isa.branch(self.k, a, test, b, self.top)

    def leave_if(self, a: Reg | Mem, test: str, b: Scalar) -> None:
        self.k.isa.branch(self.k, a, test, b, self.end)

    def repeat(self) -> None:
        self.k.isa.jump(self.k, self.top)

    def leave(self) -> None:
        self.k.isa.jump(self.k, self.end)


class Builder:
    """Collects one kernel. Vector code uses real mnemonics; bookkeeping uses the methods here."""

    def __init__(self, isa: Isa, features: frozenset[str]) -> None:
        self.isa = isa
        self.features = features
        self.word = isa.word
        self.vector_form = isa.vector_form(features)  # a kernel may choose a narrower one
        self.program = Program(features)
        self._part = Part.SET_UP
        self._labels: Counter[str] = Counter()
        self._argument = Reg(Virtual("args", GENERAL, fixed=isa.argument), isa.general_form)
        self._stack = Reg(Virtual("sp", "stack"), isa.general_form)

    # Instructions

    def __getattr__(self, mnemonic: str) -> Callable[..., Instruction]:
        """`k.vmlal_s16` is `vmlal.s16`, and `k.and_` is `and`."""
        if mnemonic.startswith("_"):
            raise AttributeError(mnemonic)
        return partial(self.emit, mnemonic.rstrip("_").replace("_", "."))

    def emit(self, mnemonic: str, *operands: Operand) -> Instruction:
        instruction = self.isa.instruction(mnemonic, operands, self.features)
        instruction.part = self._part
        self.program.statements.append(instruction)
        return instruction

    def comment(self, text: str) -> None:
        self.program.statements.append(Comment(text))

    @contextmanager
    def part(self, part: Part) -> Iterator[None]:
        outer, self._part = self._part, part
        yield
        self._part = outer

    def never_rereads_stores(self) -> None:
        """Promises that no buffer that it loads from is one that it stores to."""
        self.program.rereads_stores = False

    # Storage

    def general(self, name: str) -> Reg:
        return Reg(Virtual(name, GENERAL), self.isa.general_form)

    def vector(self, name: str, form: str | None = None) -> Reg:
        """A vector register of the target's full width, unless `form` says otherwise."""
        return self.consecutive(name, 1, form)[0]

    def consecutive(self, name: str, count: int, form: str | None = None) -> list[Reg]:
        """Neighbouring vector registers, for register lists."""
        form = form or self.vector_form
        units = self.isa.vector_units(form)
        virtual = Virtual(name, VECTOR, units * count, align=units)
        return [Reg(virtual, form, units * i, units) for i in range(count)]

    def stack(self, name: str, size: int) -> Mem:
        """A slot in the frame, aligned to 16 bytes (8 on AArch32)."""
        offset = self.program.stack_bytes
        self.program.stack_bytes += size + -size % 16
        width = size if size <= self.word else None
        return Mem(self._stack, offset, size=width, aligned=True, note=name)

    def args(self, struct: Struct) -> StructView:
        return self.view(struct, self._argument)

    def view(self, struct: Struct, pointer: Reg) -> StructView:
        return StructView(struct, pointer, self.word)

    # Scalars

    def load(self, name: str, source: Scalar) -> Reg:
        """A new general register that holds `source`. Narrow memory is zero-extended."""
        reg = self.general(name)
        self.assign(reg, source)
        return reg

    def assign(self, reg: Reg, source: Scalar) -> None:
        self.isa.move(self, reg, source)

    def store(self, destination: Mem, reg: Reg) -> None:
        self.isa.store(self, destination, reg)

    def address(self, name: str, mem: Mem) -> Reg:
        return self.compute(name, mem.base, "+", mem.offset)

    def compute(self, name: str, a: Reg, operator: str, b: Scalar) -> Reg:
        """A new register with `a operator b`; the operators are + - * & ^ << >>."""
        reg = self.general(name)
        self.isa.arithmetic(self, reg, a, operator, b)
        return reg

    def update(self, reg: Reg, operator: str, b: Scalar) -> None:
        self.isa.arithmetic(self, reg, reg, operator, b)

    def advance(self, reg: Reg, amount: Scalar) -> None:
        if amount != 0:
            first = len(self.program.statements)
            self.update(reg, "+", amount)
            for statement in self.program.statements[first:]:
                assert isinstance(statement, Instruction)
                statement.is_bookkeeping = True

    def assign_if(self, reg: Reg, source: Reg, a: Reg, test: str, b: Scalar) -> None:
        """`reg = source` where the test holds, without a branch."""
        self.isa.select(self, reg, source, a, test, b)

    # Control flow

    def label(self, name: str) -> Label:
        self._labels[name] += 1
        unique = name if self._labels[name] == 1 else f"{name}_{self._labels[name]}"
        return Label(unique, section=name)

    def _label_past(self, section: str, name: str) -> Label:
        return replace(self.label(name), section=section, skips=True)

    def place(self, label: Label) -> None:
        self.program.statements.append(label)

    @contextmanager
    def loop(self, name: str, work: int = 0) -> Iterator[Loop]:
        """`work`, the MACs of one trip, marks a hot loop: it is aligned, and analysed."""
        top = replace(self.label(name), aligned=work > 0)
        loop = Loop(self, top, Label(f"{top.name}_done"))
        if work:
            self.program.loop_work[top] = work
        self.place(top)
        with self.part(Part.MAIN_LOOP if work else self._part):
            yield loop
        self.place(loop.end)

    @contextmanager
    def repeat(self, name: str, left: Reg, step: int = 1, work: int = 0) -> Iterator[Loop]:
        """Run the body, take `step` from `left`, and go on while that is positive."""
        with self.loop(name, work) as loop:
            yield loop
            self.isa.count_down(self, left, step, ">", loop.top)

    @contextmanager
    def while_at_least(
        self, name: str, left: Reg, step: int, work: int = 0, *, low_bits_only: bool = False
    ) -> Iterator[None]:
        """Run the body once for each whole `step` in `left`, which ends as the remainder. With
        `low_bits_only`, it ends `step` below that, and so shares the bits under a power of two."""
        skip = self._label_past(name, f"{name}_rest")
        self.isa.count_down(self, left, step, "<", skip)
        with self.loop(name, work) as loop:
            yield
            self.isa.count_down(self, left, step, ">=", loop.top)
        self.place(skip)
        self.advance(left, 0 if low_bits_only else step)

    @contextmanager
    def when(self, name: str, a: Reg | Mem, test: str, b: Scalar) -> Iterator[Callable[[], None]]:
        """Run the body if the test holds. Calling the yielded function starts an else branch."""
        ends = [self._label_past(name, f"after_{name}")]
        self.isa.branch(self, a, _OPPOSITE[test], b, ends[0])

        def otherwise() -> None:
            ends.append(self.label(f"{name}_joined"))
            self.isa.jump(self, ends[1])
            self.place(ends[0])

        yield otherwise
        self.place(ends[-1])

"""Registers, operands and instructions, before registers are allocated."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property

GENERAL, VECTOR = "general", "vector"

_FORMS = frozenset("b h w s d q x y z b4 b8 b16 h4 h8 s2 s4 d1 d2".split())
ALL_LANES = -1


@dataclass(eq=False)
class Virtual:
    """A value that needs `units` consecutive registers of one bank."""

    name: str
    bank: str
    units: int = 1
    align: int = 1
    limit: int | None = None  # by-lane operands reach only the low registers
    fixed: int | None = None


Unit = tuple[Virtual, int]  # one of a value's registers


@dataclass(frozen=True)
class Reg:
    """A view of a virtual register: `r.d` (eax), `v.x` (xmm), `v.s4` (.4s), `v.h[2]`, `q.lo`."""

    virtual: Virtual
    form: str
    first: int = 0
    count: int = 1
    lane: int | None = None

    def __getattr__(self, form: str) -> Reg:
        if form not in _FORMS:
            raise AttributeError(form)
        return replace(self, form=form)

    def __getitem__(self, lane: int) -> Reg:
        return replace(self, lane=lane)

    @property
    def lo(self) -> Reg:
        """The first d register of an AArch32 q register."""
        return replace(self, form="d", count=1)

    @property
    def hi(self) -> Reg:
        return replace(self, form="d", first=self.first + 1, count=1)

    @property
    def all(self) -> Reg:
        """AArch32's `d0[]`."""
        return self[ALL_LANES]

    def same(self, other: object) -> bool:
        return isinstance(other, Reg) and (self.virtual, self.first) == (other.virtual, other.first)


@dataclass(frozen=True)
class Mem:
    """`[base + index * scale + offset]`; `post` is added to the base after the access."""

    base: Reg
    offset: int = 0
    index: Reg | None = None
    scale: int = 1
    post: int | Reg | None = None
    size: int | None = None  # bytes, where the other operands do not tell
    aligned: bool = False  # to 16 bytes, as SSE2's memory operands must be
    masked: bool = False  # AVX-512 stores only the lanes that its mask register selects
    note: str = ""

    def __add__(self, offset: int) -> Mem:
        return replace(self, offset=self.offset + offset)

    def sized(self, size: int | None) -> Mem:
        return replace(self, size=size)


@dataclass(frozen=True)
class Label:
    name: str  # in the assembly, where it must be unique
    aligned: bool = False
    section: str = ""  # the recipe's name for the loop or branch that this label belongs to
    skips: bool = False  # a jump to it passes over that section, and not into it


@dataclass(frozen=True)
class Comment:
    text: str


# A list is a register list, `{v0.16b, v1.16b}`; a string is a modifier, `lsl #2`.
Operand = Reg | Mem | Label | int | str | list[Reg]
Scalar = Reg | Mem | int


@dataclass(frozen=True)
class Opcode:
    """Roles, a letter an operand: w writes, r reads, x does both, e reads an element by lane."""

    roles: str
    feature: str


class Part(Enum):
    """What an instruction is for. Profiles add up a kernel's cycles by this."""

    MAIN_LOOP = "main loop"
    SET_UP = "set-up"
    EPILOGUE = "epilogue"
    EDGES = "edges"


@dataclass
class Instruction:
    mnemonic: str
    operands: tuple[Operand, ...]
    opcode: Opcode
    ignores_sources: bool = False  # `pxor a, a`
    is_copy: bool = False  # dropped if both sides get one register
    is_bookkeeping: bool = False  # dropped if nothing reads its result
    falls_through: bool = True
    part: Part = Part.SET_UP

    def reads(self) -> tuple[Reg, ...]:
        return self._reads_and_writes[0]

    def writes(self) -> tuple[Reg, ...]:
        return self._reads_and_writes[1]

    @cached_property
    def _reads_and_writes(self) -> tuple[tuple[Reg, ...], tuple[Reg, ...]]:
        return tuple(self._read()), tuple(self._written())

    @cached_property
    def units(self) -> tuple[frozenset[Unit], ...]:
        """The same two, register by register."""
        return tuple(
            frozenset((reg.virtual, reg.first + i) for reg in regs for i in range(reg.count))
            for regs in self._reads_and_writes
        )

    def _read(self) -> Iterator[Reg]:
        for role, operand in zip(self.opcode.roles, self.operands, strict=True):
            if isinstance(operand, Mem):
                parts = (operand.base, operand.index, operand.post)
                yield from (part for part in parts if isinstance(part, Reg))
            elif not self.ignores_sources:
                for reg in registers_in(operand):
                    if role != "w" or reg.lane not in (None, ALL_LANES):
                        yield reg

    def _written(self) -> Iterator[Reg]:
        for role, operand in zip(self.opcode.roles, self.operands, strict=True):
            if isinstance(operand, Mem) and operand.post is not None:
                yield operand.base
            elif role in "wx":
                yield from registers_in(operand)

    @cached_property
    def stem(self) -> str:
        """The mnemonic without ARM's suffix: `vadd` for `vadd.i32`."""
        return self.mnemonic.partition(".")[0]

    @cached_property
    def memory(self) -> Mem | None:
        return next((operand for operand in self.operands if isinstance(operand, Mem)), None)

    @cached_property
    def target(self) -> Label | None:
        return next((operand for operand in self.operands if isinstance(operand, Label)), None)


Statement = Instruction | Label | Comment


@dataclass
class Program:
    """A kernel's body, without its frame."""

    features: frozenset[str]
    statements: list[Statement] = field(default_factory=list)
    stack_bytes: int = 0
    rereads_stores: bool = True  # False if it never loads what it stored, but from its stack slots
    loop_work: dict[Label, int] = field(default_factory=dict)  # MACs a trip, for analysis

    @property
    def instructions(self) -> list[Instruction]:
        return [item for item in self.statements if isinstance(item, Instruction)]

    def hot_loops(self) -> Iterator[tuple[Label, list[Instruction]]]:
        """Each with all that lies between its top and its last branch back, that included."""
        statements = self.statements
        for top in self.loop_work:
            jumps = [
                i
                for i, s in enumerate(statements)
                if isinstance(s, Instruction) and s.target == top
            ]
            if jumps:
                body = statements[statements.index(top) : jumps[-1] + 1]
                yield top, [statement for statement in body if isinstance(statement, Instruction)]


def registers_in(operand: Operand) -> list[Reg]:
    if isinstance(operand, Reg):
        return [operand]
    return operand if isinstance(operand, list) else []

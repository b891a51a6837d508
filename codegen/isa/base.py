"""What the framework needs to know of an architecture."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from ..errors import GeneratorError
from ..ir import Instruction, Label, Mem, Opcode, Operand, Reg, Scalar, registers_in
from ..regalloc import Assignment, Bank
from .frames import Frame, FrameNeeds
from .timing import Timing


class Emitter(Protocol):
    """The part of the builder that an architecture writes its scalar code to."""

    isa: Isa
    features: frozenset[str]

    def __getattr__(self, mnemonic: str) -> Callable[..., Instruction]: ...

    def emit(self, mnemonic: str, *operands: Operand) -> Instruction: ...

    def vector(self, name: str, form: str | None = None) -> Reg: ...

    def compute(self, name: str, a: Reg, operator: str, b: Scalar) -> Reg: ...

    def load(self, name: str, source: Scalar) -> Reg: ...


@dataclass(frozen=True)
class Tools:
    """What builds and runs an architecture's programs on another machine."""

    qemu: str
    triple: str  # starts the name of GCC's cross compiler
    debian: str  # Debian's name for the architecture


class Isa(ABC):
    name: str
    preprocessor_test: str  # where it fails, as for another pointer size, a build gets plain C
    llvm_triple: str
    tools: Tools
    syntax: tuple[str, ...] = ()  # directives without which an assembler misreads `text`
    word: int
    argument: int  # the register that brings the argument struct
    general_form: str
    timing: Timing | None = None  # None if every core reorders instructions well by itself
    self_cancelling: frozenset[str] = frozenset()  # same result for any two equal sources

    def __init__(self, table: Mapping[str, Mapping[str, str]]) -> None:
        """`table` is feature -> operand roles -> mnemonics."""
        self._opcodes: dict[tuple[str, int], Opcode] = {}
        for feature, rows in table.items():
            for roles, mnemonics in rows.items():
                self.define(feature, roles, mnemonics)

    def define(self, feature: str, roles: str, mnemonics: str) -> None:
        for mnemonic in mnemonics.split():
            self._opcodes[mnemonic, len(roles)] = Opcode(roles, feature)

    def opcode(self, mnemonic: str, arity: int) -> Opcode | None:
        """ARM's suffixes, `vadd.i32` and `b.ne`, do not change operand roles."""
        return self._opcodes.get((mnemonic.partition(".")[0], arity))

    def supports(self, features: frozenset[str], feature: str) -> bool:
        return feature == "base" or feature in features

    def instruction(
        self, mnemonic: str, operands: tuple[Operand, ...], features: frozenset[str]
    ) -> Instruction:
        opcode = self.opcode(mnemonic, len(operands))
        if opcode is None:
            raise GeneratorError(f"{self.name} has no {mnemonic} with {len(operands)} operands")
        if not self.supports(features, opcode.feature):
            raise GeneratorError(f"{mnemonic} needs {opcode.feature}, which this kernel lacks")
        for role, operand in zip(opcode.roles, operands, strict=True):
            for reg in registers_in(operand):
                if role == "e" and reg.lane is not None:
                    reg.virtual.limit = self.lane_limit(mnemonic, reg) or reg.virtual.limit
        cancels = mnemonic in self.self_cancelling and operands[-1] == operands[-2]
        return Instruction(mnemonic, operands, opcode, ignores_sources=cancels)

    def lane_limit(self, mnemonic: str, reg: Reg) -> int | None:
        """How many registers a by-lane operand can name, if not all."""
        return None

    def vector_units(self, form: str) -> int:
        return 1

    @abstractmethod
    def vector_form(self, features: frozenset[str]) -> str: ...

    @abstractmethod
    def banks(self, features: frozenset[str]) -> dict[str, Bank]: ...

    @abstractmethod
    def frame(self, needs: FrameNeeds) -> Frame: ...

    # Syntax

    @abstractmethod
    def register_name(self, reg: Reg, assignment: Assignment) -> str: ...

    @abstractmethod
    def operand_text(self, operand: Operand, assignment: Assignment) -> str: ...

    def text(
        self, instruction: Instruction, assignment: Assignment, features: frozenset[str]
    ) -> str:
        operands = ", ".join(self.operand_text(item, assignment) for item in instruction.operands)
        return f"{instruction.mnemonic:<11} {operands}".rstrip()

    # Scalar code, behind the builder's methods

    @abstractmethod
    def move(self, k: Emitter, reg: Reg, source: Scalar) -> None: ...

    @abstractmethod
    def store(self, k: Emitter, destination: Mem, reg: Reg) -> None: ...

    @abstractmethod
    def arithmetic(self, k: Emitter, reg: Reg, a: Reg, operator: str, b: Scalar) -> None: ...

    @abstractmethod
    def select(self, k: Emitter, reg: Reg, source: Reg, a: Reg, test: str, b: Scalar) -> None: ...

    @abstractmethod
    def branch(self, k: Emitter, a: Reg | Mem, test: str, b: Scalar, label: Label) -> None: ...

    @abstractmethod
    def count_down(self, k: Emitter, reg: Reg, step: int, test: str, label: Label) -> None:
        """Subtract `step`, and branch if the result passes `test` against zero."""

    @abstractmethod
    def jump(self, k: Emitter, label: Label) -> None: ...


def label_text(label: Label) -> str:
    return f"L({label.name})"

"""Prologues and epilogues with their unwind data. Recipes never write a frame.

CFI(), SEH() and CET() are macros of the kernel's file: each keeps its text only where it applies.
"""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class FrameNeeds:
    general: list[int]  # the callee-saved registers that the body uses
    vector: list[int]
    stack_bytes: int
    features: frozenset[str]


@dataclass
class Frame:
    prologue: list[str] = field(default_factory=list)
    epilogue: list[str] = field(default_factory=list)

    def wrap(self, entering: list[str], leaving: list[str]) -> None:
        self.prologue += entering
        self.epilogue[:0] = leaving


def line(mnemonic: str, operands: str) -> str:
    return f"{mnemonic:<11} {operands}"


def grow(size: int) -> str:
    return f"CFI(.cfi_adjust_cfa_offset {size})"


def seh(directive: str) -> str:
    return f"SEH(.seh_{directive})"

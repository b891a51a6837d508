"""Prologues and epilogues with their unwind data. Recipes never write a frame.

CFI(), SEH() and CET() are macros of the kernel's file: each keeps its text only where it applies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from . import aarch32, x86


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


def _line(mnemonic: str, operands: str) -> str:
    return f"{mnemonic:<11} {operands}"


def _grow(size: int) -> str:
    return f"CFI(.cfi_adjust_cfa_offset {size})"


def _seh(directive: str) -> str:
    return f"SEH(.seh_{directive})"


def _x86_64(needs: FrameNeeds) -> Frame:
    """System V everywhere: on Windows, kernels.h declares the kernels `sysv_abi`."""
    frame = Frame(["CET(endbr64)"], ["ret"])
    for name in map(x86.general_name, needs.general):
        saved = [_grow(8), f"CFI(.cfi_rel_offset {name}, 0)", _seh(f"pushreg {name}")]
        frame.wrap([_line("push", name), *saved], [_line("pop", name), _grow(-8)])
    if needs.stack_bytes:
        size = needs.stack_bytes + (8 if len(needs.general) % 2 == 0 else 0)
        frame.wrap(
            [_line("sub", f"rsp, {size}"), _grow(size), _seh(f"stackalloc {size}")],
            [_line("add", f"rsp, {size}"), _grow(-size)],
        )
    # Windows knows an epilogue by its exact shape, so vzeroupper comes before it.
    uses_avx = any(feature.startswith("avx") for feature in needs.features)
    frame.wrap([_seh("endprologue")], ["vzeroupper"] if uses_avx else [])
    return frame


def _neighbours(numbers: list[int]) -> Iterator[list[int]]:
    """In twos where they are consecutive, since Windows' unwind codes know no other pair."""
    while numbers:
        count = 2 if numbers[1:2] == [numbers[0] + 1] else 1
        yield numbers[:count]
        numbers = numbers[count:]


def _aarch64(needs: FrameNeeds) -> Frame:
    landing_pad = _line("hint", "#34  // bti c")
    frame = Frame([landing_pad, _seh("nop")], [_seh("endepilogue"), "ret"])
    for prefix, kind, numbers in (("x", "reg", needs.general), ("d", "freg", needs.vector)):
        for group in _neighbours(numbers):
            names = [f"{prefix}{number}" for number in group]
            store, load, pair = ("stp", "ldp", "p") if len(names) == 2 else ("str", "ldr", "")
            saved = [f"CFI(.cfi_rel_offset {name}, {8 * i})" for i, name in enumerate(names)]
            restored = [f"CFI(.cfi_restore {name})" for name in names]
            code = _seh(f"save_{kind}{pair}_x {names[0]}, 16")
            frame.wrap(
                [_line(store, f"{', '.join(names)}, [sp, #-16]!"), _grow(16), *saved, code],
                [_line(load, f"{', '.join(names)}, [sp], #16"), _grow(-16), *restored, code],
            )
    if size := needs.stack_bytes:
        frame.wrap(
            [_line("sub", f"sp, sp, #{size}"), _grow(size), _seh(f"stackalloc {size}")],
            [_line("add", f"sp, sp, #{size}"), _grow(-size), _seh(f"stackalloc {size}")],
        )
    frame.wrap([_seh("endprologue")], [_seh("startepilogue")])
    return frame


def _aarch32(needs: FrameNeeds) -> Frame:
    frame = Frame(epilogue=[_line("bx", "lr")])
    if needs.general:
        names = "{" + ", ".join(map(aarch32.general_name, needs.general)) + "}"
        frame.wrap([f".save {names}", _line("push", names)], [_line("pop", names)])
    if needs.vector:
        names = "{" + ", ".join(f"d{n}" for n in range(8, max(needs.vector) + 1)) + "}"
        frame.wrap([f".vsave {names}", _line("vpush", names)], [_line("vpop", names)])
    if size := needs.stack_bytes + 4 * (len(needs.general) % 2):
        parts = [part for part in (size & ~0xFF, size & 0xFF) if part]  # each an immediate
        frame.wrap(
            [f".pad #{size}", *(_line("sub", f"sp, sp, #{part}") for part in parts)],
            [_line("add", f"sp, sp, #{part}") for part in parts],
        )
    return frame


FRAMES: dict[str, Callable[[FrameNeeds], Frame]] = {
    "x86_64": _x86_64,
    "aarch64": _aarch64,
    "aarch32": _aarch32,
}

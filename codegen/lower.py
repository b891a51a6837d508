"""Turns an allocated SSE2 or AVX2 kernel into machine code with PeachPy, and no assembler.

PeachPy has its own instruction tables, so it is also a second opinion on which extension each
instruction needs and which registers it writes.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from typing import Any

from .assemble import Assembly
from .catalog.targets import Target
from .errors import GeneratorError
from .ir import Instruction, Label, Mem, Operand, Reg

DEBIAN_PACKAGES = "/usr/lib/python3/dist-packages"

# What PeachPy calls the extensions that each of our features promises.
_EXTENSIONS = {
    "sse2": {"CMOV", "MMX+", "SSE", "SSE2"},  # the prefetches count as MMX+
    "avx2": {"SSE3", "SSSE3", "SSE4.1", "SSE4.2", "AVX", "AVX2"},
}
_ENDBR64 = bytes.fromhex("f30f1efa")
_LOOP_ALIGNMENT = 16


@dataclass(frozen=True)
class FrameStep:
    """An instruction that an unwinder must know of."""

    kind: str  # push, allocate, save_xmm, free or pop
    register: int = 0
    amount: int = 0  # bytes allocated or freed, or where an xmm register is saved


@dataclass(frozen=True)
class MachineCode:
    symbol: str
    code: bytes
    frame: list[tuple[int, FrameStep]]  # each step, after the offset at which it is complete


@cache
def peachpy(module: str = "x86_64") -> Any:
    """One of PeachPy's modules. It is optional, and Debian's is found even from a venv."""
    try:
        for name in ("six", "peachpy"):
            if name not in sys.modules and importlib.util.find_spec(name) is None:
                _import_from_debian(name)
        return importlib.import_module(f"peachpy.{module}")
    except (ImportError, SyntaxError) as error:
        raise GeneratorError(
            f"object files need PeachPy, which cannot be imported ({error}); on Debian or Ubuntu: "
            "apt install python3-peachpy; elsewhere: "
            "pip install git+https://github.com/Maratyszcza/PeachPy"
        ) from None


def _import_from_debian(name: str) -> None:
    """This package alone: the rest of that folder is built for the system's Python."""
    spec = PathFinder.find_spec(name, [DEBIAN_PACKAGES])
    if spec is None or spec.loader is None:
        raise ImportError(f"no module named {name}")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def can_lower(target: Target) -> bool:
    machine = target.machine
    return bool(machine and machine.isa.name == "x86_64" and machine.features <= set(_EXTENSIONS))


def lower(assembly: Assembly, microsoft_abi: bool = False) -> MachineCode:
    x86 = peachpy()
    with peachpy("stream").NullStream():
        body = [
            statement if isinstance(statement, Label) else _instruction(assembly, statement)
            for statement in assembly.statements
            if isinstance(statement, (Label, Instruction))
        ]
        if microsoft_abi:
            body.insert(0, x86.MOV(x86.rdi, x86.rcx))
        prologue, epilogue = _frame(assembly, body, microsoft_abi)
    landing_pad = [] if microsoft_abi else [_ENDBR64]
    return _lay_out(assembly.kernel.symbol, [*landing_pad, *prologue, *body, *epilogue])


def _operand(assembly: Assembly, operand: Operand) -> Any:
    if isinstance(operand, Reg):
        name = assembly.machine.isa.register_name(operand, assembly.assignment)
        return getattr(peachpy("x86_64.registers"), name)
    if isinstance(operand, Label):
        return peachpy().Label(operand.name)
    if not isinstance(operand, Mem):
        return int(operand, 0) if isinstance(operand, str) else operand
    operands = peachpy("x86_64.operand")
    index = _operand(assembly, operand.index) if operand.index else None
    base = _operand(assembly, operand.base)
    address = operands.MemoryAddress(base, index, operand.scale if index else None, operand.offset)
    return operands.MemoryOperand(address, operand.size)


def _instruction(assembly: Assembly, instruction: Instruction) -> Any:
    where = f"{assembly.kernel.name}: {' '.join(assembly.text(instruction).split())}"
    try:
        operands = [_operand(assembly, operand) for operand in instruction.operands]
        lowered = getattr(peachpy(), instruction.mnemonic.upper())(*operands)
    except (AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise GeneratorError(f"{where}: PeachPy cannot encode this: {error}") from None
    allowed = set().union(*(_EXTENSIONS[feature] for feature in assembly.machine.features))
    if beyond := {extension.name for extension in lowered.isa_extensions} - allowed:
        raise GeneratorError(f"{where} needs {min(beyond)}, which this kernel lacks")
    return (lowered, instruction.target) if instruction.target else lowered


def _frame(assembly: Assembly, body: list[Any], microsoft_abi: bool) -> tuple[list[Any], list[Any]]:
    """Saves what PeachPy says that the body writes and the ABI preserves."""
    x86, rsp = peachpy(), peachpy("x86_64.registers").rsp
    abi = x86.abi.microsoft_x64_abi if microsoft_abi else x86.abi.system_v_x86_64_abi
    written = {
        reg.as_qword if isinstance(reg, x86.GeneralPurposeRegister) else reg.as_xmm
        for item in body
        for reg in getattr(item, "output_registers", ())
    }
    saved = [reg for reg in abi.callee_save_registers if reg in written]
    general = [reg for reg in saved if isinstance(reg, x86.GeneralPurposeRegister)]
    vector = [reg for reg in saved if isinstance(reg, x86.XMMRegister)]
    uses_avx = "avx2" in assembly.machine.features
    move = x86.VMOVAPS if uses_avx else x86.MOVAPS

    prologue: list[Any] = []
    epilogue: list[Any] = [x86.RET()]
    for reg in general:
        prologue += [x86.PUSH(reg), FrameStep("push", reg.physical_id)]
        epilogue[:0] = [x86.POP(reg), FrameStep("pop", reg.physical_id)]
    if size := assembly.program.stack_bytes + 16 * len(vector):
        size += 8 if len(general) % 2 == 0 else 0
        prologue += [x86.SUB(rsp, size), FrameStep("allocate", amount=size)]
        epilogue[:0] = [x86.ADD(rsp, size), FrameStep("free", amount=size)]
    for number, reg in enumerate(vector):
        offset = assembly.program.stack_bytes + 16 * number
        prologue += [move([rsp + offset], reg), FrameStep("save_xmm", reg.physical_id, offset)]
        epilogue[:0] = [move(reg, [rsp + offset])]
    return prologue, [x86.VZEROUPPER(), *epilogue] if uses_avx else epilogue


def _lay_out(symbol: str, items: list[Any]) -> MachineCode:
    """Branches start short and grow, until no label moves."""
    items = [item.encode() if hasattr(item, "encodings") else item for item in items]
    labels: dict[Label, int] = {}
    long_branches: set[int] = set()
    while True:
        code, frame, before = bytearray(), [], dict(labels)
        for number, item in enumerate(items):
            if isinstance(item, Label):
                if item.aligned and (padding := -len(code) % _LOOP_ALIGNMENT):
                    code += peachpy("x86_64.encoding").nop(padding)
                labels[item] = len(code)
            elif isinstance(item, FrameStep):
                frame.append((len(code), item))
            elif isinstance(item, tuple):
                branch, label = item
                is_long, encoded = branch._encode_label_branch(
                    len(code), labels.get(label), number in long_branches
                )
                long_branches |= {number} if is_long else set()
                code += encoded
            else:
                code += item
        if labels == before:
            return MachineCode(symbol, bytes(code), frame)

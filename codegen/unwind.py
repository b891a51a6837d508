"""Unwind tables for machine code that no assembler has seen."""

from __future__ import annotations

import struct

from .lower import MachineCode

_DWARF_NUMBERS = (0, 2, 1, 3, 7, 6, 4, 5, *range(8, 16))  # in the order of x86's own numbers
_ADVANCE, _SET_FRAME_SIZE, _SAVED_AT = 0x04, 0x0E, 0x80
_PUSH, _ALLOCATE_LARGE, _ALLOCATE_SMALL, _SAVE_XMM = 0, 1, 2, 8


def _leb128(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _leb128(value >> 7)


def _entry(body: bytes) -> bytes:
    body += bytes(-(len(body) + 4) % 8)
    return struct.pack("<I", len(body)) + body


def dwarf_table(function: MachineCode, address: int | None = None) -> tuple[bytes, int]:
    """An .eh_frame section, and where in it the function's address belongs.

    ELF fills that in with a relocation. Mach-O gives the section's `address`, counted from the
    function's, and wants pointers of 8 bytes.
    """
    pointer, encoding = ("i", 0x1B) if address is None else ("q", 0x10)  # relative to themselves
    # Slots are -8 bytes; on entry the frame is rsp + 8, and its top holds the return address.
    common = _entry(b"\0\0\0\0\1zR\0\1\x78\x10\1" + bytes([encoding]) + b"\x0c\7\x08\x90\1")
    rules, size, position = b"", 8, 0
    for offset, step in function.frame:
        size += {"push": 8, "pop": -8, "allocate": step.amount, "free": -step.amount}[step.kind]
        rules += struct.pack("<BIB", _ADVANCE, offset - position, _SET_FRAME_SIZE) + _leb128(size)
        if step.kind == "push":
            rules += bytes([_SAVED_AT | _DWARF_NUMBERS[step.register], size // 8])
        position = offset
    field = len(common) + 8
    start = 0 if address is None else -(address + field)
    header = struct.pack(f"<I2{pointer}x", len(common) + 4, start, len(function.code))
    return common + _entry(header + rules), field


def windows_table(function: MachineCode) -> bytes:
    """An UNWIND_INFO. It describes the prologue alone, last step first."""
    codes, prologue_size = b"", 0
    for offset, step in function.frame:
        if step.kind == "push":
            code = struct.pack("<BB", offset, _PUSH | step.register << 4)
        elif step.kind == "allocate" and step.amount <= 128:
            code = struct.pack("<BB", offset, _ALLOCATE_SMALL | (step.amount // 8 - 1) << 4)
        elif step.kind == "allocate":
            code = struct.pack("<BBH", offset, _ALLOCATE_LARGE, step.amount // 8)
        elif step.kind == "save_xmm":
            code = struct.pack("<BBH", offset, _SAVE_XMM | step.register << 4, step.amount // 16)
        else:
            break
        codes, prologue_size = code + codes, offset
    return struct.pack("<BBBx", 1, prologue_size, len(codes) // 2) + codes + bytes(len(codes) % 4)

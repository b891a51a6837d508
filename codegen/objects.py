"""Puts a kernel's machine code in an ELF, Mach-O or COFF object, with PeachPy's writers."""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .assemble import assemble
from .catalog.kernel import Kernel
from .catalog.targets import TARGETS
from .errors import GeneratorError
from .folder import blank_stamp
from .lower import MachineCode, can_lower, lower, peachpy
from .unwind import dwarf_table, windows_table

_ALIGNMENT = 16
_CET_NOTE = struct.pack("<3I4s4I", 4, 16, 5, b"GNU", 0xC0000002, 4, 3, 0)  # IBT and SHSTK
_ELF_SYMBOL_SIZE, _ELF_VISIBILITY_BYTE, _ELF_HIDDEN = 24, 5, 2
_MACHO_EH_FRAME_FLAGS = 0x6800000B  # as Apple's assembler marks that section


def _with(item: Any, **attributes: object) -> Any:
    for name, value in attributes.items():
        setattr(item, name, value)
    return item


def _elf(function: MachineCode, stamp: str) -> bytes:
    sections, symbols = peachpy("formats.elf.section"), peachpy("formats.elf.symbol")
    image = peachpy("formats.elf.image").Image(peachpy().abi.system_v_x86_64_abi)
    table, address_field = dwarf_table(function)
    text = _with(sections.TextSection(), content=function.code, alignment=_ALIGNMENT)
    frames = _with(sections.ProgramBitsSection(".eh_frame"), content=table, alignment=8)
    note = sections.ProgramBitsSection(".note.gnu.property")
    _with(note, content=_CET_NOTE, alignment=8, type=sections.SectionType.note)
    stack_note = sections.ProgramBitsSection(".note.GNU-stack", allocate=False)
    relocations = _with(sections.RelocationsWithAddendSection(frames, image.symtab), alignment=8)
    image.symtab.alignment = 8
    for section in (text, frames, relocations, note, stack_note):
        image.add_section(section)

    def symbol(**fields: object) -> Any:
        image.symtab.add(added := _with(symbols.Symbol(), value=0, **fields))
        return added

    symbol(encode=lambda *tables: bytes(_ELF_SYMBOL_SIZE))  # the first must be null
    start = symbol(name=".text", section=text, type=symbols.SymbolType.section)
    entry = symbol(name=function.symbol, section=text, binding=symbols.SymbolBinding.global_)
    _with(entry, size=len(function.code), type=symbols.SymbolType.function)
    relative = symbols.RelocationType.x86_64_pc32
    relocations.add(symbols.RelocationWithAddend(relative, address_field, start, 0))

    def encode_hidden(*tables: object) -> bytearray:  # PeachPy has no field for visibility
        encoded = bytearray(symbols.Symbol.encode(entry, *tables))
        encoded[_ELF_VISIBILITY_BYTE] = _ELF_HIDDEN
        return encoded

    entry.encode = encode_hidden
    image.strtab.add(stamp)
    return bytes(image.as_bytearray)


def _macho(function: MachineCode, stamp: str) -> bytes:
    sections, symbols = peachpy("formats.macho.section"), peachpy("formats.macho.symbol")
    image = peachpy("formats.macho.image").Image(peachpy().abi.system_v_x86_64_abi)
    code = function.code + b"\xcc" * (-len(function.code) % _ALIGNMENT)
    text = _with(image.text_section, content=code, alignment=_ALIGNMENT)
    frames = sections.Section(_MACHO_EH_FRAME_FLAGS, "__TEXT", "__eh_frame")
    _with(frames, content=dwarf_table(function, len(code))[0], alignment=8)
    image.text_segment.sections[:] = [text, frames]
    entry = symbols.Symbol(f"_{function.symbol}", symbols.SymbolType.section_relative, text, 0)
    visibility = symbols.SymbolVisibility.external | symbols.SymbolVisibility.private_external
    image.symbol_table.add_symbol(_with(entry, visibility=visibility))
    image.string_table.add(stamp)
    return bytes(image.encode())


def _coff(function: MachineCode, stamp: str) -> bytes:
    coff = peachpy("formats.mscoff")
    image = coff.Image(peachpy().abi.microsoft_x64_abi)
    text = _with(coff.TextSection(alignment=_ALIGNMENT), content=function.code)
    unwind = _with(coff.ReadOnlyDataSection(".xdata", 4), content=windows_table(function))
    extent = struct.pack("<3I", 0, len(function.code), 0)  # start, end and unwind data
    index = _with(coff.ReadOnlyDataSection(".pdata", 4), content=extent)
    for section in (text, unwind, index):
        image.add_section(section)

    def symbol(name: str, section: Any, kind: int, storage: int) -> Any:
        added = _with(coff.Symbol(), name=name, value=0, section=section)
        image.add_symbol(_with(added, symbol_type=kind, storage_class=storage))
        return added

    entry = symbol(function.symbol, text, coff.SymbolType.function, coff.StorageClass.external)
    table = symbol(".xdata", unwind, coff.SymbolType.non_function, coff.StorageClass.static)
    index.relocations = [
        coff.Relocation(coff.RelocationType.x86_64_imagebase_offset32, 4 * field, target)
        for field, target in enumerate((entry, entry, table))
    ]
    image.string_table.add(stamp)
    return bytes(image.encode())


@dataclass(frozen=True)
class Format:
    suffix: str
    wrap: Callable[[MachineCode, str], bytes]
    microsoft_abi: bool = False

    def path(self, kernel: Kernel) -> str:
        return f"{kernel.target.name}/{kernel.name}{self.suffix}"

    def encode(self, kernel: Kernel) -> bytes:
        if not can_lower(kernel.target):
            raise GeneratorError(
                f"{kernel.target.name} can be written only as assembly; "
                f"object files are for {' and '.join(OBJECT_TARGETS)}"
            )
        function = lower(assemble(kernel), self.microsoft_abi)
        return self.wrap(function, blank_stamp(self.path(kernel)))


FORMATS = {
    "elf": Format(".o", _elf),
    "macho": Format(".o", _macho),
    "coff": Format(".obj", _coff, microsoft_abi=True),
}
OBJECT_TARGETS = [name for name, target in TARGETS.items() if can_lower(target)]

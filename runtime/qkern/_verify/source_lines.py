"""Finds the line of a kernel's file that holds an instruction."""

from __future__ import annotations

import os
import re
from pathlib import Path

from .._build.cache import compile_cached
from .._build.targets import Target
from .._build.toolchain import CompileError, Sources, run
from .._errors import TargetError


def instruction_at(target: Target, sources: Sources, file: Path, offset: int) -> str:
    """`file.S:line: instruction`, at so many bytes from the kernel's entry. An object has no lines.

    Empty if the kernel has jumped out of its code, or binutils is missing.
    """
    try:
        compiler = target.compiler()
        (built,) = compile_cached(compiler, ["-g"], sources, [file])
        objdump = run([*compiler, "-print-prog-name=objdump"]).strip()
        listing = run([objdump, "--disassemble", "--line-numbers", "--no-show-raw-insn", built])
    except (TargetError, CompileError, OSError):
        return ""
    entry = re.search(rf"^([0-9a-f]+) <qk_{file.stem}>:", listing, re.MULTILINE)
    address = int(entry[1], 16) + offset if entry else -1
    if not (found := re.search(rf"^ *{address:x}:\s+(.*)", listing, re.MULTILINE)):
        return ""
    places = re.findall(
        r"^(\S.*):(\d+)(?: \(discriminator.*)?$", listing[: found.start()], re.MULTILINE
    )
    if not places:
        return f"{_shown(file)}+{offset:#x}: {' '.join(found[1].split())}"
    source, line = Path(places[-1][0]), int(places[-1][1])
    text = (source.read_bytes().split(b"\n")[line - 1 :] or [b""])[0] if source.is_file() else b""
    return (
        f"{_shown(source)}:{line}: {' '.join((text.decode(errors='replace') or found[1]).split())}"
    )


def _shown(file: Path) -> Path:
    return file.relative_to(os.getcwd()) if file.is_relative_to(os.getcwd()) else file

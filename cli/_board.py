"""The files from which a library's `make qkern_check` builds its program."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from .._build.cache import digest
from .._build.guest_glue import board_function_table
from .._build.manifest import Description
from .._build.toolchain import GUEST_SOURCES, PACKAGE, Sources
from .._verify import recording, tape
from .._verify.case import KernelInfo
from .._verify.own_kernels import OwnSuite
from ..codegen import emit, folder
from ..codegen.catalog.kernel import Kernel
from ..codegen.catalog.targets import TARGETS
from ._workloads import LAYERS

_SHARED_WITH_THE_GUEST = ("functions.h", "guarded.h", "singles.h", "singles/singles.c")
_LINE = 96


def program_files() -> emit.Files:
    sources = [
        *sorted(GUEST_SOURCES.glob("board/*.[ch]")),
        *(GUEST_SOURCES / n for n in _SHARED_WITH_THE_GUEST),
    ]
    files = {f"check/{file.name}": file.read_text("utf-8") for file in sources}
    layers = [
        f'  {{"{s.name}", {s.inputs}, {s.outputs}, {s.size if s.kernel else 1}, {s.size}, '
        f"{s.kernel or 1}, {s.stride}, {s.groups}}},\n"
        for s in LAYERS
    ]
    return files | {
        "check/layers.inc": "".join(layers),
        "check/functions.c": board_function_table(Sources.bundled()),
        "check/tapes.c": emit.render("tapes.c", targets=TARGETS.values(), interface=_interface()),
    }


def cases_file(library: Path, target: str, kernels: list[Kernel]) -> emit.Files:
    """The one that is there is kept, if it is for these kernels and these suites. That saves time,
    and `--check` then holds with another NumPy, whose random numbers may differ."""
    path, described = f"{target}/cases.inc", {kernel.name: _info(kernel) for kernel in kernels}
    heading = _heading(digest([_suites(), _interface(), repr(described)]))
    kept = folder.unedited_text(library, path)
    if kept and kept.startswith(heading):
        return {path: kept}
    return {
        path: _text(
            heading,
            target,
            False,
            {name: recording.record_kernel(info) for name, info in described.items()},
        )
    }


def own_cases_files(kernels: list[Description], suites: Mapping[str, OwnSuite]) -> emit.Files:
    return {
        f"{target}/own_cases.inc": _text(
            _heading("your own"),
            target,
            True,
            {
                k.name: recording.record_own_kernel(k, suites[k.role])
                for k in kernels
                if k.target == target
            },
        )
        for target in dict.fromkeys(kernel.target for kernel in kernels)
    }


def _heading(which: str) -> str:
    return f"/* For qkern_check: cases, and checksums of the reference's results ({which}). */"


def _text(heading: str, target: str, is_own: bool, kernels: dict[str, tape.Tokens]) -> str:
    data, starts = tape.write(kernels)
    digits = base64.b64encode(data).decode().rstrip("=")
    lines = [digits[at : at + _LINE] for at in range(0, len(digits), _LINE)]
    about = {"heading": heading, "interface": _interface(), "target": target, "is_own": is_own}
    return emit.render("cases.inc", starts=starts, lines=lines, **about)


def _info(kernel: Kernel) -> KernelInfo:
    traits = ("sums_pairs" in kernel.traits, "byte_cells" in kernel.traits)
    return KernelInfo("", kernel.role, kernel.mr, kernel.nr, kernel.kr, *traits, kernel.algorithm)


def _digest_of_text(files: list[Path]) -> str:
    """The same whatever ends their lines."""
    return digest(file.read_text("utf-8") for file in files)


@cache
def _suites() -> str:
    return _digest_of_text(
        sorted([*PACKAGE.glob("_verify/**/*.py"), *PACKAGE.glob("_reference/*.py")])
    )


@cache
def _interface() -> str:
    """Stands for the structs and functions that a tape relies on, and for its format."""
    own = [GUEST_SOURCES / name for name in ("singles.h", "board/player.c")]
    return "0x" + _digest_of_text([*Sources.bundled().interface_headers(), *own])[:7]

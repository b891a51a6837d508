"""The files of `qkern generate --kernel`: a few kernels, and what it takes to call them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from .._build.toolchain import Sources
from ..codegen import catalog, emit
from ..codegen.catalog.kernel import TRAITS, Kernel
from ..codegen.catalog.targets import TARGETS, Target, with_bases
from ..codegen.engines.mac import Tile
from ..codegen.engines.rounding import FixedPointRounding
from ..codegen.errors import GeneratorError
from ..codegen.objects import Format
from ..codegen.recipes.dwconv import DWCONV_ARGS, STAGE_ARGS
from ..codegen.recipes.gemm import GEMM_ARGS
from ..codegen.spec import OUTPUT, WIDEST_VECTOR

# Where the runtime packs weights for each convolution algorithm.
_ALGORITHM_FOLDERS = {
    "depthwise": "conv/depthwise",
    "winograd4": "conv/winograd",
    "winograd2": "conv/winograd",
    "panel8": "conv/panel",
    "panel16": "conv/panel",
    "gemm": "conv/gemm",
}


def choose_kernels(
    wishes: Sequence[str],
    names: Sequence[str],
    tile: Tile | None,
    unroll: int | None,
    tflite: bool = False,
) -> list[Kernel]:
    """Each wish is a kernel's name, a pattern of names, or a role such as `gemm`. With `tflite`,
    each kernel that has a twin with TFLite's rounding gives way to it."""

    def matches(wanted: str) -> list[Kernel]:
        return [k for n in names for k in _matches(wanted, TARGETS[n], tile, unroll, tflite)]

    chosen: dict[str, Kernel] = {}
    for wish in wishes:
        wanted = wish.strip().lower().replace("-", "_")
        found = matches(wanted)
        if not found:
            found = matches(catalog.find_kernel(wish, catalog.all_kernels()).name)
        if not found:
            raise GeneratorError(f"{wish} is not a kernel of {', '.join(names)} with these options")
        chosen |= {kernel.name: kernel for kernel in found}
    return list(chosen.values())


def _matches(
    wanted: str, target: Target, tile: Tile | None, unroll: int | None, tflite: bool
) -> list[Kernel]:
    """The target's own kernels, or failing that those of its nearest base."""
    for source in with_bases([target]):
        named = re.fullmatch(rf"i?gemm\w*?_(\d{{1,6}})x(\d{{1,6}})_{source.identifier}", wanted)
        if not source.machine or wanted.endswith(_other_identifiers(source)):
            continue
        kernels = catalog.kernels(source, tile if source is target else None, unroll)
        if named and not tile and wanted not in {kernel.name for kernel in kernels}:
            kernels = catalog.kernels(source, Tile(int(named[1]), int(named[2])), unroll)
        if tile and source is target and not named:  # not the one-row tile that comes with it
            kernels = [k for k in kernels if k.args is not GEMM_ARGS or k.mr == tile.mr]
        if found := [k for k in kernels if k.role == wanted or fnmatchcase(k.name, wanted)]:
            return _with_one_rounding(found, kernels, tflite)
    return []


def _is_tflite(kernel: Kernel) -> bool:
    return "fixed_point" in kernel.traits


def _with_one_rounding(found: list[Kernel], kernels: list[Kernel], tflite: bool) -> list[Kernel]:
    """A pattern that matches both twins gets the one that was asked for."""
    suffix = FixedPointRounding.suffix
    twins = {(k.role.removesuffix(suffix), k.variant): k for k in kernels if _is_tflite(k)}
    if tflite:
        return [twins.get((k.role, k.variant), k) for k in found]
    unwanted = [twins.get((k.role, k.variant)) for k in found]
    return [k for k in found if k not in unwanted]


def _other_identifiers(target: Target) -> tuple[str, ...]:
    return tuple(other.identifier for other in TARGETS.values() if other is not target)


def excerpt_files(kernels: Sequence[Kernel], form: Format | None) -> dict[str, str | bytes]:
    files: dict[str, str | bytes] = {}
    for kernel in kernels:
        if form:
            files[form.path(kernel)] = form.encode(kernel)
        else:
            files[f"{kernel.target.name}/{kernel.name}.S"] = emit.kernel_source(kernel)
    structs = dict.fromkeys([OUTPUT, *(kernel.args for kernel in kernels)])
    packed_here = (OUTPUT, GEMM_ARGS, DWCONV_ARGS, STAGE_ARGS)
    references = {k.name: [] if k.args in packed_here else _references(k) for k in kernels}
    for file in (file for found in references.values() for file in found):
        files[f"reference/{file.name}"] = file.read_text(encoding="utf-8")
    has_gemm, has_depthwise = GEMM_ARGS in structs, DWCONV_ARGS in structs
    has_fixed_point = any(_is_tflite(kernel) for kernel in kernels)
    packers = {
        "core/layout_output.h": True,
        "core/layout_fixed_point.h": has_fixed_point and (has_gemm or has_depthwise),
        "gemm/layout_channels.h": has_gemm or has_depthwise,
        "gemm/layout_gemm.h": has_gemm,
        "conv/depthwise/layout_depthwise.h": has_depthwise,
    }
    src = Sources.bundled().src
    values = {
        "kernels": kernels,
        "structs": structs,
        "references": references,
        "traits": TRAITS,
        "widest_vector": WIDEST_VECTOR,
        "microsoft_abi": bool(form and form.microsoft_abi),
        "has_fixed_point": has_fixed_point,
        "has_gemm": has_gemm,
        "has_depthwise": has_depthwise,
        "packers": [(src / name).read_text("utf-8") for name, wanted in packers.items() if wanted],
    }
    return files | {
        name: emit.render(name, **values) for name in ("qkern_kernels.h", "qkern_pack.c")
    }


def _references(kernel: Kernel) -> list[Path]:
    """The runtime's files that use the kernel's struct, and all those of its algorithm."""
    uses_struct = re.compile(rf"struct {kernel.args.name}\b").search
    found = [file for file, text in _runtime_texts().items() if uses_struct(text)]
    if folder := _ALGORITHM_FOLDERS.get(kernel.algorithm):
        found += sorted((Sources.bundled().src / folder).glob("*.[ch]"))
    return list(dict.fromkeys(found))


@cache
def _runtime_texts() -> dict[Path, str]:
    files = sorted(Sources.bundled().src.glob("**/*.[ch]"))
    return {file: file.read_text("utf-8") for file in files if file.parent.name != "portable"}

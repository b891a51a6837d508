"""The files of a standalone library: the generator's output, with the runtime beside it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._toolchain import Sources
from ..codegen import catalog, emit
from ..codegen.catalog.targets import TARGETS, with_bases
from ..codegen.engines.mac import Tile
from ..codegen.objects import Format


def kernel_files(
    names: Sequence[str], tile: Tile | None = None, unroll: int | None = None
) -> emit.Files:
    """The targets' folders, with those of their bases; the tile is for the named ones alone."""
    files = emit.shared_files()
    for target in with_bases([TARGETS[name] for name in names]):
        files |= emit.target_files(target, *((tile, unroll) if target.name in names else ()))
    return files


def object_files(
    names: Sequence[str], form: Format, tile: Tile | None = None, unroll: int | None = None
) -> dict[str, str | bytes]:
    """`kernel_files`, with objects in place of the assembly."""
    files: dict[str, str | bytes] = dict(emit.shared_files())
    for target in with_bases([TARGETS[name] for name in names]):
        kernels = catalog.kernels(target, *((tile, unroll) if target.name in names else ()))
        files |= {form.path(kernel): form.encode(kernel) for kernel in kernels if kernel.recipe}
        files |= emit.table_files(target, kernels, [], form.microsoft_abi and bool(target.machine))
    return files


def runtime_files() -> emit.Files:
    sources = Sources.bundled()
    files = emit.build_files()
    for folder in (sources.include, sources.src, sources.src / "portable"):
        for file in sorted(folder.glob("*.[ch]")):
            files[file.relative_to(sources.src.parent).as_posix()] = file.read_text("utf-8")
    return files


def folders_of(files: Iterable[str]) -> list[str]:
    return sorted({path.partition("/")[0] for path in files if "/" in path})

"""The files of a standalone library: the generator's output, with the runtime beside it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from .._build.toolchain import Sources
from ..codegen import catalog, emit
from ..codegen.catalog.targets import TARGETS, Target, with_bases
from ..codegen.engines.mac import Tile
from ..codegen.manifest import Options
from ..codegen.objects import FORMATS

# The targets that were asked for, each with a tile or None for the catalog's.
Tiles = Mapping[str, Tile | None]


def _with_bases(
    tiles: Tiles, unroll: int | None
) -> Iterator[tuple[Target, Tile | None, int | None]]:
    """A base that was not asked for stays as the catalog has it."""
    for target in with_bases([TARGETS[name] for name in tiles]):
        yield target, tiles.get(target.name), unroll if target.name in tiles else None


def kernel_files(tiles: Tiles, unroll: int | None) -> emit.Files:
    """The targets' folders, with those of their bases."""
    files = emit.shared_files()
    for choice in _with_bases(tiles, unroll):
        files |= emit.target_files(*choice)
    return files


def object_files(tiles: Tiles, unroll: int | None, format_name: str) -> dict[str, str | bytes]:
    """`kernel_files`, with objects in place of the assembly."""
    files: dict[str, str | bytes] = dict(emit.shared_files())
    form = FORMATS[format_name]
    for target, tile, steps in _with_bases(tiles, unroll):
        kernels = catalog.kernels(target, tile, steps)
        files |= {form.path(kernel): form.encode(kernel) for kernel in kernels if kernel.recipe}
        files |= emit.table_files(target, kernels, [], Options(tile, steps, format_name))
    return files


def runtime_files() -> emit.Files:
    sources = Sources.bundled()
    files = emit.build_files()
    for file in sorted([*sources.include.glob("*.h"), *sources.src.glob("**/*.[ch]")]):
        path = file.relative_to(sources.src.parent).as_posix()
        # Users' own build files name src/*.c and src/portable/*.c, so only headers keep rooms.
        if file.suffix == ".c" and file.parent.name != "portable":
            path = f"src/{file.name}"
        files[path] = file.read_text("utf-8")
    return files


def folders_of(files: Iterable[str]) -> list[str]:
    return sorted({path.partition("/")[0] for path in files if "/" in path})

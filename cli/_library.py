"""The files of a standalone library: the generator's output, with the runtime beside it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import click

from .._build.toolchain import Sources
from ..codegen import catalog, emit, folder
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
    files |= {
        f"include/{f.name}": f.read_text("utf-8") for f in sorted(sources.include.glob("*.h"))
    }
    return files | {place_in_folder(path): text for path, text in runtime_sources().items()}


def runtime_sources() -> emit.Files:
    """The private C files, by their paths under runtime/src."""
    src = Sources.bundled().src
    files = sorted(src.glob("**/*.[ch]"))
    return {file.relative_to(src).as_posix(): file.read_text("utf-8") for file in files}


def place_in_folder(path: str) -> str:
    """Users' own build files name src/*.c and src/portable/*.c, so only headers keep rooms."""
    is_moved = path.endswith(".c") and not path.startswith("portable/")
    return f"src/{path.rpartition('/')[2] if is_moved else path}"


def holds_models(output: Path) -> bool:
    return (output / "src/model_targets.c").exists()


def write_folder(output: Path, files: folder.Files, scope: list[str]) -> None:
    """And say what changed."""
    changes = folder.write(output, files, scope)
    for backup in changes.backups:
        click.echo(f"kept your edits in {output / backup}")
    written = len(changes.missing) + len(changes.stale)
    click.echo(
        f"{output}: {written} written, {len(files) - written} unchanged, "
        f"{len(changes.orphaned)} removed"
    )


def folders_of(files: Iterable[str]) -> list[str]:
    return sorted({path.partition("/")[0] for path in files if "/" in path})

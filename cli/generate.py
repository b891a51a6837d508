"""`qkern generate`."""

from __future__ import annotations

from pathlib import Path

import click

from .._ops.layer import ROUNDINGS
from ..codegen import folder
from ..codegen.catalog.targets import TARGETS
from ..codegen.engines.mac import Tile
from ..codegen.objects import FORMATS, OBJECT_TARGETS
from ._common import output_path, targets_option, tile_option, tiled_targets, unroll_option
from ._excerpt import choose_kernels, excerpt_files
from ._library import (
    folders_of,
    holds_models,
    kernel_files,
    object_files,
    runtime_files,
    write_folder,
)


@click.command("generate")
@targets_option
@click.option(
    "--kernel",
    "-k",
    "wishes",
    multiple=True,
    metavar="KERNEL",
    help="Only this kernel, with its header and packing code: a name, a pattern, or a role such as "
    "gemm. Repeat it for several.",
)
@click.option(
    "--rounding",
    type=click.Choice(list(ROUNDINGS), case_sensitive=False),
    default="pytorch",
    show_default=True,
    help="Whose bytes the kernels of --kernel give. The first two share theirs, and a whole "
    "library has all.",
)
@tile_option
@unroll_option
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["asm", *FORMATS], case_sensitive=False),
    default="asm",
    show_default=True,
    help="Assembly, or object files for SSE2 and AVX2. Objects need PeachPy, and no assembler.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(),
    callback=output_path,
    default="generated",
    show_default=True,
    help="The folder to write.",
)
@click.option("--check", is_flag=True, help="Write nothing; fail if the folder is not up to date.")
def command(
    targets: list[str],
    wishes: tuple[str, ...],
    rounding: str,
    tile: Tile | None,
    unroll: int | None,
    format_name: str,
    output: Path,
    check: bool,
) -> None:
    """Write the kernels, with the C runtime and build files beside them.

    Other targets' folders, and files that qkern did not write, are left as they are.
    """
    form, is_own = FORMATS.get(format_name), _is_checkouts_own(output)
    if is_own and (form or wishes):
        raise click.UsageError(f"{output} is qkern's own; name another folder with -o")
    if holds_models(output):
        raise click.UsageError(f"{output} holds compiled models; name another folder with -o")
    names = targets or (OBJECT_TARGETS if form else list(TARGETS))
    tiled = tiled_targets(names, tile, named=bool(targets))
    if wishes:
        if (output / "targets.c").exists():
            raise click.UsageError(f"{output} holds a whole library; give --kernel its own folder")
        files = excerpt_files(
            choose_kernels(wishes, tiled, tile, unroll, rounding == "tflite"), form
        )
        scope = [*TARGETS, "reference"]
    else:
        files = {} if is_own else dict(runtime_files())
        tiles = {name: tile if name in tiled else None for name in names}
        files |= object_files(tiles, unroll, format_name) if form else kernel_files(tiles, unroll)
        scope = folders_of(files)
        if not targets:  # the folders of targets that no longer exist
            scope += {table.parent.name for table in output.glob("*/table.inc")} - set(TARGETS)
    if check:
        _check(output, folder.compare(output, files, scope))
        return
    write_folder(output, files, scope)


def _is_checkouts_own(output: Path) -> bool:
    """qkern's own generated/ has the runtime beside it already."""
    output = output.resolve()
    return (
        output.name == "generated"
        and (output.parent / "runtime/qkern/_build/toolchain.py").is_file()
    )


def _check(output: Path, changes: folder.Changes) -> None:
    kinds = {"missing": changes.missing, "stale": changes.stale, "orphaned": changes.orphaned}
    problems = [f"{kind}: {output / path}" for kind, paths in kinds.items() for path in paths]
    if problems:
        raise click.ClickException("\n".join([f"{output} is not up to date", *problems]))
    click.echo(f"{output} is up to date")

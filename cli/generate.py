"""`qkern generate`."""

from __future__ import annotations

from pathlib import Path

import click

from ..codegen import folder
from ..codegen.catalog.targets import TARGETS
from ..codegen.engines.mac import Tile
from ._common import targets_option, tile_option, unroll_option
from ._library import folders_of, kernel_files, runtime_files


@click.command("generate")
@targets_option
@tile_option
@unroll_option
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    default="generated",
    show_default=True,
    help="The folder to write.",
)
@click.option("--check", is_flag=True, help="Write nothing; fail if the folder is not up to date.")
def command(
    targets: list[str], tile: Tile | None, unroll: int | None, output: Path, check: bool
) -> None:
    """Write the kernels, with the C runtime and build files beside them.

    Other targets' folders, and files that qkern did not write, are left as they are.
    """
    files = kernel_files(targets or list(TARGETS), tile, unroll)
    if not _is_checkouts_own(output):
        files |= runtime_files()
    scope = folders_of(files)
    if not targets:  # the folders of targets that no longer exist
        scope += [table.parent.name for table in output.glob("*/table.inc")]
    if check:
        _check(output, folder.compare(output, files, scope))
        return
    changes = folder.write(output, files, scope)
    for backup in changes.backups:
        click.echo(f"kept your edits in {output / backup}")
    written = len(changes.missing) + len(changes.stale)
    click.echo(
        f"{output}: {written} written, {len(files) - written} unchanged, "
        f"{len(changes.orphaned)} removed"
    )


def _is_checkouts_own(output: Path) -> bool:
    """qkern's own generated/ has the runtime beside it already."""
    output = output.resolve()
    return output.name == "generated" and (output.parent / "runtime/qkern/_toolchain.py").is_file()


def _check(output: Path, changes: folder.Changes) -> None:
    kinds = {"missing": changes.missing, "stale": changes.stale, "orphaned": changes.orphaned}
    problems = [f"{kind}: {output / path}" for kind, paths in kinds.items() for path in paths]
    if problems:
        raise click.ClickException("\n".join([f"{output} is not up to date", *problems]))
    click.echo(f"{output} is up to date")

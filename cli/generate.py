"""`qkern generate`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from .._build import manifest
from .._ops.layer import ROUNDINGS
from ..codegen import folder, user_files
from ..codegen.catalog.targets import TARGETS, find_target, with_bases
from ..codegen.objects import FORMATS, OBJECT_TARGETS
from ..codegen.options import Options, Tiles
from ..codegen.own_kernels import OwnKernel
from . import _board
from ._choosing import choose_kernels
from ._common import (
    output_path,
    progress_line,
    targets_option,
    tile_option,
    tiles_by_target,
    unroll_option,
    with_option,
)
from ._excerpt import excerpt_files, singles_table
from ._library import (
    OWN_FOLDER,
    Files,
    folders_of,
    holds_models,
    holds_single_kernels,
    kernel_files,
    recorded_options,
    runtime_files,
    scratch_folder,
    targets_in,
    write_folder,
)
from ._own import own_kernels, own_suites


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
@with_option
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
@click.option("--reset", is_flag=True, help="Forget the options that the folder records.")
@click.option("--check", is_flag=True, help="Write nothing; fail if the folder is not up to date.")
def command(
    targets: list[str],
    wishes: tuple[str, ...],
    rounding: str,
    own_files: tuple[Path, ...],
    tiles: Tiles,
    unroll: int | None,
    format_name: str,
    output: Path,
    reset: bool,
    check: bool,
) -> None:
    """Write the kernels, with the C runtime and build files beside them.

    A folder keeps its targets and their options, unless you give others. Files that qkern did not
    write are left as they are.
    """
    if _is_checkouts_own(output) and (format_name in FORMATS or wishes or own_files):
        raise click.UsageError(f"{output} is qkern's own; name another folder with -o")
    if holds_models(output):
        raise click.UsageError(f"{output} holds compiled models; name another folder with -o")
    if wishes and (output / "targets.c").exists():
        raise click.UsageError(f"{output} holds a whole library; give --kernel its own folder")
    if output.resolve().name == OWN_FOLDER and targets_in(output.resolve().parent):
        raise click.UsageError(f"{output} is part of a library; name that with -o")
    own = user_files.load(own_files)
    given: dict[str, Any] = {"tiles": tiles} if tiles else {}
    given |= {"unroll": unroll} if unroll is not None else {}
    given |= {"format": format_name} if _was_given("format_name") else {}
    request = {"kernels": list(wishes), "targets": targets, "rounding": rounding}
    if wishes:
        files, scope = _single_kernels(request, Options(**given), own)
    elif holds_single_kernels(output) and not manifest.is_from_first_release(output):
        recorded, options = _recorded_request(output, reset, own)
        recorded |= {"targets": targets} if targets else {}
        recorded |= {"rounding": rounding} if reset or _was_given("rounding") else {}
        files, scope = _single_kernels(recorded, replace(options, **given), own)
    else:
        files, scope = _library(output, targets, given, reset, own)
    if check:
        _check(output, folder.compare(output, files, scope))
    else:
        write_folder(output, files, scope)


def _was_given(name: str) -> bool:
    return (
        click.get_current_context().get_parameter_source(name) != click.core.ParameterSource.DEFAULT
    )


def _recorded_request(
    output: Path, reset: bool, own: Sequence[OwnKernel]
) -> tuple[dict[str, Any], Options]:
    with manifest.opened(output, "--kernel") as found:
        recorded = found["options"]
        request = {
            "kernels": [wish.strip() for wish in recorded["kernels"]],
            "targets": [find_target(name).name for name in recorded["targets"]],
            "rounding": recorded["rounding"],
        }
        options = Options() if reset else Options.from_json(recorded)
    _require_files_of(output, own)
    return request, options


def _require_files_of(singles: Path, own: Sequence[OwnKernel]) -> None:
    """So that forgetting a file does not remove its kernels."""
    roles = {kernel.role for kernel in manifest.describe_singles(singles) if kernel.is_own}
    if missing := sorted(roles - {item.role for item in own}):
        raise click.UsageError(f"{singles} holds your own {missing[0]}; name its file with --with")


def _single_kernels(
    request: dict[str, Any], options: Options, own: Sequence[OwnKernel]
) -> tuple[Files, list[str]]:
    names = request["targets"] or (OBJECT_TARGETS if options.format in FORMATS else list(TARGETS))
    tiled = tiles_by_target(names, options.tiles, named=bool(request["targets"]))
    by_target = {name: replace(options, tiles=tiles) for name, tiles in tiled.items()}
    kernels = choose_kernels(request["kernels"], by_target, request["rounding"] == "tflite", own)
    return excerpt_files(kernels, options, request), [*TARGETS, "reference"]


def _library(
    output: Path, targets: list[str], given: dict[str, Any], reset: bool, own: Sequence[OwnKernel]
) -> tuple[Files, list[str]]:
    is_checkouts = _is_checkouts_own(output)
    options = _library_options(output, targets, given, reset)
    if own and not reset and holds_single_kernels(output / OWN_FOLDER):
        _require_files_of(output / OWN_FOLDER, own)
    files = kernel_files(options)
    if not is_checkouts:
        files |= runtime_files() | _board.program_files()
        with progress_line() as show:
            for name, chosen in options.items():
                show(f"recording cases for {name}")
                files |= _board.cases_file(output, name, chosen.kernels(TARGETS[name]))
    if own:  # for every target in the folder, so that they have one header
        others = {
            name: recorded_options(output, name)
            for name in targets_in(output)
            if name not in options
        }
        files |= _own_files(own, options | others)
    scope = folders_of(files)
    if reset and not targets:
        scope.append(OWN_FOLDER)
    elif not own and holds_single_kernels(output / OWN_FOLDER):
        click.echo(f"left out {output / OWN_FOLDER}, which takes --with", err=True)
    if not targets:  # the folders of targets that no longer exist
        scope += {table.parent.name for table in output.glob("*/table.inc")} - set(TARGETS)
    return files, scope


def _library_options(
    output: Path, targets: list[str], given: dict[str, Any], reset: bool
) -> dict[str, Options]:
    """For each target to generate. A base that was not asked for keeps what it has."""
    present = [] if _is_checkouts_own(output) else targets_in(output)
    able = OBJECT_TARGETS if given.get("format") in FORMATS else list(TARGETS)
    names = targets or [name for name in present if name in able] or able
    tiled = tiles_by_target(names, given.get("tiles", ()), named=bool(targets))
    options = {}
    for name in (target.name for target in with_bases([TARGETS[name] for name in names])):
        is_fresh = not TARGETS[name].machine or (reset and name in names)
        options[name] = Options() if is_fresh else recorded_options(output, name)
        if name in names and TARGETS[name].machine:
            tiles = tiled.get(name) or options[name].tiles
            options[name] = replace(
                replace(options[name], **given), tiles=tiles if any(tiles) else ()
            )
    return options


def _own_files(own: Sequence[OwnKernel], options: dict[str, Options]) -> Files:
    """A folder of single kernels inside the library, with what qkern_check needs to call them."""
    options = {name: options[name] for name in TARGETS if name in options}
    if not (kernels := own_kernels(own, options)):
        raise click.UsageError(f"none of your kernels is for {', '.join(options)}")
    if any(options[kernel.target.name].format in FORMATS for kernel in kernels):
        raise click.UsageError("in a library, your own kernels need --format asm")
    files = excerpt_files(kernels, Options(), {})
    with scratch_folder(files) as scratch:
        described = manifest.describe_singles(scratch)
    files |= {"singles.inc": singles_table(described)} | _board.own_cases_files(
        described, own_suites(own)
    )
    return {f"{OWN_FOLDER}/{path}": content for path, content in files.items()}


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

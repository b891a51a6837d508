"""`qkern verify`."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import click

from .._build.targets import TARGETS
from .._build.targets import find_target as find_generated
from .._build.toolchain import Sources
from .._verify.report import Report, junit, verify_targets
from ..codegen import folder
from ..codegen.catalog.targets import find_target
from ..codegen.engines.mac import Tile
from ._common import (
    json_option,
    output_path,
    print_json,
    print_table,
    progress_line,
    targets_option,
    tile_option,
    tiled_targets,
    unroll_option,
)
from ._library import kernel_files, runtime_files
from ._saving import save

_FOREIGN_OBJECTS = (b"\xcf\xfa\xed\xfe", b"\x64\x86")  # how Mach-O and COFF files begin


@click.command("verify")
@targets_option
@tile_option
@unroll_option
@click.option(
    "--from",
    "source",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Check this folder, written by `qkern generate -o`, with any edits.",
)
@click.option("--only", metavar="PATTERN", default="*", help="Only matching kernels and operators.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Selects the random data.")
@click.option(
    "--junit",
    "junit_file",
    type=click.Path(dir_okay=False),
    callback=output_path,
    help="Write JUnit XML.",
)
@json_option
def command(
    targets: list[str],
    tile: Tile | None,
    unroll: int | None,
    source: Path | None,
    only: str,
    seed: int,
    junit_file: Path | None,
    as_json: bool,
) -> None:
    """Run every kernel and operator, and demand the reference's bytes."""
    if source and (tile or unroll is not None):
        raise click.UsageError("--from checks a folder as it is, so it takes no --tile or --unroll")
    if source:
        targets = _targets_in(source, targets)
    else:
        targets = tiled_targets(targets or list(TARGETS), tile, named=bool(targets))
    if junit_file:
        _make_folder_for(junit_file)  # find out now, not after the run

    with _sources(source, targets, tile, unroll) as sources, progress_line() as show:
        show("building")
        reports = verify_targets(list(map(find_generated, targets)), sources, seed, only, show)
    reports = [report for report in reports if report.outcomes or report.obstacle]
    if not reports:
        raise click.ClickException(f"no kernel or operator matches {only!r}")

    def replay(target: str, check: str) -> str:
        options = {"--tile": tile, "--unroll": unroll, "--from": source, "--seed": seed}
        if not find_target(target).machine:
            del options["--tile"]
        words = [str(w) for pair in options.items() if pair[1] is not None for w in pair]
        return shlex.join(["qkern", "verify", "--target", target, "--only", check, *words])

    if as_json:
        print_json([asdict(report) | {"verdict": report.verdict} for report in reports])
    else:
        _print(reports, replay)
    if junit_file:
        save(junit_file, junit(reports, replay))
    if any(report.verdict != "passed" for report in reports):
        raise SystemExit(1)


def _make_folder_for(file: Path) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.ClickException(f"cannot write {file}: {error.strerror}") from None


def _targets_in(source: Path, wanted: list[str]) -> list[str]:
    if (source / "qkern_kernels.h").is_file():
        raise click.ClickException(f"{source} holds single kernels; --from needs a whole library")
    if not (source / "targets.c").is_file():
        raise click.ClickException(f"{source} was not written by `qkern generate -o`")
    for file in sorted([*source.glob("x86_64-*/*.o"), *source.glob("x86_64-*/*.obj")]):
        is_wanted = not wanted or file.parent.name in wanted
        if is_wanted and file.read_bytes().startswith(_FOREIGN_OBJECTS):
            raise click.ClickException(
                f"{file} cannot be linked on Linux; generate with --format elf to verify objects"
            )
    present = [name for name in TARGETS if (source / name / "table.inc").is_file()]
    if absent := [name for name in wanted or ["portable"] if name not in present]:
        raise click.ClickException(f"{source} has no {absent[0]} folder")
    return wanted or present


@contextmanager
def _sources(
    source: Path | None, targets: list[str], tile: Tile | None, unroll: int | None
) -> Iterator[Sources]:
    bundled = Sources.bundled()
    if source:
        source = source.resolve()
        whole = (source / "src").is_dir()
        yield Sources.in_folder(source) if whole else Sources(source, bundled.include, bundled.src)
    elif tile or unroll is not None:
        with tempfile.TemporaryDirectory() as scratch:
            files = kernel_files(dict.fromkeys(targets, tile), unroll) | runtime_files()
            folder.write(Path(scratch), files, [])
            yield Sources.in_folder(Path(scratch))
    else:
        yield bundled


def _print(reports: list[Report], replay: Callable[[str, str], str]) -> None:
    rows = []
    for report in reports:
        kernels = sum(outcome.is_kernel for outcome in report.outcomes)
        cases = sum(outcome.cases for outcome in report.outcomes)
        operators = len(report.outcomes) - kernels
        rows.append([report.target, report.how, kernels, operators, cases, report.verdict])
    print_table(["target", "run by", "kernels", "operators", "cases", "result"], rows)
    for report in reports:
        if report.obstacle:
            click.secho(f"\n{report.target} was not verified: {report.obstacle}", fg="red")
        for outcome in report.failures:
            click.secho(f"\n{outcome.name} failed on {report.target}", fg="red")
            click.echo(f"  {outcome.failure}\n  replay: {replay(report.target, outcome.name)}")

"""`qkern verify`."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path

import click

from .._backends.runners import runner_for
from .._build.targets import TARGETS
from .._build.targets import find_target as find_generated
from .._verify.debugger import debug
from .._verify.report import Report, Request, junit, verify_targets
from .._verify.runner import Outcome
from ..codegen import user_files
from ..codegen.options import Options, Tiles
from . import _subjects
from ._common import (
    json_option,
    options_by_target,
    output_path,
    print_json,
    print_table,
    progress_line,
    targets_option,
    tile_option,
    unroll_option,
    with_option,
)
from ._own import own_suites
from ._saving import save


@click.command("verify")
@targets_option
@with_option
@tile_option
@unroll_option
@click.option(
    "--from",
    "source",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Check this folder, written by `qkern generate -o`, with any edits.",
)
@click.option("--only", metavar="PATTERN", default="*", help="Only matching kernels and operators.")
@click.option(
    "--case", type=click.IntRange(1, 10**6), metavar="N", help="Only the case with this number."
)
@click.option("--gdb", is_flag=True, help="Run that case in gdb, and stop at the kernel's entry.")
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
    own_files: tuple[Path, ...],
    tiles: Tiles,
    unroll: int | None,
    source: Path | None,
    only: str,
    case: int | None,
    gdb: bool,
    seed: int,
    junit_file: Path | None,
    as_json: bool,
) -> None:
    """Run every kernel and operator, and demand the reference's bytes."""
    if source and (tiles or unroll is not None):
        raise click.UsageError("--from checks a folder as it is, so it takes no --tile or --unroll")
    own = user_files.load(own_files)
    options = options_by_target(targets or list(TARGETS), tiles, unroll, named=bool(targets))
    opening = (
        _subjects.in_folder(source, targets, own) if source else _subjects.built_in(options, own)
    )
    if junit_file:
        _make_folder_for(junit_file)  # find out now, not after the run

    with opening as subject:

        def is_wanted(name: str) -> bool:
            is_there = subject.kernels is None or name in subject.kernels
            return is_there and fnmatchcase(name.lower(), only.lower())

        request = Request(subject.sources, seed, is_wanted, case, own_suites(own))
        if gdb:
            _debug(request, subject.targets, only)
            return
        with progress_line() as show:
            show("building")
            reports = verify_targets(list(map(find_generated, subject.targets)), request, show)
    reports = [report for report in reports if report.outcomes or report.obstacle]
    if not reports:
        with_case = f" with a case {case}" if case else ""
        raise click.ClickException(f"no kernel or operator{with_case} matches {only!r}")

    def replay(target: str, outcome: Outcome) -> str:
        words = ["qkern", "verify", "--target", target, "--only", outcome.name]
        words += ["--case", str(outcome.case)] if outcome.case else []
        words += [word for file in own_files for word in ("--with", str(file))]
        words += ["--from", str(source)] if source else options.get(target, Options()).words
        return shlex.join([*words, "--seed", str(seed)])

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


def _debug(request: Request, targets: list[str], only: str) -> None:
    """A kernel's name ends with its target's, which saves starting the others."""
    named = [name for name in targets if only.lower().endswith(name.replace("-", "_"))]
    names, found = named or targets, []
    if len(names) == 1:
        runner = runner_for(find_generated(names[0]))
        with closing(runner.guest(request.sources)) as guest:
            found = [check for check in request.checks(guest) if check.is_kernel]
    if len(found) != 1:
        raise click.UsageError("--gdb needs one kernel: name it with --only")
    for number, case in found[0].numbered_cases(request.seed, request.case or 1):
        click.echo(f"case {number}: {case.description}")
        debug(runner, request.sources, found[0], case, number)
        return
    raise click.UsageError(f"{found[0].name} has no case {request.case}")


def _print(reports: list[Report], replay: Callable[[str, Outcome], str]) -> None:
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
            number = f"case {outcome.case}, " if outcome.case else ""
            lines = [
                number + outcome.failure,
                *outcome.details,
                f"replay: {replay(report.target, outcome)}",
            ]
            click.echo("\n".join(f"  {line}" for line in lines))

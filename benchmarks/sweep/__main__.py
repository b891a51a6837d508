"""`python -m benchmarks.sweep`: odd shapes on one thread, beside PyTorch's float operators."""

from __future__ import annotations

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the reference's idle threads would spin on a CPU

import json
from dataclasses import asdict
from pathlib import Path

import click
import torch

import qkern
from qkern.cli._common import native_target, progress_line, seconds_option
from qkern.cli._timing import on_one_cpu
from qkern.cli._workloads import matches

from .. import hold, machine, report
from ..goals import Goal
from ..results import OURS, Row
from . import layers, others
from .case import CHECKED_BY, FORMATS, REFERENCE, measure

CASES = layers.CASES + others.CASES
_LEGEND = (
    "Figures are of the fastest call, in microseconds. `x` is qkern's speed over that of PyTorch's "
    "float operator, in the faster of its memory formats. qkern's images are channels-last unless "
    "the name says otherwise. * marks a result that was wrong."
)


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--case", "-c", "patterns", multiple=True, help="Only cases named with this text.")
@seconds_option(0.15, "case")
@click.option("--target", "-t", callback=native_target, help="The default is this CPU's best.")
@click.option("--cpu", type=click.IntRange(0), help="The CPU to run on.")
@click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/bench",
    help="The folder for <target>-sweep.json and .md.",
)
def main(
    patterns: tuple[str, ...], seconds: float, target: str, cpu: int | None, output: Path
) -> None:
    """Time odd shapes of every operator beside PyTorch's floats, and list the slowest first.

    A CPU with VNNI is measured twice unless a target is named: as AVX2, and then at its best.
    """
    if not (cases := [case for case in CASES if matches(case.name, patterns)]):
        raise click.UsageError("no case matches")
    hold.run_as_avx2_first("benchmarks.sweep", target)
    held = hold.hold_peers(target)
    qkern.set_num_threads(1)
    torch.set_num_threads(1)
    rows = []
    try:
        output.mkdir(parents=True, exist_ok=True)
        with qkern.target(target), progress_line() as show, on_one_cpu(cpu):
            for case in cases:
                show(case.name)
                rows.append(measure(case, seconds))
        _write(sorted(rows, key=_speedup), target, held, output)
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from error
    if wrong := [row.name for row in rows if is_wrong(row)]:
        raise click.ClickException("qkern's output was wrong in\n  " + "\n  ".join(wrong))


def is_wrong(row: Row) -> bool:
    ours = row.results[OURS]
    return bool(ours.differing if row.notes[CHECKED_BY] == REFERENCE else ours.wrong)


def _speedup(row: Row) -> float:
    return row.speedup() or 0


def _line(row: Row) -> dict[str, str]:
    times = {
        name: f"{result.seconds * 1e6:.0f}" + "*" * (not result.exact)
        for name, result in row.results.items()
    }
    blanks = dict.fromkeys((OURS, *FORMATS), "")
    return {"us": row.name, "x": f"{_speedup(row):.2f}"} | blanks | times | row.notes


def _write(rows: list[Row], target: str, held: str | None, output: Path) -> None:
    about, worst = machine.describe(), _speedup(rows[0])
    slower = sum(_speedup(row) < 1 for row in rows)
    goals = [
        Goal("sweep: worst over PyTorch's floats", worst, 1, False, worst >= 1),
        Goal(f"sweep: slower shapes, of {len(rows)}", slower, 0, True, not slower),
    ]
    parts = [f"# Odd shapes: {target} on {about['cpu']}", _LEGEND, held]
    parts += [report.markdown([*map(_line, rows)]), "## Goals", report.goal_table(goals)]
    text = "\n\n".join(filter(None, parts)) + "\n"
    click.echo(text)

    document = about | {"target": target, "peers_held": held}
    document |= {"rows": [*map(asdict, rows)], "goals": [*map(asdict, goals)]}
    (output / f"{target}-sweep.json").write_text(json.dumps(document, indent=1) + "\n")
    (output / f"{target}-sweep.md").write_text(text)
    click.echo(f"wrote {output / target}-sweep.*")


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.sweep")

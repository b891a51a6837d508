"""`python -m benchmarks`, which `make bench` runs."""

from __future__ import annotations

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the reference's idle threads would spin on a CPU

import json
import warnings
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

import click

import qkern
from qkern.cli._common import native_target, progress_line, seconds_option
from qkern.cli._timing import on_one_cpu

from . import hold, machine, report
from .contenders import PEERS
from .goals import goals
from .results import OURS, Row
from .sections import SECTIONS, Options


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option(
    "--section", "-s", "sections", multiple=True, type=click.Choice(list(SECTIONS), False)
)
@click.option("--layer", "-l", "layers", multiple=True, help="Only rows named with this text.")
@click.option("--peer", "-p", "peers", multiple=True, type=click.Choice([*PEERS, "none"], False))
@seconds_option(1.0)
@click.option("--target", "-t", callback=native_target, help="The default is this CPU's best.")
@click.option("--cpu", type=click.IntRange(0), help="Where one-thread sections run.")
@click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/bench",
    help="The folder for <target>.json, .md and .png.",
)
def main(
    sections: tuple[str, ...],
    layers: tuple[str, ...],
    peers: tuple[str, ...],
    seconds: float,
    target: str,
    cpu: int | None,
    output: Path,
) -> None:
    """Time qkern beside its peers. Sections, layers and peers can each be given several times.

    A CPU with VNNI is measured twice unless a target is named: as AVX2, and then at its best.
    """
    hold.run_as_avx2_first("benchmarks", target)
    held = hold.hold_peers(target)
    warnings.filterwarnings("ignore", ".*deprecated")  # PyTorch's quantized tensors

    options = Options(seconds, layers, [p for p in peers if p != "none"] if peers else None)
    try:
        output.mkdir(parents=True, exist_ok=True)
        with qkern.target(target):
            rows, peak = _measure(sections or tuple(SECTIONS), options, target, cpu)
    except ImportError as error:
        raise click.ClickException(f"{error}; `make bench` installs the peers") from None
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from error
    if not rows:
        raise click.UsageError("no row matches")
    _write(rows, peak, target, held, output)
    _require_our_exactness(rows)


def _measure(
    sections: tuple[str, ...], options: Options, target: str, cpu: int | None
) -> tuple[dict[str, list[Row]], float | None]:
    rows: dict[str, list[Row]] = {}
    peaks = []
    with progress_line() as show:
        for name in dict.fromkeys(sections):
            with on_one_cpu(cpu):  # sampled all through the run, since the clock drifts
                peaks.append(machine.peak_gmacs(target, options.seconds / 2))
            with on_one_cpu(cpu) if SECTIONS[name].pinned else nullcontext():
                for row in SECTIONS[name].rows(options):
                    show(f"{name}: {row.name}")
                    rows.setdefault(name, []).append(row)
    return rows, max(filter(None, peaks), default=None)


def _write(
    rows: dict[str, list[Row]], peak: float | None, target: str, held: str | None, output: Path
) -> None:
    about, verdicts = machine.describe(), list(goals(rows, target))
    title = f"{target} on {about['cpu']}"
    parts = [f"# {title}", report.LEGEND]
    parts += (
        [f"The multiply instruction alone reaches {peak:.0f} GMAC/s: the peak."] if peak else []
    )
    parts += [held] if held else []
    for name, found in rows.items():
        parts += [f"## {SECTIONS[name].title}", report.section_table(name, found, peak)]
    parts += ["## Goals", report.goal_table(verdicts)] if verdicts else []
    text = "\n\n".join(parts) + "\n"
    click.echo(text)

    document = about | {
        "target": target,
        "peers_held": held,
        "peak_gmacs": peak,
        "sections": {name: [asdict(row) for row in found] for name, found in rows.items()},
        "goals": [asdict(goal) for goal in verdicts],
    }
    (output / f"{target}.json").write_text(json.dumps(document, indent=1) + "\n")
    (output / f"{target}.md").write_text(text)
    picture = output / f"{target}.png"
    picture.unlink(missing_ok=True)  # or an earlier run's would pass for this one's
    if any(row.speedup() for row in rows.get("layers", [])):
        report.chart(rows["layers"], title, picture)
    click.echo(f"wrote {output / target}.*")


def _require_our_exactness(rows: dict[str, list[Row]]) -> None:
    """Layers must give the reference's very bytes. The operators' reference is in floats."""
    wrong = [
        f"{section}: {row.name}"
        for section, found in rows.items()
        for row in found
        for name, result in row.results.items()
        if name.startswith(OURS) and (result.wrong if section == "operators" else result.differing)
    ]
    if wrong:
        raise click.ClickException("qkern's output was wrong in\n  " + "\n  ".join(wrong))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")

"""`python -m benchmarks.encoders`: quantized transformers on one thread, beside ONNX Runtime."""

from __future__ import annotations

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads would spin on a CPU

import json
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import click
import numpy as np

import qkern
from qkern.cli._common import native_target, print_table, progress_line
from qkern.cli._timing import Timed, interleave, on_one_cpu

from . import footprint, hold, machine
from .encoder_files import ENCODERS, FORMS, OF_IMAGES, PUBLISHED, error, onnx_file, samples, tokens

_LENGTHS = 12, 32, 128, 256, 512
_DEFAULT_FILES = "minilm-published", "minilm-dynamic", "vit-dynamic", "dinov2-dynamic"
_FILES = [f"minilm-{PUBLISHED}", *(f"{name}-{form}" for name in ENCODERS for form in FORMS)]
_NEW_LENGTHS = 500


@dataclass
class Result:
    file: str
    input: str
    milliseconds: dict[str, float]  # by runtime, like the next
    errors: dict[str, float]


def _results(file: str, seconds: float) -> Iterator[Result]:
    name, form = file.split("-", 1)
    runs = {runtime: load(onnx_file(name, form)) for runtime, load in footprint.LOADERS.items()}
    in_float, examples = footprint.session(onnx_file(name)), samples(name)
    exact = [in_float.run(None, feeds)[0] for feeds in examples]
    errors = {key: error([run(x)[0] for x in examples], exact) for key, run in runs.items()}
    inputs = {"224x224": examples[0]}
    if name not in OF_IMAGES:
        inputs = {f"{length} tokens": tokens(name, length=length) for length in _LENGTHS}
    for label, feeds in inputs.items():
        times = interleave([Timed(partial(run, feeds)) for run in runs.values()], seconds)
        fastest = {key: 1e3 * min(rounds) for key, rounds in zip(runs, times, strict=True)}
        yield Result(file, label, fastest, errors)


def _new_lengths() -> dict[str, float | None]:
    """What it costs to meet one length after another, in a shuffled order, after the longest."""
    model = qkern.load(onnx_file("minilm", PUBLISHED))
    longest = tokens("minilm", length=_LENGTHS[-1])
    model.run(longest)
    milliseconds, megabytes = [], []
    for shortfall in np.random.default_rng(0).permutation(_NEW_LENGTHS) + 1:
        feeds = {name: x[:, :-shortfall].copy() for name, x in longest.items()}
        start = time.perf_counter()
        model._runner.prepare(feeds)
        milliseconds.append(1e3 * (time.perf_counter() - start))
        model.run(feeds)
        megabytes.append(footprint.megabytes("VmRSS"))
    return {
        "median ms to plan": float(np.median(milliseconds)),
        "99th percentile": float(np.percentile(milliseconds, 99)),
        "MB after 100 lengths": megabytes[99],
        f"after {_NEW_LENGTHS}": megabytes[-1],
    }


def _print(results: list[Result], planning: dict[str, float | None]) -> None:
    ours, *peers = footprint.LOADERS
    rows = [
        [
            *(r.file, r.input, f"{r.milliseconds[ours]:.2f}"),
            *(f"{r.milliseconds[peer] / r.milliseconds[ours]:.2f}x" for peer in peers),
            *(f"{value:.3f}" for value in r.errors.values()),
        ]
        for r in results
    ]
    modes = [peer.removeprefix("ONNX Runtime ") for peer in peers]
    headings = *(f"over {mode}" for mode in modes), "error", *(f"of {mode}" for mode in modes)
    print_table(["file", "input", "ms", *headings], rows)
    click.echo(
        "\nThe peers are ONNX Runtime's two modes. An error is the RMS difference from the float\n"
        "model's last states, as a share of their RMS, over eight sentences or photographs."
    )
    if figures := [f"{name} {value:.1f}" for name, value in planning.items() if value is not None]:
        click.echo(f"\nNew sequence lengths of the published file: {', '.join(figures)}.")


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option(
    "--file", "-f", "files", multiple=True, type=click.Choice(_FILES, False), default=_DEFAULT_FILES
)
@click.option("--seconds", type=click.FloatRange(0, 3600), default=4.0, help="For each row.")
@click.option("--cpu", type=click.IntRange(0), help="The CPU to run on.")
@click.option("--target", "-t", callback=native_target, help="The default is this CPU's best.")
@click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/bench",
    help="The folder for <target>-encoders.json.",
)
def main(
    files: tuple[str, ...], seconds: float, cpu: int | None, target: str, output: Path
) -> None:
    """Time transformers on one thread. The first run downloads and quantizes them.

    A CPU with VNNI is measured twice unless a target is named: as AVX2, and then at its best.
    """
    hold.run_as_avx2_first("benchmarks.encoders", target)
    held = hold.hold_peers(target)
    qkern.set_num_threads(1)
    results: list[Result] = []
    try:
        output.mkdir(parents=True, exist_ok=True)
        with qkern.target(target), progress_line() as show, on_one_cpu(cpu):
            planning = _new_lengths() if f"minilm-{PUBLISHED}" in files else {}
            for file in dict.fromkeys(files):
                show(file)
                results += _results(file, seconds)
        click.echo(f"{target}. {held}\n" if held else f"{target}\n")
        _print(results, planning)
        document = machine.describe() | {"target": target, "peers_held": held}
        document |= {"results": [*map(asdict, results)], "new_lengths": planning}
        (output / f"{target}-encoders.json").write_text(json.dumps(document, indent=1) + "\n")
    except (OSError, ValueError) as failure:
        raise click.ClickException(str(failure)) from failure


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.encoders")

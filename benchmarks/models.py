"""`python -m benchmarks.models`: whole models on one thread, beside ONNX Runtime and PyTorch."""

from __future__ import annotations

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads would spin on a CPU

import json
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch

import qkern
import qkern.torch
from qkern.cli._common import native_target, print_table, progress_line
from qkern.cli._timing import Timed, interleave, on_one_cpu

from . import footprint, hold, machine, networks

_OURS, _MINILM = "qkern", "minilm"
_MODELS = [*networks.RESNETS, *networks.TINY, _MINILM]


@dataclass
class Result:
    model: str
    runtime: str
    milliseconds: float
    error: float  # against the float model: the RMS over logits, or the mean cosine distance
    load_seconds: float | None = None  # these two in a fresh process, up to the first result
    peak_megabytes: float | None = None


def _fastest(calls: dict[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    times = interleave([Timed(call) for call in calls.values()], seconds)
    return {name: 1e3 * min(rounds) for name, rounds in zip(calls, times, strict=True)}


def _onnx(name: str, form: str, seconds: float) -> Iterator[Result]:
    path, images = networks.onnx_file(name, form), networks.samples(name)

    def results(run: footprint.Run) -> networks.Floats:
        return np.concatenate([run({"x": image[None]})[0] for image in images])

    logits = results(partial(footprint.session(networks.onnx_file(name)).run, None))
    runs = {runtime: load(path) for runtime, load in footprint.LOADERS.items()}
    times = _fastest({k: partial(run, {"x": images[:1]}) for k, run in runs.items()}, seconds)
    for runtime, run in runs.items():
        error = float(np.sqrt(np.mean((results(run) - logits) ** 2)))
        command = [
            sys.executable,
            footprint.__file__,
            runtime,
            str(path),
            *map(str, images[:1].shape),
        ]
        costs = json.loads(subprocess.check_output(command))
        yield Result(f"{name} {form}", runtime, times[runtime], error, *costs)


def _minilm(seconds: float) -> Iterator[Result]:
    model, sentences = networks.minilm()
    torch.backends.quantized.engine = networks.best_engine()
    models = {
        _OURS: qkern.torch.quantize_dynamic(model),
        "PyTorch quantize_dynamic": torch.ao.quantization.quantize_dynamic(
            model, {torch.nn.Linear}
        ),
        "PyTorch float": model,
    }
    first = {key: t[:1, : sentences["attention_mask"][0].sum()] for key, t in sentences.items()}
    for tokens in first, sentences:
        calls = {name: partial(networks.embeddings, m, tokens) for name, m in models.items()}
        exact, times = networks.embeddings(model, tokens), _fastest(dict(calls), seconds)
        label = "all-MiniLM-L6-v2, {} x {} tokens".format(*tokens["input_ids"].shape)
        for name, call in calls.items():
            yield Result(label, name, times[name], float(((call() - exact) ** 2).sum(1).mean() / 2))


def _print(results: list[Result]) -> None:
    def cell(value: float | None, digits: int) -> str:
        return "-" if value is None else f"{value:.{digits}f}"

    ours = {result.model: result.milliseconds for result in results if result.runtime == _OURS}
    rows = [
        [
            *(
                r.model,
                r.runtime,
                cell(r.milliseconds, 3),
                f"{r.milliseconds / ours[r.model]:.2f}x",
            ),
            *(cell(r.error, 4), cell(r.load_seconds, 2), cell(r.peak_megabytes, 0)),
        ]
        for r in results
    ]
    print_table(["model", "runtime", "ms", "our speed", "error", "load s", "peak MB"], rows)
    click.echo(
        "\nError is against the float model: RMS over the outputs for eight inputs, or the\n"
        "mean cosine distance of the embeddings. Load time and peak memory are those of a fresh\n"
        "process; the time runs from after the imports to the first result."
    )


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--model", "-m", "names", multiple=True, type=click.Choice(_MODELS, False))
@click.option("--form", type=click.Choice(["QDQ", "QOperator"], False), default="QDQ")
@click.option("--seconds", type=click.FloatRange(0, 3600), default=5.0, help="For each model.")
@click.option("--cpu", type=click.IntRange(0), help="The CPU to run on.")
@click.option("--target", "-t", callback=native_target, help="The default is this CPU's best.")
@click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/bench",
    help="The folder for <target>-models.json.",
)
def main(
    names: tuple[str, ...], form: str, seconds: float, cpu: int | None, target: str, output: Path
) -> None:
    """Time whole models on one thread. The first run downloads and quantizes them.

    A CPU with VNNI is measured twice unless a target is named: as AVX2, and then at its best.
    """
    hold.run_as_avx2_first("benchmarks.models", target)
    held = hold.hold_peers(target)
    os.environ["QKERN_TARGET"] = target  # for the processes that measure loading
    warnings.filterwarnings("ignore", "(?s).*deprecated")  # PyTorch's quantized tensors
    qkern.set_num_threads(1)
    torch.set_num_threads(1)
    results: list[Result] = []
    try:
        output.mkdir(parents=True, exist_ok=True)
        with qkern.target(target), progress_line() as show, on_one_cpu(cpu):
            for name in dict.fromkeys(names or _MODELS):
                show(name)
                results += _minilm(seconds) if name == _MINILM else _onnx(name, form, seconds)
        click.echo(f"{target}. {held}\n" if held else f"{target}\n")
        _print(results)
        document = machine.describe() | {"target": target, "peers_held": held}
        document["results"] = [*map(asdict, results)]
        (output / f"{target}-models.json").write_text(json.dumps(document, indent=1) + "\n")
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.models")

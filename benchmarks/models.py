"""`python -m benchmarks.models`: whole models, beside ONNX Runtime and PyTorch."""

from __future__ import annotations

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads would spin on a CPU

import json
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch

import qkern
import qkern.torch
from qkern.cli._common import native_target, progress_line
from qkern.cli._timing import on_one_cpu

from . import footprint, hold, machine, networks, report, thread_counts
from .goals import Goal, goal, none_slowed, second_thread
from .results import OURS
from .thread_counts import Times

_MINILM = "minilm"
_MODELS = [*networks.RESNETS, *networks.TINY, _MINILM]
_LOADS = 3  # of which the fastest counts
# The speed that is wanted on one thread, over that of ONNX Runtime's default mode.
_AVX2_GOALS = {"resnet18": 1.7, "resnet50": 1.4}
_VNNI_GOALS = {"resnet18": 1.2, "resnet50": 1.25}
_LEGEND = (
    "Times are of the fastest call, and a gain is that of more threads over one. The error is "
    "against the float model: the RMS over the outputs for eight inputs, or the mean cosine "
    "distance of the embeddings. Load time and peak memory are those of a fresh process with one "
    "thread; the time runs from after the imports to the first result."
)


@dataclass
class Result:
    """Each dictionary but the first is by runtime."""

    model: str
    variant: str  # the form of its file, or the size of its input
    seconds: Times
    errors: dict[str, float] = field(default_factory=dict)
    load_seconds: dict[str, float] = field(default_factory=dict)
    peak_megabytes: dict[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class _Options:
    form: str
    threads: Sequence[int]
    seconds: float
    cpu: int | None
    holder: str  # see `hold.library_for_child`


# ---- Measuring ----


def _onnx(name: str, options: _Options) -> Result:
    path, images = networks.onnx_file(name, options.form), networks.samples(name)

    def outputs(run: footprint.Run) -> networks.Floats:
        return np.concatenate([run({"x": image[None]})[0] for image in images])

    logits = outputs(partial(footprint.session(networks.onnx_file(name)).run, None))
    runs = {n: {k: load(path, n) for k, load in footprint.LOADERS.items()} for n in options.threads}
    calls = {n: {k: partial(run, {"x": images[:1]}) for k, run in runs[n].items()} for n in runs}
    times = thread_counts.fastest(calls, options.seconds * len(calls), options.cpu)
    result = Result(name, options.form, times)
    for runtime, run in runs[options.threads[0]].items():
        result.errors[runtime] = float(np.sqrt(np.mean((outputs(run) - logits) ** 2)))
    for runtime, costs in _loading(path, images[:1].shape, options).items():
        result.load_seconds[runtime], result.peak_megabytes[runtime] = min(costs)
    return result


def _loading(path: Path, shape: Sequence[int], options: _Options) -> dict[str, list[list[float]]]:
    """The seconds and the megabytes of each fresh process. The runtimes take turns."""
    costs: dict[str, list[list[float]]] = {runtime: [] for runtime in footprint.LOADERS}
    thread_counts.wait_for_idle_threads()
    with on_one_cpu(options.cpu):
        for runtime in [*costs] * _LOADS:
            words = [footprint.__file__, runtime, str(path), options.holder, *map(str, shape)]
            costs[runtime].append(json.loads(subprocess.check_output([sys.executable, *words])))
    return costs


def _minilm(options: _Options) -> Iterator[Result]:
    """On one thread, since PyTorch's threads would spin while qkern's layers run."""
    model, sentences = networks.minilm()
    torch.backends.quantized.engine = networks.best_engine()
    models = {
        OURS: qkern.torch.quantize_dynamic(model),
        "PyTorch quantize_dynamic": torch.ao.quantization.quantize_dynamic(
            model, {torch.nn.Linear}
        ),
        "PyTorch float": model,
    }
    first = {key: t[:1, : sentences["attention_mask"][0].sum()] for key, t in sentences.items()}
    for tokens in first, sentences:
        calls = {name: partial(networks.embeddings, m, tokens) for name, m in models.items()}
        times = thread_counts.fastest({1: calls}, options.seconds, options.cpu)
        exact = networks.embeddings(model, tokens)
        errors = {k: float(((call() - exact) ** 2).sum(1).mean() / 2) for k, call in calls.items()}
        yield Result(_MINILM, "{} x {} tokens".format(*tokens["input_ids"].shape), times, errors)


# ---- Reporting ----


def goals(results: Sequence[Result], target: str) -> Iterator[Goal]:
    peer, avx2 = footprint.ORT_DEFAULT, target == hold.AVX2
    limits = _AVX2_GOALS if avx2 else _VNNI_GOALS if "vnni" in target else {}
    for r in results:
        if r.model in limits and (times := r.seconds.get(1)):
            yield from goal(f"{r.model}: over {peer}", [times[peer] / times[OURS]], limits[r.model])
        if avx2 and r.model == "resnet50":
            yield from second_thread(r.model, r.seconds)
            loading = r.load_seconds[OURS] / r.load_seconds[peer]
            yield from goal(f"{r.model}: load time, over {peer}'s", [loading], 3, max)
    if avx2:
        yield from none_slowed(r.seconds for r in results)


def _line(result: Result, runtime: str) -> dict[str, str]:
    line = {"model": f"{result.model}, {result.variant}", "runtime": runtime}
    for threads, times in result.seconds.items():
        which = f", {threads} threads" * (threads > 1)
        line["ms" + which] = f"{times[runtime] * 1e3:.3f}"
        line["our speed" + which] = f"{times[runtime] / times[OURS]:.2f}"
        if threads > 1 and (gain := thread_counts.gain(result.seconds, runtime, threads)):
            line["gain" + which] = f"{gain:.2f}"
    line["error"] = f"{result.errors[runtime]:.4f}"
    if seconds := result.load_seconds.get(runtime):
        line["load, s"] = f"{seconds:.3f}"
    if megabytes := result.peak_megabytes.get(runtime):
        line["peak, MB"] = f"{megabytes:.0f}"
    return line


def _sections(results: Sequence[Result], verdicts: Sequence[Goal]) -> Iterator[str]:
    yield _LEGEND
    yield report.markdown([_line(r, runtime) for r in results for runtime in r.errors])
    if verdicts:
        yield from ("## Goals", report.goal_table(verdicts))


# ---- The command ----


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--model", "-m", "names", multiple=True, type=click.Choice(_MODELS, False))
@click.option("--form", type=click.Choice(["QDQ", "QOperator"], False), default="QDQ")
@click.option(
    "--threads", multiple=True, type=click.IntRange(1, 1024), help="The default is 1 and 2."
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=5.0,
    help="For each model and thread count.",
)
@click.option("--cpu", type=click.IntRange(0), help="Where one thread runs.")
@click.option("--target", "-t", callback=native_target, help="The default is this CPU's best.")
@click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/bench",
    help="The folder for <target>-models.json and .md.",
)
def main(
    names: tuple[str, ...],
    form: str,
    threads: tuple[int, ...],
    seconds: float,
    cpu: int | None,
    target: str,
    output: Path,
) -> None:
    """Time whole models. The first run downloads and quantizes them.

    A CPU with VNNI is measured twice unless a target is named: as AVX2, and then at its best.
    """
    hold.run_as_avx2_first("benchmarks.models", target)
    held = hold.hold_peers(target)
    os.environ["QKERN_TARGET"] = target  # for the processes that measure loading
    warnings.filterwarnings("ignore", "(?s).*deprecated")  # PyTorch's quantized tensors
    torch.set_num_threads(1)
    about, counts = machine.describe(), sorted({*threads} or {1, min(2, machine.usable_cpus())})
    results: list[Result] = []
    try:
        output.mkdir(parents=True, exist_ok=True)
        with qkern.target(target), progress_line() as show, tempfile.TemporaryDirectory() as folder:
            options = _Options(form, counts, seconds, cpu, hold.library_for_child(target, folder))
            for name in dict.fromkeys(names or _MODELS):
                show(name)
                results += _minilm(options) if name == _MINILM else [_onnx(name, options)]
        verdicts = list(goals(results, target))
        title = f"# Whole models: {target} on {about['cpu']}"
        text = "\n\n".join([title, *filter(None, [held]), *_sections(results, verdicts)]) + "\n"
        click.echo(text)
        document = about | {"target": target, "peers_held": held}
        document |= {"results": [*map(asdict, results)], "goals": [*map(asdict, verdicts)]}
        (output / f"{target}-models.json").write_text(json.dumps(document, indent=1) + "\n")
        (output / f"{target}-models.md").write_text(text)
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.models")

"""`python -m benchmarks.tflite_files`: TFLite files, checked and timed beside LiteRT."""

from __future__ import annotations

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads would spin on a CPU

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import click
import numpy as np

import qkern
from qkern._backends.backend import Array
from qkern.cli._common import native_target, progress_line, seconds_option, target_names
from qkern.tflite._file import File, read

from . import hold, machine, report, tflite_oracles, thread_counts
from .goals import Goal, goal, none_slowed, second_thread
from .results import OURS

Run = Callable[[Sequence[Array]], list[Array]]

_PEER = "LiteRT"
_LAYERS = "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"
_LEGEND = (
    "`off` is the largest difference from the oracle's outputs: in codes, or for float outputs as "
    "it is. Times are of the fastest call, from input arrays to new output arrays. A gain is that "
    "of more threads over one. Means leave out files with layers that give floats."
)


@dataclass
class Result:
    file: str
    refused: str = ""  # by qkern or by the oracles, and then nothing else is known
    oracle: str = ""
    inexact: str = ""  # why qkern need only be close
    int8: bool = False
    fully_quantized: bool = True
    mobilenet_v2: bool = False
    notes: list[str] = field(default_factory=list)
    distances: dict[str, float] = field(default_factory=dict)  # of each target, and of the peer
    seconds: thread_counts.Times = field(default_factory=dict)
    wrong: list[str] = field(default_factory=list)  # the targets

    def speedup(self, threads: int) -> float | None:
        times = self.seconds.get(threads, {})
        return times[_PEER] / times[OURS] if _PEER in times else None


# ---- Measuring ----


def samples(file: File, count: int) -> list[list[Array]]:
    """Noise alone gives most networks one answer, so every other sample is smooth."""
    rng = np.random.default_rng(0)

    def sample(shape: tuple[int, ...], dtype: np.dtype[Any], smooth: bool) -> Array:
        values = np.asarray(rng.standard_normal(shape))
        for axis in range(1, len(shape) - 1) if smooth else ():
            values = values.cumsum(axis)
        values = values / (values.std() or 1)
        if dtype.kind == "f":
            return np.asarray(values, dtype)
        if dtype.itemsize > 1 or dtype.kind == "b":  # such as indices, whose range is not known
            return np.asarray(values > 0, dtype)
        return np.asarray((values * 64 + 128).clip(0, 255) // 1 + np.iinfo(dtype).min, dtype)

    return [[sample(x.shape, x.dtype, i % 2 == 0) for x in file.inputs] for i in range(count)]


def _distance(ours: list[list[Array]], theirs: list[list[Array]]) -> float:
    largest = 0.0
    for a, b in zip(chain(*ours), chain(*theirs), strict=True):
        if a.size != b.size:  # TFLite Micro gives a scalar the shape (1,)
            return np.inf
        a, b = a.astype(float).ravel(), b.astype(float).ravel()
        differ = (a != b) & ~(np.isnan(a) & np.isnan(b))
        largest = abs(a[differ] - b[differ]).max(initial=largest)
    return float(largest)


def _ours(data: bytes, target: str) -> Run:
    with qkern.target(target):
        model = qkern.tflite.load(data)
    names = [item.name for item in model.inputs]
    return lambda inputs: model.run(dict(zip(names, inputs, strict=True)))


def _peer(data: bytes, threads: int, notes: list[str]) -> Run | None:
    """With its default delegate, which is XNNPACK."""
    from ai_edge_litert.interpreter import Interpreter

    try:
        interpreter = Interpreter(model_content=data, num_threads=threads)
        run = tflite_oracles.runner(interpreter)
    except (ValueError, RuntimeError):
        notes.append(f"{_PEER} refuses it")
        return None
    if not any(operator["op_name"] == "DELEGATE" for operator in interpreter._get_ops_details()):
        notes.append(f"{_PEER} does not use XNNPACK for it")
    return run


def is_mobilenet_v2(file: File) -> bool:
    """Its 17 blocks, 10 of them with a shortcut, and no head but the classifier's."""
    counts = Counter(operator.name for operator in file.operators)
    dense = counts["CONV_2D"] + counts["FULLY_CONNECTED"]
    return (counts["DEPTHWISE_CONV_2D"], counts["ADD"], dense) == (17, 10, 36)


def is_fully_quantized(file: File) -> bool:
    """Floats may still come before its layers and after them."""
    layers = [operator for operator in file.operators if operator.name in _LAYERS]
    return not any("float" in layer.outputs[0].type for layer in layers)


def measure(
    path: Path, targets: Sequence[str], count: int, threads: Sequence[int], seconds: float
) -> Result:
    """Checks `count` inputs on each of the targets, and times the first for each thread count."""
    data = path.read_bytes()
    try:
        ours = {target: _ours(data, target) for target in targets}
        tried = samples(file := read(data), count)
        oracle, expected, inexact = tflite_oracles.expected(data, tried)
        outputs = {target: [*map(run, tried)] for target, run in ours.items()}
    except ValueError as error:
        return Result(path.name, " ".join(str(error).split()))
    result = Result(path.name, "", oracle, inexact, not tflite_oracles.has_uint8_weights(file))
    result.fully_quantized, result.mobilenet_v2 = is_fully_quantized(file), is_mobilenet_v2(file)
    result.notes += [f"only close: {inexact}"] if inexact else []
    for target, found in outputs.items():
        result.distances[target] = _distance(found, expected)
        if _distance(found, outputs[targets[0]] if inexact else expected):
            result.wrong.append(target)
    calls = {number: {OURS: partial(ours[targets[0]], tried[0])} for number in threads}
    for number in threads:
        if peer := _peer(data, number, result.notes):
            calls[number][_PEER] = partial(peer, tried[0])
            result.distances[_PEER] = _distance([*map(peer, tried)], expected)
    if calls:
        result.seconds = thread_counts.fastest(calls, seconds * len(calls))
    return result


# ---- Reporting ----


def goals(results: Sequence[Result], target: str) -> Iterator[Goal]:
    avx2 = target == hold.AVX2
    counted = [result for result in results if result.fully_quantized]
    if avx2 or "vnni" in target:
        mean, worst = (1.7, 1.0) if avx2 else (1.25, 0.9)
        ratios = [result.speedup(1) for result in counted]
        yield from goal(f"mean over {_PEER}", ratios, mean)
        yield from goal(f"worst over {_PEER}", ratios, worst, min)
    if avx2:
        for r in (result for result in counted if result.mobilenet_v2):
            yield from goal(f"{r.file}: over {_PEER}", [r.speedup(1)] if r.int8 else [], 1.8)
            yield from second_thread(r.file, r.seconds)
        yield from none_slowed(result.seconds for result in results)


def _checks(results: Sequence[Result]) -> str:
    return report.markdown(
        [
            {"file": r.file, "oracle": r.oracle}
            | {f"{name} off": f"{value:.3g}" for name, value in r.distances.items()}
            | {"note": "; ".join(dict.fromkeys(r.notes))}
            for r in results
        ]
    )


def _times(results: Sequence[Result], threads: int) -> str:
    def gains(times: thread_counts.Times) -> Iterator[tuple[str, str]]:
        for name in times[threads] if threads > 1 else ():
            if gain := thread_counts.gain(times, name, threads):
                yield f"{name} gain", f"{gain:.2f}"

    lines = [
        {"file": r.file}
        | {f"{name}, us": f"{value * 1e6:.1f}" for name, value in r.seconds[threads].items()}
        | ({"our speed": f"{ratio:.2f}"} if (ratio := r.speedup(threads)) else {})
        | dict(gains(r.seconds))
        for r in results
    ]
    if ratios := [ratio for r in results if r.fully_quantized and (ratio := r.speedup(threads))]:
        lines.append({"file": "geometric mean", "our speed": f"{geometric_mean(ratios):.2f}"})
    return report.markdown(lines)


def _sections(results: Sequence[Result], verdicts: Sequence[Goal]) -> Iterator[str]:
    if ran := [result for result in results if not result.refused]:
        yield from ("## Outputs", _LEGEND, _checks(ran))
        for threads in ran[0].seconds:
            yield from (f"## {threads} thread{'s' * (threads > 1)}", _times(ran, threads))
    if refused := [f"- {r.file}: {r.refused}" for r in results if r.refused]:
        yield from ("## Not run", "\n".join(refused))
    if verdicts:
        yield from ("## Goals", report.goal_table(verdicts))


# ---- The command ----


def files_in(value: str) -> list[Path]:
    path = Path(value).expanduser()
    if not value or not path.exists():
        raise click.BadParameter(f"{value!r} does not exist")
    found = [path] if path.is_file() else sorted(path.iterdir())
    found = [file for file in found if file == path or file.suffix.lower() == ".tflite"]
    if not found:
        raise click.BadParameter(f"{path} has no .tflite files; docs/tflite.md says where some are")
    return found


def _checked_targets(ctx: click.Context, param: click.Parameter, values: list[str]) -> list[str]:
    if "all" in map(str.lower, values):
        return list(qkern.targets())
    return target_names(ctx, param, values)


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("files", metavar="FOLDER", callback=lambda ctx, param, value: files_in(value))
@click.option(
    "--check",
    "checked",
    multiple=True,
    metavar="TARGET",
    callback=_checked_targets,
    help="Time nothing, and check on this target, which may be emulated. Repeat it, or say 'all'.",
)
@click.option("--inputs", type=click.IntRange(1, 1000), default=4, help="How many to check.")
@click.option(
    "--threads", multiple=True, type=click.IntRange(1, 1024), help="The default is 1 and 2."
)
@seconds_option(2.0, "file and thread count")
@click.option("--target", "-t", callback=native_target, help="The default is this CPU's best.")
@click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/bench",
    help="The folder for <target>-tflite.json and .md, or with --check for check-tflite.*.",
)
def main(
    files: list[Path],
    checked: list[str],
    inputs: int,
    threads: tuple[int, ...],
    seconds: float,
    target: str,
    output: Path,
) -> None:
    """Check each TFLite file in FOLDER against its oracle, and time it beside LiteRT.

    FOLDER may be one file. A CPU with VNNI is measured twice unless a target is named: as AVX2,
    and then at its best.
    """
    held, about, counts = None, machine.describe(), []
    if not checked:
        hold.run_as_avx2_first("benchmarks.tflite_files", target)
        held = hold.hold_peers(target)
        counts = sorted({*threads} or {1, min(2, machine.usable_cpus())})
    results = []
    try:
        output.mkdir(parents=True, exist_ok=True)
        with progress_line() as show:
            for path in files:
                show(path.name)
                results.append(measure(path, checked or [target], inputs, counts, seconds))
        verdicts = list(goals(results, target))
        title = "# TFLite files" + f": {target} on {about['cpu']}" * (not checked)
        text = "\n\n".join([title, *filter(None, [held]), *_sections(results, verdicts)]) + "\n"
        click.echo(text)
        document = about | {"targets": checked or [target], "peers_held": held}
        document |= {"results": [*map(asdict, results)], "goals": [*map(asdict, verdicts)]}
        stem = f"{'check' if checked else target}-tflite"
        (output / f"{stem}.json").write_text(json.dumps(document, indent=1) + "\n")
        (output / f"{stem}.md").write_text(text)
    except (OSError, qkern.TargetError) as error:
        raise click.ClickException(str(error)) from error
    if wrong := [f"{r.file}: {', '.join(r.wrong)}" for r in results if r.wrong]:
        raise click.ClickException("qkern's output was wrong for\n  " + "\n  ".join(wrong))
    if all(result.refused for result in results):
        raise click.ClickException("no file could be run")


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.tflite_files")

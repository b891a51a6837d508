"""`python -m benchmarks.arm`: qkern beside XNNPACK on ARM cores, predicted or timed."""

from __future__ import annotations

import json
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import geometric_mean

import click

import qkern
from qkern._build.targets import HOST_ARCHITECTURE
from qkern._build.toolchain import CompileError
from qkern.cli._workloads import LAYERS, matches
from qkern.codegen.errors import GeneratorError
from qkern.codegen.ir import Part
from qkern.tflite._file import read

from .. import graphs, problems, report, tflite_files
from ..results import OURS
from . import emulation
from .emulation import CORES, Core, Job
from .prediction import Prediction, predict

PEER = "xnnpack"
_SMALLEST_SHARE = 0.01  # of a line in a profile
_LEGEND = (
    "These are **predictions**, in thousands of cycles on one thread, from input arrays to new "
    "output arrays. Every load is taken to hit the first-level cache, and every branch to be "
    "foreseen. Each cell is qkern / XNNPACK = qkern's speed over XNNPACK's."
)

# By job, core and contender.
Predictions = dict[str, dict[str, dict[str, Prediction]]]


def _model_jobs(files: Sequence[Path]) -> Iterator[Job]:
    for path in files:
        try:
            qkern.tflite.load(data := path.read_bytes())
        except ValueError as error:
            click.echo(f"{path.name} is left out: {' '.join(str(error).split())}", err=True)
        else:
            yield Job(path.stem, data, tflite_files.samples(read(data), 1)[0])


def _layer_jobs(patterns: Sequence[str]) -> Iterator[Job]:
    for shape in (shape for shape in LAYERS if matches(shape.name, patterns)):
        chain = problems.chain([shape], problems.gaussian)
        yield Job(shape.name, graphs.litert_model(chain), [graphs.litert_input(chain[0])])


def _outputs_here(job: Job) -> list[bytes]:
    model = qkern.load(job.file)
    inputs = {item.name: array for item, array in zip(model.inputs, job.inputs, strict=True)}
    return [array.tobytes() for array in model.run(inputs)]


def predict_all(
    jobs: Sequence[Job], cores: Sequence[Core], with_peer: bool, windows: int
) -> Predictions:
    expected = [_outputs_here(job) for job in jobs]
    found: Predictions = {job.name: {core.name: {} for core in cores} for job in jobs}

    def work(pair: tuple[Core, str]) -> None:
        core, contender = pair
        traces = emulation.trace(core, contender, jobs, windows)
        for job, trace, outputs in zip(jobs, traces, expected, strict=True):
            if contender == OURS and (not trace or trace.outputs != outputs):
                raise ValueError(f"{job.name} gave other bytes on {core.name} than it does here")
            if trace and len(trace.addresses):
                found[job.name][core.name][contender] = predict(core, trace)
        click.echo(f"{core.name}: {contender} is done", err=True)

    emulation.prepare(cores)
    pairs = product(cores, [OURS, *[PEER] * with_peer])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(
            pool.map(work, [(core, name) for core, name in pairs if core.has_peer or name == OURS])
        )
    return found


def _heading(core: str) -> str:
    notes = ["indicative"] * CORES[core].indicative + ["32-bit"] * (not CORES[core].has_peer)
    return core + "".join(f" ({note})" for note in notes)


def _comparison(predictions: Predictions) -> str:
    lines, ratios = [], defaultdict(list)
    for job, by_core in predictions.items():
        lines.append({"": job})
        for core, found in by_core.items():
            cell = " / ".join(f"{found[n].cycles / 1e3:,.0f}" for n in (OURS, PEER) if n in found)
            if len(found) == 2:
                ratios[core].append(found[PEER].cycles / found[OURS].cycles)
                cell += f" = {ratios[core][-1]:.2f}"
            lines[-1][_heading(core)] = cell
    if ratios and len(lines) > 1:
        means = {_heading(core): f"{geometric_mean(found):.2f}" for core, found in ratios.items()}
        lines.append({"": "geometric mean", **means})
    return report.markdown(lines)


def _profile(prediction: Prediction) -> str:
    """Thousands of cycles in each function, and in each part of a kernel."""
    totals: Counter[str] = Counter()
    cells: dict[str, Counter[str]] = defaultdict(Counter)
    for (function, part), share in prediction.shares.items():
        for name in (function, "all"):
            totals[name] += share  # type: ignore[assignment]
            cells[name][part] += share  # type: ignore[assignment]

    def line(name: str) -> dict[str, str]:
        shares = {"cycles": totals[name]} | {part.value: cells[name][part.value] for part in Part}
        figures = {
            key: f"{n * prediction.cycles / 1e3:,.1f}" * (n > 0) for key, n in shares.items()
        }
        return {"function": name, "share": f"{totals[name]:.0%}", **figures}

    shown = [name for name, share in totals.most_common() if share >= _SMALLEST_SHARE]
    return report.markdown([line(name) for name in sorted(shown, key=lambda n: n == "all")])


def _sections(groups: dict[str, Predictions], profiled: Sequence[str]) -> Iterator[str]:
    yield from ("# ARM, predicted", _LEGEND)
    for title, predictions in groups.items():
        yield from (f"## {title}", _comparison(predictions))
    for title in profiled:
        for job, by_core in groups.get(title, {}).items():
            for core, found in by_core.items():
                if OURS in found:
                    yield from (f"### {job} on {_heading(core)}", _profile(found[OURS]))


def _as_json(prediction: Prediction) -> dict[str, object]:
    shares = [{**place._asdict(), "share": share} for place, share in prediction.shares.items()]
    return {"instructions": prediction.instructions, "cycles": prediction.cycles, "shares": shares}


def _time_here(jobs: Sequence[Job], folder: Path) -> None:
    """The same jobs, through the benchmark of TFLite files."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for job in jobs:
            Path(scratch, f"{job.name.replace('/', ' by ')}.tflite").write_bytes(job.file)
        tflite_files.main([scratch, "--threads=1", f"--output={folder}"], standalone_mode=False)


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("folder", required=False, default="")
@click.option(
    "--core",
    "cores",
    multiple=True,
    type=click.Choice(list(CORES), case_sensitive=False),
    help="Repeat it for several. The default is all; on an ARM host, to time its own.",
)
@click.option("--only", multiple=True, metavar="PATTERN", help="The files and layers to take.")
@click.option("--layers/--no-layers", default=True, help="Whether to take the list of layers.")
@click.option("--peer/--no-peer", default=True, help="Whether to trace XNNPACK too.")
@click.option(
    "--windows",
    type=click.IntRange(10, 2000),
    default=150,
    help="The fewest samples of a model's run. A layer gets a fifth of them.",
)
@click.option("--profile-layers", is_flag=True, help="Show where the layers' cycles go, too.")
@click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/bench",
    help="The folder for arm.json and arm.md.",
)
def main(
    folder: str,
    cores: tuple[str, ...],
    only: tuple[str, ...],
    layers: bool,
    peer: bool,
    windows: int,
    profile_layers: bool,
    output: Path,
) -> None:
    """Predict the TFLite files in FOLDER, and a list of layers, on ARM cores beside XNNPACK."""
    files = tflite_files.files_in(folder) if folder else []
    models = [*_model_jobs([file for file in files if matches(file.name.lower(), only)])]
    lists = {"Models": (models, windows), "Layers": ([*_layer_jobs(only)] * layers, windows // 5)}
    if not any(jobs for jobs, _ in lists.values()):
        raise click.UsageError("there is no file or layer to run")
    if HOST_ARCHITECTURE == "aarch64" and not cores:
        return _time_here([job for jobs, _ in lists.values() for job in jobs], output)
    chosen = [CORES[name] for name in dict.fromkeys(cores or CORES)]
    try:
        output.mkdir(parents=True, exist_ok=True)
        groups = {
            title: predict_all(jobs, chosen, peer, samples)
            for title, (jobs, samples) in lists.items()
            if jobs
        }
        text = "\n\n".join(_sections(groups, ["Models", *["Layers"] * profile_layers])) + "\n"
        click.echo(text)
        (output / "arm.md").write_text(text)
        (output / "arm.json").write_text(json.dumps(groups, indent=1, default=_as_json) + "\n")
    except (OSError, ValueError, CompileError, GeneratorError, qkern.TargetError) as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.arm")

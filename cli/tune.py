"""`qkern tune`."""

from __future__ import annotations

import shlex
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from .._backends.native import runs_natively
from .._build import targets as runtime_targets
from .._verify.report import Report, Request, verify_target
from ..codegen.catalog.gemm import rows_for
from ..codegen.catalog.targets import Target, find_target
from ..codegen.cores import core_for
from ..codegen.engines.mac import Tile
from ..codegen.options import Options, Tiles, tiles_text
from ..codegen.recipes.gemm import GEMM_ARGS
from ..codegen.tune import Layer, fitting_tiles, predict_cycles
from . import _subjects
from ._common import Progress, json_option, parse_tiles, print_json, print_table, progress_line
from ._models import parse_shapes
from ._stopwatch import Stopwatch
from ._tuned_layers import layers_of, parse_layer

# A deep and a shallow product, a 3x3 convolution and a single row.
_DEFAULT_LAYERS = ("60x640x512", "1500x72x160", "15x15x80x128:3x3", "1x1280x2000")
_UNROLLS = (1, 2, 4)
_FINALISTS, _SHOWN = 3, 10  # tiles that are tried with every unrolling; lines in the table
_WORTH_UNROLLING = 0.99  # longer code must save at least 1%
_LARGEST_TIMED_BYTES = 1 << 30

_LAYERS_NAMED = 6

Measure = Callable[[Options], list[float]]  # the cost of each layer, as often as it runs


@dataclass(frozen=True)
class Trial:
    tiles: Tiles
    unroll: int
    costs: list[float]

    @property
    def total(self) -> float:
        return sum(self.costs)

    @property
    def options(self) -> Options:
        return Options(self.tiles, self.unroll)


@click.command("tune")
@click.argument(
    "models",
    nargs=-1,
    metavar="[MODEL]...",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
)
@click.option("--target", "-t", "name", required=True, metavar="TARGET", help="The target to tune.")
@click.option("--cpu", help="Predict for this llvm-mca core model, even on a native target.")
@click.option(
    "--layer",
    "--shape",
    "shapes",
    multiple=True,
    metavar="SHAPE",
    default=_DEFAULT_LAYERS,
    help="ROWSxINPUTSxOUTPUTS, or HxWxINPUTSxOUTPUTS:KHxKW for a convolution with an HxW "
    "output. Repeat it for several; the default is a mixture. With a model, INPUT=1x128 gives "
    "the sizes of an input that its file leaves open.",
)
@click.option(
    "--tile",
    "tiles",
    multiple=True,
    metavar="MRxNR",
    callback=parse_tiles,
    help="Try only this tile; repeat it for several. The default is all that fit.",
)
@json_option
@click.pass_context
def command(
    ctx: click.Context,
    models: tuple[Path, ...],
    name: str,
    cpu: str | None,
    shapes: tuple[str, ...],
    tiles: Tiles,
    as_json: bool,
) -> None:
    """Find the best GEMM tile and unrolling for TFLite or ONNX models, or for some layers.

    A target that this CPU runs is timed; any other is predicted with llvm-mca. The winner is
    verified.
    """
    target = find_target(name)
    if target.machine is None:
        raise click.ClickException(f"{target.name} is written in C, and has no tile to tune")
    rows_for(target, *tiles)  # refuses one that does not fit, before any long work
    inputs = [text for text in shapes if "=" in text]
    if inputs and not models:
        raise click.UsageError(f"{inputs[0]!r} gives the sizes of an input, and there is no model")
    are_given = ctx.get_parameter_source("shapes") != click.core.ParameterSource.DEFAULT
    counts = Counter(
        parse_layer(text) for text in shapes if "=" not in text and (are_given or not models)
    )
    core = None if cpu is None and runs_natively(target.name) else core_for(target, cpu)
    counts += layers_of(models, parse_shapes(ctx, None, inputs), target)
    layers = list(counts)
    if core is None:
        _check_sizes(layers)

    with tempfile.TemporaryDirectory() as scratch, progress_line() as show:
        stopwatch = None if core else Stopwatch(target.name, layers, Path(scratch))

        def measure(options: Options) -> list[float]:
            show(f"trying {' '.join(options.words) or 'the catalog'}")
            if stopwatch:
                costs = [1e6 * seconds for seconds in stopwatch.seconds(options)]
            else:
                assert core is not None
                rows = rows_for(target, *options.tiles, unroll=options.unroll)
                costs = [predict_cycles(target, rows, layer, core) for layer in layers]
            return [cost * count for cost, count in zip(costs, counts.values(), strict=True)]

        trials = search(target, list(filter(None, tiles)), measure, len(layers) > 1)
        default = sum(measure(Options()))
        winner = trials[0]
        report = _verify(target, winner.options, show)

    passed, unit = report.verdict == "passed", "cycles" if core else "microseconds"
    choice = ["--target", target.name, *winner.options.words]
    generate = shlex.join(["qkern", "generate", *choice])
    sizes = [word for text in inputs for word in ("--shape", text)]
    compiling = shlex.join(["qkern", "compile", *map(str, models), *sizes, *choice, "-o", "models"])
    if as_json:
        rows = [
            {"tile": tiles_text(t.tiles), "unroll": t.unroll, "total": t.total, "costs": t.costs}
            for t in trials
        ]
        print_json(
            {
                "target": target.name,
                "method": "llvm-mca" if core else "timing",
                "cpu": core.name if core else None,
                "indicative": bool(core and core.indicative),
                "unit": unit,
                "layers": [str(layer) for layer in layers],
                "counts": list(counts.values()),
                "trials": rows,
                "catalog_total": default,
                "verification": report.verdict,
                "command": generate if passed else None,
                "compile_command": compiling if passed and models else None,
            }
        )
    else:
        how = f"predicted for {core.name}" if core else "timed on this CPU, on one thread"
        doubt = " (indicative only: this model is not trusted)" if core and core.indicative else ""
        named = (
            ", ".join(map(str, layers))
            if len(layers) <= _LAYERS_NAMED
            else f"{counts.total()} on the GEMM"
        )
        click.echo(f"{target.name}, {how}{doubt}\nlayers: {named}\n")
        _print(trials, default, unit, sum(layer.macs * count for layer, count in counts.items()))
    if not passed:
        reasons = [report.obstacle, *(f"{o.name}: {o.failure}" for o in report.failures)]
        heading = f"the winner, {tiles_text(winner.tiles)}, did not pass verification"
        raise click.ClickException("\n".join(filter(None, [heading, *reasons])))
    if not as_json and winner.total >= default:
        click.echo("\nNone of these beats the catalog's tiles, so keep those.")
    elif not as_json:
        click.echo(f"\nVerified {len(report.outcomes)} kernels ({report.how}). To use them:")
        click.echo(f"{generate}\n{compiling}" if models else generate)


def search(target: Target, tiles: Sequence[Tile], measure: Measure, may_mix: bool) -> list[Trial]:
    """Every tile with its engine's usual unrolling, then the best with others. Best first.

    With `may_mix`, the best are also added to the catalog's tiles, which some layers may prefer.
    """

    def trial(tiles: Tiles, unroll: int) -> Trial:
        return Trial(tiles, unroll, measure(Options(tiles, unroll)))

    trials = [
        trial((tile,), rows_for(target, tile)[0].unroll) for tile in tiles or fitting_tiles(target)
    ]
    for finalist in sorted(trials, key=lambda trial: trial.total)[:_FINALISTS]:
        others = [trial(finalist.tiles, unroll) for unroll in _UNROLLS if unroll != finalist.unroll]
        trials += others
        if may_mix:
            best = min([finalist, *others], key=_score)
            trials.append(trial((*best.tiles, None), best.unroll))
    return sorted(trials, key=_score)


def _score(trial: Trial) -> float:
    return trial.total / _WORTH_UNROLLING ** (trial.unroll.bit_length() + len(trial.tiles))


def _check_sizes(layers: Sequence[Layer]) -> None:
    for layer in layers:
        pixels = layer.height * layer.width
        if pixels * (layer.inputs + layer.outputs) + layer.macs // pixels > _LARGEST_TIMED_BYTES:
            raise click.ClickException(
                f"layer {layer} takes over 1 GiB, too much to time; --cpu predicts it instead"
            )


def _verify(target: Target, options: Options, show: Progress) -> Report:
    show("building the winner")
    gemms = {kernel.name for kernel in options.kernels(target) if kernel.args is GEMM_ARGS}
    with _subjects.built_in({target.name: options}, ()) as subject:
        return verify_target(
            runtime_targets.TARGETS[target.name],
            Request(subject.sources, only=gemms.__contains__),
            lambda check: show(f"verifying {check}"),
        )


def _print(trials: Sequence[Trial], default: float, unit: str, macs: int) -> None:
    rate, scale = ("MAC/cycle", 1) if unit == "cycles" else ("GMAC/s", 1000)
    lines = [(tiles_text(t.tiles), str(t.unroll), t.total) for t in trials[:_SHOWN]]
    rows = [
        [tile, unroll, f"{total:,.0f}", f"{macs / total / scale:.2f}", f"{default / total:.2f}x"]
        for tile, unroll, total in [*lines, ("catalog", "-", default)]
    ]
    print_table(["tile", "unroll", unit, rate, "speed"], rows)
    if len(trials) > _SHOWN:
        click.echo(f"and {len(trials) - _SHOWN} slower; --json lists them")

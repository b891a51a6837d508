"""`qkern tune`."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from .._backends.native import runs_natively
from .._build import targets as runtime_targets
from .._build.toolchain import Sources
from .._verify.report import Report, verify_target
from ..codegen import catalog, folder
from ..codegen.catalog.gemm import rows_for
from ..codegen.catalog.targets import Target, find_target
from ..codegen.cores import core_for
from ..codegen.engines.mac import Tile
from ..codegen.recipes.gemm import GEMM_ARGS
from ..codegen.tune import Layer, fitting_tiles, predict_cycles
from ._common import Progress, json_option, parse_tile, print_json, print_table, progress_line
from ._library import kernel_files, runtime_files
from ._stopwatch import Stopwatch

# A deep and a shallow product, a 3x3 convolution and a single row.
_DEFAULT_LAYERS = ("60x640x512", "1500x72x160", "15x15x80x128:3x3", "1x1280x2000")
_UNROLLS = (1, 2, 4)
_FINALISTS, _SHOWN = 3, 10  # tiles that are tried with every unrolling; lines in the table
_WORTH_UNROLLING = 0.99  # longer code must save at least 1%
_LARGEST_TIMED_BYTES = 1 << 30

# The cost of each layer with a tile and an unrolling; None and None for the catalog's.
Measure = Callable[[Tile | None, int | None], list[float]]


@dataclass(frozen=True)
class Trial:
    tile: Tile
    unroll: int
    costs: list[float]

    @property
    def total(self) -> float:
        return sum(self.costs)


def _layer(text: str) -> Layer:
    side, by = r"([1-9]\d{0,8})", r"[x\u00d7]"
    plain = re.sub(r"\s", "", text.lower())
    if match := re.fullmatch(by.join(3 * [side]), plain):
        rows, inputs, outputs = map(int, match.groups())
        return Layer(1, rows, inputs, outputs)
    if match := re.fullmatch(f"{by.join(4 * [side])}:{side}{by}{side}", plain):
        height, width, inputs, outputs, down, across = map(int, match.groups())
        return Layer(height, width, inputs, outputs, (down, across))
    raise click.BadParameter(
        f"{text!r} is not a layer; write rows x inputs x outputs, such as 128x768x3072, or "
        "height x width x inputs x outputs : window, such as 56x56x64x64:3x3"
    )


@click.command("tune")
@click.option("--target", "-t", "name", required=True, metavar="TARGET", help="The target to tune.")
@click.option("--cpu", help="Predict for this llvm-mca core model, even on a native target.")
@click.option(
    "--layer",
    "--shape",
    "layers",
    multiple=True,
    metavar="SHAPE",
    default=_DEFAULT_LAYERS,
    callback=lambda ctx, param, values: [_layer(value) for value in values],
    help="ROWSxINPUTSxOUTPUTS, or HxWxINPUTSxOUTPUTS:KHxKW for a convolution with an HxW "
    "output. Repeat it for several; the default is a mixture.",
)
@click.option(
    "--tile",
    "tiles",
    multiple=True,
    metavar="MRxNR",
    callback=lambda ctx, param, values: [parse_tile(ctx, param, value) for value in values],
    help="Try only this tile; repeat it for several. The default is all that fit.",
)
@json_option
def command(
    name: str, cpu: str | None, layers: list[Layer], tiles: list[Tile], as_json: bool
) -> None:
    """Find the best GEMM tile and unrolling for some layers, and verify it.

    A target that this CPU runs is timed; any other is predicted with llvm-mca.
    """
    target = find_target(name)
    if target.machine is None:
        raise click.ClickException(f"{target.name} is written in C, and has no tile to tune")
    for tile in tiles:
        rows_for(target, tile)  # refuses one that does not fit, before any long work
    core = None if cpu is None and runs_natively(target.name) else core_for(target, cpu)
    if core is None:
        _check_sizes(layers)

    with tempfile.TemporaryDirectory() as scratch, progress_line() as show:
        stopwatch = None if core else Stopwatch(target.name, layers, Path(scratch))

        def measure(tile: Tile | None, unroll: int | None) -> list[float]:
            show(f"trying {tile}, unrolled {unroll} times" if tile else "trying the catalog")
            if stopwatch:
                return [1e6 * seconds for seconds in stopwatch.seconds(tile, unroll)]
            assert core is not None
            rows = rows_for(target, tile, unroll)
            return [predict_cycles(target, rows, layer, core) for layer in layers]

        trials = search(target, tiles, measure)
        default = sum(measure(None, None))
        winner = trials[0]
        report = _verify(target, winner, Path(scratch, "winner"), show)

    passed, unit = report.verdict == "passed", "cycles" if core else "microseconds"
    generate = (
        f"qkern generate --target {target.name} --tile {winner.tile} --unroll {winner.unroll}"
    )
    if as_json:
        rows = [
            {"tile": str(t.tile), "unroll": t.unroll, "total": t.total, "costs": t.costs}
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
                "trials": rows,
                "catalog_total": default,
                "verification": report.verdict,
                "command": generate if passed else None,
            }
        )
    else:
        how = f"predicted for {core.name}" if core else "timed on this CPU, on one thread"
        doubt = " (indicative only: this model is not trusted)" if core and core.indicative else ""
        click.echo(f"{target.name}, {how}{doubt}\nlayers: {', '.join(map(str, layers))}\n")
        _print(trials, default, unit, sum(layer.macs for layer in layers))
    if not passed:
        reasons = [report.obstacle, *(f"{o.name}: {o.failure}" for o in report.failures)]
        heading = f"the winner, {winner.tile}, did not pass verification"
        raise click.ClickException("\n".join(filter(None, [heading, *reasons])))
    if not as_json:
        click.echo(f"\nVerified {len(report.outcomes)} kernels ({report.how}). To use them:")
        click.echo(generate)


def search(target: Target, tiles: Sequence[Tile], measure: Measure) -> list[Trial]:
    """Every tile with its engine's usual unrolling, then the best with others. Best first."""
    trials = []
    for tile in dict.fromkeys(tiles) or fitting_tiles(target):
        unroll = rows_for(target, tile)[0].unroll
        trials.append(Trial(tile, unroll, measure(tile, unroll)))
    for finalist in sorted(trials, key=lambda trial: trial.total)[:_FINALISTS]:
        others = [unroll for unroll in _UNROLLS if unroll != finalist.unroll]
        trials += [Trial(finalist.tile, n, measure(finalist.tile, n)) for n in others]
    return sorted(trials, key=lambda t: t.total / _WORTH_UNROLLING ** t.unroll.bit_length())


def _check_sizes(layers: Sequence[Layer]) -> None:
    for layer in layers:
        pixels = layer.height * layer.width
        if pixels * (layer.inputs + layer.outputs) + layer.macs // pixels > _LARGEST_TIMED_BYTES:
            raise click.ClickException(
                f"layer {layer} takes over 1 GiB, too much to time; --cpu predicts it instead"
            )


def _verify(target: Target, winner: Trial, scratch: Path, show: Progress) -> Report:
    show("building the winner")
    files = kernel_files({target.name: winner.tile}, winner.unroll) | runtime_files()
    folder.write(scratch, files, [])
    kernels = catalog.kernels(target, winner.tile, winner.unroll)
    gemms = {kernel.name for kernel in kernels if kernel.args is GEMM_ARGS}
    return verify_target(
        runtime_targets.TARGETS[target.name],
        Sources.in_folder(scratch),
        0,
        lambda check: check in gemms,
        lambda check: show(f"verifying {check}"),
    )


def _print(trials: Sequence[Trial], default: float, unit: str, macs: int) -> None:
    rate, scale = ("MAC/cycle", 1) if unit == "cycles" else ("GMAC/s", 1000)
    lines = [(str(t.tile), str(t.unroll), t.total) for t in trials[:_SHOWN]]
    rows = [
        [tile, unroll, f"{total:,.0f}", f"{macs / total / scale:.2f}", f"{default / total:.2f}x"]
        for tile, unroll, total in [*lines, ("catalog", "-", default)]
    ]
    print_table(["tile", "unroll", unit, rate, "speed"], rows)
    if len(trials) > _SHOWN:
        click.echo(f"and {len(trials) - _SHOWN} slower; --json lists them")

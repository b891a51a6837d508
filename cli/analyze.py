"""`qkern analyze`."""

from __future__ import annotations

from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path

import click

from ..codegen import mca, user_files
from ..codegen.analyze import Prediction, predict
from ..codegen.catalog.targets import TARGETS
from ..codegen.cores import Core, core_for
from ..codegen.options import Tiles
from ._choosing import every_kernel
from ._common import (
    json_option,
    options_by_target,
    print_json,
    print_table,
    progress_line,
    targets_option,
    tile_option,
    unroll_option,
    with_option,
)

_HEADINGS = ["kernel", "loop", "cycles", "MAC/cycle", "ceiling", "limit", "vector", "general"]


@click.command("analyze")
@targets_option
@click.option("--cpu", help="An llvm-mca core model. The default suits each target.")
@with_option
@tile_option
@unroll_option
@click.option("--only", metavar="PATTERN", default="*", help="Only matching kernels.")
@json_option
def command(
    targets: list[str],
    cpu: str | None,
    own_files: tuple[Path, ...],
    tiles: Tiles,
    unroll: int | None,
    only: str,
    as_json: bool,
) -> None:
    """Predict the speed of each kernel's inner loops, with llvm-mca."""
    reports: dict[str, list[Prediction]] = {}
    cores = _cores(targets, cpu)
    own = user_files.load(own_files)
    chosen_options = options_by_target(list(cores), tiles, unroll, named=bool(targets))
    with progress_line() as show:
        for name, options in chosen_options.items():
            show(f"{name} on {cores[name].name}")
            kernels = every_kernel(TARGETS[name], options, own)
            chosen = [kernel for kernel in kernels if fnmatch(kernel.name, only.lower())]
            reports[name] = predict(chosen, cores[name])
    reports = {name: predictions for name, predictions in reports.items() if predictions}
    if not reports:
        raise click.ClickException(f"no kernel with an inner loop matches {only!r}")
    if as_json:
        print_json([asdict(loop) for predictions in reports.values() for loop in predictions])
        return
    for name, predictions in reports.items():
        _print(name, cores[name], predictions)
    click.echo(
        f"Predicted by {mca.find_tool()}, not measured. cycles: one trip of the loop; "
        "vector, general: registers used."
    )


def _cores(targets: list[str], cpu: str | None) -> dict[str, Core]:
    """Without named targets, all that the core can run."""
    if targets:
        return {name: core_for(TARGETS[name], cpu) for name in targets}
    cores, refusals = {}, []
    for target in TARGETS.values():
        try:
            if target.machine:
                cores[target.name] = core_for(target, cpu)
        except mca.UnsuitableCpuError as error:
            refusals.append(f"{target.name}: {error}")
    if not cores:
        raise click.ClickException("\n".join([f"no target can be analysed on {cpu}", *refusals]))
    for refusal in refusals if cpu is None else []:  # an older llvm-mca lacks some models
        click.echo(f"left out {refusal}", err=True)
    return cores


def _print(target: str, core: Core, predictions: list[Prediction]) -> None:
    doubt = "; indicative only, this model is not trusted" if core.indicative else ""
    click.secho(f"{target} on {core.name} (ceiling {core.ceiling:g} MAC/cycle{doubt})", fg="cyan")
    rows = [
        [
            *(p.kernel, p.loop, f"{p.cycles:.1f}", f"{p.macs_per_cycle:.2f}"),
            *(f"{p.share_of_ceiling:.0%}", p.limit, p.vector_registers, p.general_registers),
        ]
        for p in predictions
    ]
    print_table(_HEADINGS, rows)
    click.echo()

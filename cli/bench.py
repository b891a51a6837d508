"""`qkern bench`."""

from __future__ import annotations

import math
from contextlib import nullcontext
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import click
import numpy as np

from .._ops.context import set_num_threads, target
from ._common import (
    json_option,
    kernels_option,
    native_target,
    print_json,
    print_table,
    progress_line,
    seconds_option,
)
from ._timing import Timed, interleave, on_one_cpu
from ._workloads import LAYERS, Shape, matches


@click.command("bench")
@click.option(
    "--target",
    "-t",
    "name",
    metavar="TARGET",
    callback=native_target,
    help="A target that this CPU can run. The default is its best.",
)
@click.option(
    "--layer", "-l", "patterns", multiple=True, metavar="TEXT", help="Only layers named with this."
)
@click.option("--threads", type=click.IntRange(1, 1024), default=1, show_default=True)
@kernels_option
@seconds_option(0.25)
@json_option
def command(
    name: str,
    patterns: tuple[str, ...],
    threads: int,
    kernels: Path | None,
    seconds: float,
    as_json: bool,
) -> None:
    """Time typical layers on this machine, and report the fastest call of each."""
    shapes = [shape for shape in LAYERS if matches(shape.name, patterns)]
    if not shapes:
        names = "\n  ".join(shape.name for shape in LAYERS)
        raise click.UsageError(f"no layer matches {patterns[0]!r}; the layers are\n  {names}")
    set_num_threads(threads)
    rows = []
    with (
        target(name, kernels=kernels),
        on_one_cpu() if threads == 1 else nullcontext(),
        progress_line() as show,
    ):
        for shape in shapes:
            show(shape.name)
            rows.append(_measure(shape, seconds))
    mean = geometric_mean(row["gmacs"] for row in rows)
    if as_json:
        print_json({"target": name, "threads": threads, "gmacs": mean, "layers": rows})
        return
    lines = [
        [r["layer"], f"{r['seconds'] * 1e6:.1f}", f"{r['gmacs']:.1f}", r["algorithm"], r["kernel"]]
        for r in rows
    ]
    print_table(["layer", "us", "GMAC/s", "algorithm", "kernel"], lines)
    click.echo(f"\n{name}, {threads} thread{'s' * (threads > 1)}: geometric mean {mean:.1f} GMAC/s")


def _measure(shape: Shape, seconds: float) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    x, layer = shape.random_input(rng), shape.layer(shape.gaussian_weight(rng))
    description = layer.describe(x)
    scale = math.sqrt(math.prod(shape.weight_shape[1:])) / 20  # few results saturate
    fastest = min(interleave([Timed(lambda: layer(x, scale, 128))], seconds)[0])
    speed = {"layer": shape.name, "seconds": fastest, "gmacs": shape.macs / fastest / 1e9}
    return speed | description._asdict()

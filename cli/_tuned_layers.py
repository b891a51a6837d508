"""The layers that `qkern tune` tunes for: from the command line, or from model files."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from .._graph.compiled.fixed import fix
from .._graph.compiled.survey import algorithms_of_steps
from .._ops.layout import Axes
from ..codegen import catalog
from ..codegen.catalog.targets import TARGETS, Target
from ..codegen.tune import Layer
from ._model_folder import tables_of
from ._models import blaming, graph_in, require_inputs


def parse_layer(text: str) -> Layer:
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


def layers_of(paths: Sequence[Path], shapes: Mapping[str, Axes], target: Target) -> Counter[Layer]:
    """Those that the target gives to its GEMM, with how often each runs. No tile affects others."""
    graphs, layers = {path: graph_in(path) for path in paths}, Counter[Layer]()
    require_inputs(shapes, list(graphs.values()))
    tables = tables_of(target, {name: catalog.kernels(other) for name, other in TARGETS.items()})
    for path, graph in graphs.items():
        with blaming(path):
            schedule = fix(graph, shapes).schedule
        for step, algorithm in zip(
            schedule.lowered.steps, algorithms_of_steps(schedule, tables), strict=True
        ):
            if algorithm != "gemm" or step.kind == "conv_transpose":
                continue
            weights, groups = step.params["layer"].weights, step.params["layer"].groups
            (batch, height, width, _), (outputs, down, across, inputs) = step.y.shape, weights.shape
            pixels = (1, batch * height * width) if down == across == 1 else (batch * height, width)
            layers[Layer(*pixels, inputs, outputs // groups, (down, across))] += groups
    if paths and not layers:
        raise click.ClickException(
            f"on {target.name}, no layer of {', '.join(map(str, paths))} runs on the GEMM, "
            "so no tile would change its speed"
        )
    return layers

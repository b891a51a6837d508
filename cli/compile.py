"""`qkern compile`."""

from __future__ import annotations

from pathlib import Path

import click

from .._graph.compiled.fixed import End, fix, shape_text
from .._ops.layout import Axes
from ..codegen.catalog.targets import TARGETS
from ..codegen.options import Tiles
from ._c_names import model_names
from ._common import (
    options_by_target,
    output_path,
    print_table,
    progress_line,
    targets_option,
    tile_option,
    unroll_option,
)
from ._library import holds_models, recorded_options, targets_in, write_folder
from ._model_folder import Compiled, ModelFolder
from ._models import blaming, graph_in, parse_shapes, require_inputs

_MOST_ENDS_SHOWN = 3


@click.command("compile")
@click.argument(
    "paths",
    nargs=-1,
    required=True,
    metavar="MODEL...",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
)
@click.option(
    "--output",
    "-o",
    type=click.Path(),
    callback=output_path,
    required=True,
    help="The folder to write.",
)
@targets_option
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="INPUT=1x128",
    callback=parse_shapes,
    help="The sizes of an input that the file leaves open; repeat it for several.",
)
@tile_option
@unroll_option
@click.option(
    "--tiles-from",
    "library",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Give each target the tiles and the unrolling that this generated library records.",
)
def command(
    paths: tuple[Path, ...],
    output: Path,
    targets: list[str],
    shapes: dict[str, Axes],
    tiles: Tiles,
    unroll: int | None,
    library: Path | None,
) -> None:
    """Write TFLite or ONNX models as a folder of C, with only the kernels that they use.

    `make` in that folder builds libqkern.a, and qkern_check, which checks and times the models.
    """
    if not holds_models(output) and any(
        (output / n).exists() for n in ("targets.c", "qkern_kernels.h")
    ):
        raise click.UsageError(f"{output} holds generated kernels; name another folder with -o")
    if library and (tiles or unroll is not None):
        raise click.UsageError("--tiles-from takes no --tile or --unroll")
    if library and not targets_in(library):
        raise click.UsageError(f"{library} is not a whole library from `qkern generate -o`")
    options = options_by_target(targets or list(TARGETS), tiles, unroll, named=bool(targets))
    if library:
        options = {name: recorded_options(library, name) for name in targets_in(library)}
        if absent := [name for name in targets if name not in options]:
            raise click.UsageError(f"{library} has no {absent[0]} folder")
    sources, targets = dict(zip(model_names(paths), paths, strict=True)), targets or list(TARGETS)
    with progress_line() as show:
        graphs, models = {}, {}
        for name, path in sources.items():
            show(f"{path}: loading")
            graphs[name] = graph_in(path)
        require_inputs(shapes, list(graphs.values()))
        for name, path in sources.items():
            show(f"{path}: recording a run")
            with blaming(path):
                models[name] = Compiled.of(fix(graphs[name], shapes))
        show("choosing kernels")
        folder = ModelFolder(models, targets, options)
        files = folder.files()
    write_folder(output, files, [*TARGETS, "src", "models"])
    _print_sizes(folder, targets)


def _print_sizes(folder: ModelFolder, targets: list[str]) -> None:
    click.echo()
    rows = [
        [f"{name}.h", _ends(model.inputs), _ends(model.outputs), _kilobytes(source.data_size)]
        for name, (model, source, _) in folder.models.items()
    ]
    print_table(["model", "inputs", "outputs", "weights, KB"], rows)
    click.echo()
    rows = []
    for name in targets:
        code = f"{folder.code_size(name) / 1000:,.0f}"
        for model, memory in zip(folder.models, folder.needs[name].memory, strict=True):
            rows.append([name, code, model, _kilobytes(memory)])
            code = ""  # the models share it
    print_table(["target", "code, about KB", "model", "working memory, KB"], rows)


def _ends(ends: list[End]) -> str:
    shown = [f"{end.dtype.name} {shape_text(end.shape)}" for end in ends[:_MOST_ENDS_SHOWN]]
    more = len(ends) - len(shown)
    return ", ".join(shown + [f"and {more} more"] * bool(more))


def _kilobytes(size: int) -> str:
    return f"{size / 1000:,.1f}"

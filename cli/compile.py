"""`qkern compile`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from .._backends.native import best_target
from .._graph.compiled.fixed import End, fix, shape_text
from .._graph.nodes import Graph
from .._model import load
from .._ops.context import target
from .._ops.layout import Axes
from ..codegen.catalog.targets import TARGETS
from ._c_names import model_names
from ._common import output_path, print_table, progress_line, targets_option
from ._library import holds_models, write_folder
from ._model_folder import Compiled, ModelFolder

_SIZES = re.compile(r"\s*\d{1,10}(\s*[xX\u00d7,]\s*\d{1,10})*\s*")
_MOST_ENDS_SHOWN = 3


def _shapes(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, Axes]:
    shapes: dict[str, Axes] = {}
    for value in values:
        name, equals, sizes = value.rpartition("=")
        if not equals or not _SIZES.fullmatch(sizes.strip(" []()").removesuffix(",")):
            raise click.BadParameter(f"{value!r} is not an input and its sizes, such as x=1x128")
        shape = tuple(map(int, re.findall(r"\d+", sizes)))
        if 0 in shape:
            raise click.BadParameter(f"{value!r} has a size of 0")
        if shapes.setdefault(name, shape) != shape:
            raise click.BadParameter(f"{name!r} is given two shapes")
    return shapes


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
    callback=_shapes,
    help="The sizes of an input that the file leaves open; repeat it for several.",
)
def command(
    paths: tuple[Path, ...], output: Path, targets: list[str], shapes: dict[str, Axes]
) -> None:
    """Write TFLite or ONNX models as a folder of C, with only the kernels that they use.

    `make` in that folder builds libqkern.a, and qkern_check, which checks and times the models.
    """
    if not holds_models(output) and any(
        (output / n).exists() for n in ("targets.c", "qkern_kernels.h")
    ):
        raise click.UsageError(f"{output} holds generated kernels; name another folder with -o")
    sources, targets = dict(zip(model_names(paths), paths, strict=True)), targets or list(TARGETS)
    with progress_line() as show:
        graphs, models = {}, {}
        for name, path in sources.items():
            show(f"{path}: loading")
            graphs[name] = _graph_in(path)
        _require_inputs(shapes, list(graphs.values()))
        for name, path in sources.items():
            show(f"{path}: recording a run")
            with _blaming(path):
                models[name] = Compiled.of(fix(graphs[name], shapes))
        show("choosing kernels")
        folder = ModelFolder(models, targets)
        files = folder.files()
    write_folder(output, files, [*TARGETS, "src", "models"])
    _print_sizes(folder, targets)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        names_it = str(error).startswith((f"{path} is not ", f"cannot read {path}: "))
        raise ValueError(str(error) if names_it else f"{path}: {error}") from error


def _graph_in(path: Path) -> Graph:
    # A pipe can be read only once. A file keeps its path, which leads to any external data.
    with _blaming(path), target(best_target()):
        return load(path if path.is_file() else path.read_bytes())._runner.graph


def _require_inputs(shapes: Mapping[str, Axes], graphs: list[Graph]) -> None:
    names = list(dict.fromkeys(item.name for graph in graphs for item in graph.inputs))
    if unknown := [name for name in shapes if name not in names]:
        raise click.UsageError(f"--shape: there is no input {unknown[0]!r}; choose from {names}")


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

"""Model files and their shapes, for the commands that fix those shapes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from .._backends.native import best_target
from .._graph.nodes import Graph
from .._model import load
from .._ops.context import target
from .._ops.layout import Axes

_SIZES = re.compile(r"\s*\d{1,10}(\s*[xX\u00d7,]\s*\d{1,10})*\s*")


def parse_shapes(
    ctx: click.Context, param: click.Parameter | None, values: Sequence[str]
) -> dict[str, Axes]:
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


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        names_it = str(error).startswith((f"{path} is not ", f"cannot read {path}: "))
        raise ValueError(str(error) if names_it else f"{path}: {error}") from error


def graph_in(path: Path) -> Graph:
    # A pipe can be read only once. A file keeps its path, which leads to any external data.
    with blaming(path), target(best_target()):
        return load(path if path.is_file() else path.read_bytes())._runner.graph


def require_inputs(shapes: Mapping[str, Axes], graphs: list[Graph]) -> None:
    names = list(dict.fromkeys(item.name for graph in graphs for item in graph.inputs))
    if unknown := [name for name in shapes if name not in names]:
        raise click.UsageError(f"--shape: there is no input {unknown[0]!r}; choose from {names}")

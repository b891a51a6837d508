"""Options and output that the commands share."""

from __future__ import annotations

import json
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeVar

import click

from .._backends.native import runs_natively
from .._build.targets import find_target
from .._ops.context import default_target
from ..codegen import catalog
from ..codegen.catalog.gemm import rows_for
from ..codegen.catalog.targets import TARGETS
from ..codegen.engines.mac import Tile
from ..codegen.errors import GeneratorError
from ..codegen.options import Options, Tiles

Command = TypeVar("Command", bound=Callable[..., Any])

_MOST_TILES = 100


def target_names(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> list[str]:
    """By the generator's list, which has a new target before its folder exists."""
    try:
        words = [word for value in values for word in value.split(",")]
        names = [catalog.targets.find_target(word).name for word in words]
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return list(dict.fromkeys(names))


def native_target(ctx: click.Context, param: click.Parameter, value: str | None) -> str:
    """The target to time: the one named, else QKERN_TARGET, else the best."""
    try:
        name = default_target() if value is None else find_target(value).name
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if not runs_natively(name):
        raise click.BadParameter(
            f"this CPU cannot run {name}, and time under an emulator means nothing; "
            "`qkern analyze` predicts its speed"
        )
    return name


def _seconds(ctx: click.Context, param: click.Parameter, value: float) -> float:
    if not 0 <= value <= 3600:  # unlike click's FloatRange, this refuses NaN
        raise click.BadParameter(f"{value} is not from 0 to 3600")
    return value


def seconds_option(default: float, each: str = "layer") -> Callable[[Command], Command]:
    text = f"The time to spend on each {each}."
    return click.option(
        "--seconds", default=default, show_default=True, callback=_seconds, help=text
    )


def parse_tiles(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> Tiles:
    words = [word.strip().lower() for value in values for word in value.split(",")]
    if len(words) > _MOST_TILES:
        raise click.BadParameter(f"at most {_MOST_TILES} tiles can be given")
    return tuple(dict.fromkeys(None if word == "default" else _tile(word) for word in words))


def _tile(word: str) -> Tile:
    if match := re.fullmatch(r"(\d{1,6})\s*[x\u00d7]\s*(\d{1,6})", word):
        return Tile(int(match[1]), int(match[2]))
    raise click.BadParameter(f"{word!r} is not a tile; write rows x columns, such as 4x8")


def tiles_by_target(names: Sequence[str], tiles: Tiles, named: bool) -> dict[str, Tiles]:
    """The tiles that suit each target, for those that any suits.

    Each must suit every target that the user `named`, and at least one.
    """
    suited = {name: list(tiles) if TARGETS[name].machine else [] for name in names}
    for tile in filter(None, tiles):
        refusals = {}
        for name in (name for name in names if suited[name]):
            try:
                rows_for(TARGETS[name], tile)
            except GeneratorError as error:
                if named:
                    raise
                refusals[name] = str(error).partition(" (live:")[0]
                suited[name].remove(tile)
        if not any(tile in found for found in suited.values()):
            reasons = [*refusals.values()] or [f"{names[0]} is written in C, and its tile is fixed"]
            raise click.ClickException("\n  ".join([f"tile {tile} suits no target:", *reasons]))
        for name, reason in refusals.items():
            click.echo(f"no {tile} tile for {name}: {reason}", err=True)
    return {
        name: tuple(found)
        for name, found in suited.items()
        if named or any(found) or not any(tiles)
    }


def options_by_target(
    names: Sequence[str], tiles: Tiles, unroll: int | None, named: bool
) -> dict[str, Options]:
    return {
        name: Options(found, unroll) for name, found in tiles_by_target(names, tiles, named).items()
    }


def output_path(ctx: click.Context, param: click.Parameter, value: str | None) -> Path | None:
    if value == "":  # as from a shell variable that is not set; Path would make it "."
        raise click.BadParameter("the path is empty")
    return None if value is None else Path(value)


targets_option = click.option(
    "--target",
    "-t",
    "targets",
    multiple=True,
    metavar="TARGET",
    callback=target_names,
    help="A target; repeat it for several. The default is all of them.",
)
tile_option = click.option(
    "--tile",
    "tiles",
    multiple=True,
    metavar="MRxNR",
    callback=parse_tiles,
    help="Use this GEMM tile in place of the defaults. Repeat it for several, best first; "
    "`default` among them keeps the defaults too.",
)
with_option = click.option(
    "--with",
    "own_files",
    multiple=True,
    metavar="FILE.py",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Run this Python file, which describes kernels of your own. Repeat it for several.",
)
kernels_option = click.option(
    "--from",
    "kernels",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Use the kernels of this library, written by `qkern generate -o`.",
)
unroll_option = click.option(
    "--unroll", type=int, help="Steps in one trip of the GEMM's main loop, in place of the default."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Columns of numbers are aligned to the right."""
    lines = [list(headings), *([str(cell) for cell in row] for row in rows)]
    for i in range(len(headings)):
        width = max(len(line[i]) for line in lines)
        numeric = all(re.fullmatch(r"[-\d.,]*[%x]?", line[i]) for line in lines[1:])
        for line in lines:
            line[i] = line[i].rjust(width) if numeric else line[i].ljust(width)
    for number, line in enumerate(lines):
        click.secho("  ".join(line).rstrip(), bold=number == 0)


class Progress(Protocol):
    def __call__(self, text: str, /) -> None: ...


@contextmanager
def progress_line() -> Iterator[Progress]:
    """One line on the terminal that says what is happening. Silent anywhere else."""

    def show(text: str) -> None:
        if sys.stderr.isatty():
            width = shutil.get_terminal_size().columns - 1
            click.echo(f"\r\x1b[K{text[:width]}", nl=False, err=True)

    try:
        yield show
    finally:
        show("")

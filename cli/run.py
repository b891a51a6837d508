"""`qkern run`."""

from __future__ import annotations

import io
import sys
import zipfile
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

from .._backends.backend import Array
from .._backends.native import runs_natively
from .._graph.inputs import as_codes
from .._graph.profile import Row, profile_steps
from .._model import Model, load
from .._ops.checks import CODE_RANGES
from .._ops.context import current_backend, target
from ._common import (
    json_option,
    kernels_option,
    output_path,
    print_json,
    print_table,
    progress_line,
    target_names,
)
from ._saving import is_standard_output, save

_PROFILE_RUNS = 5  # after one that warms the caches
_LONGEST_NAME = 48  # in the table; --json has whole names
_NPY_MAGIC = b"\x93NUMPY"
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@dataclass
class _Run:
    target: str
    outputs: dict[str, Array]
    layers: list[Row]


@click.command("run")
@click.argument("model", type=_FILE)
@click.argument("inputs", nargs=-1, metavar="INPUT.npy...", type=_FILE)
@click.option(
    "--target",
    "-t",
    "targets",
    multiple=True,
    metavar="TARGET",
    callback=target_names,
    help="A target; repeat it to compare several. The default is this CPU's best.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False),
    callback=output_path,
    help="Save the output as .npy, or all of the outputs, by name, as .npz.",
)
@kernels_option
@click.option("--profile", is_flag=True, help="Show each layer's kernel, time and GMAC/s.")
@json_option
def command(
    model: Path,
    inputs: tuple[Path, ...],
    targets: list[str],
    output: Path | None,
    kernels: Path | None,
    profile: bool,
    as_json: bool,
) -> None:
    """Run a quantized ONNX or TFLite model.

    Give one .npy file for each of its inputs, in order, or one .npz file that has them by name.
    """
    if output:
        _check_output(output, [model, *inputs])
    # A pipe can be read only once. A file keeps its path, which leads to any external data.
    source = model if model.is_file() else model.read_bytes()
    contents = [_read_arrays(path) for path in inputs]
    runs = []
    with progress_line() as show:
        for name in targets or [current_backend().name]:
            show(f"{name}: loading")
            with target(name, kernels=kernels):
                loaded = load(source)
            if output and len(loaded.outputs) > 1 and output.suffix.lower() != ".npz":
                raise click.UsageError(f"the model has {len(loaded.outputs)} outputs; save as .npz")
            repeats = 1 + _PROFILE_RUNS if profile and runs_natively(name) else 1
            feeds = as_codes(loaded._runner.graph, _by_name(loaded, contents))
            outputs, layers = profile_steps(loaded._runner, feeds, repeats, show)
            runs.append(_Run(name, dict(zip(loaded.outputs, outputs, strict=True)), layers))

    differences = {run.target: text for run in runs if (text := _difference(runs[0], run))}
    is_piped = output is not None and is_standard_output(output)
    if output:
        save(output, _encoded(runs[0].outputs, as_npz=output.suffix.lower() == ".npz"))
    with redirect_stdout(sys.stderr if is_piped else sys.stdout):
        if as_json:
            print_json(_as_json(runs, differences, values=not output, profile=profile))
        else:
            _print(runs, differences, output, profile)
    if differences:
        raise SystemExit(1)


def _check_output(path: Path, read: list[Path]) -> None:
    if not (folder := path.resolve().parent).is_dir():
        raise click.UsageError(f"--output: there is no folder {folder}")
    if path.exists() and any(map(path.samefile, read)):
        raise click.UsageError(f"--output would overwrite {path}, which is being read")
    if path.is_file() and path.suffix.lower() not in (".npy", ".npz"):  # such as external data
        with path.open("rb") as file:
            if file.read(len(_NPY_MAGIC)) not in (_NPY_MAGIC, b""):
                raise click.UsageError(f"--output would overwrite {path}, which is not a .npy file")


def _read_arrays(path: Path) -> Array | dict[str, Array]:
    with path.open("rb") as file:
        try:
            content = np.load(file if file.seekable() else io.BytesIO(file.read()))
            return content if isinstance(content, np.ndarray) else dict(content)
        except Exception as error:  # NumPy has a different one for each kind of damage
            raise ValueError(f"{path} is not a whole .npy or .npz file of numbers") from error


def _by_name(model: Model, arrays: list[Array | dict[str, Array]]) -> dict[str, Array]:
    if len(arrays) == 1 and isinstance(arrays[0], dict):
        return arrays[0]
    names = [item.name for item in model.inputs]
    if len(arrays) != len(names) or any(isinstance(array, dict) for array in arrays):
        raise click.UsageError(f"give a .npy file for each of the inputs {names}, or one .npz file")
    return dict(zip(names, arrays, strict=True))  # type: ignore[arg-type]


def _difference(first: _Run, other: _Run) -> str | None:
    """The first layer whose bytes differ."""
    for a, b in zip(first.layers, other.layers, strict=True):
        if a.digest != b.digest:
            return f"{a.name!r} ({a.operator})"
    return None


def _encoded(outputs: dict[str, Array], as_npz: bool) -> bytes:
    content = io.BytesIO()
    if as_npz:
        with zipfile.ZipFile(content, "w") as archive:  # np.savez reserves some names
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    else:
        np.save(content, next(iter(outputs.values())))
    return content.getvalue()


def _as_json(
    runs: list[_Run], differences: dict[str, str], values: bool, profile: bool
) -> dict[str, Any]:
    outputs = [
        {"name": name, "dtype": str(array.dtype), "shape": array.shape}
        | ({"values": _json_values(array)} if values else {})
        for name, array in runs[0].outputs.items()
    ]
    targets = []
    for run in runs:
        entry = {"target": run.target, "first_difference": differences.get(run.target)}
        layers = [
            {key: getattr(layer, key) for key in ("name", "operator", "shape", "kernel", "seconds")}
            | {"gmacs": layer.multiplies / layer.seconds / 1e9}
            for layer in run.layers
        ]
        emulated = not runs_natively(run.target)
        targets.append(entry | {"emulated": emulated} | ({"layers": layers} if profile else {}))
    return {"outputs": outputs, "targets": targets}


def _json_values(array: Array) -> Any:
    """JSON has no NaN and no infinity, so those are null."""
    return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()


def _print(
    runs: list[_Run], differences: dict[str, str], saved: Path | None, profile: bool
) -> None:
    for name, array in runs[0].outputs.items():
        click.secho(f"{name}: {array.dtype} {array.shape}", bold=True)
        if not saved:
            click.echo(np.array2string(array, threshold=100, edgeitems=4))
            is_scores = array.dtype.kind == "f" or array.dtype in CODE_RANGES
            if is_scores and array.size > 100 and array.size == array.shape[-1]:
                best = np.argsort(-array.ravel().astype(np.float64), kind="stable")[:5]
                click.echo("largest: " + ", ".join(f"[{i}] {array.flat[i]:.4g}" for i in best))
    if saved:
        click.echo(f"saved to {saved}")
    for run in runs if profile else []:
        _print_profile(run)
    for name, layer in differences.items():
        click.secho(f"{name} differs from {runs[0].target}, first at {layer}", fg="red")
    if len(runs) > 1 and not differences:
        names = ", ".join(run.target for run in runs)
        click.secho(f"the bytes agree, at every layer, on {names}", fg="green")


def _print_profile(run: _Run) -> None:
    note = "" if runs_natively(run.target) else " (emulated: the times say nothing of the real CPU)"
    click.secho(f"\n{run.target}{note}", bold=True)
    rows = [
        [_short(row.name), row.operator, "x".join(map(str, row.shape)), row.kernel, *_speed(row)]
        for row in run.layers
    ]
    rows.append(["total", "", "", "", *_speed(*run.layers)])
    print_table(["layer", "operator", "output", "kernel", "ms", "GMAC/s"], rows)


def _short(name: str) -> str:
    """TFLite's converter joins the paths of all that it fused with semicolons, last one first."""
    name = name.partition(";")[0]
    return name if len(name) <= _LONGEST_NAME else "..." + name[3 - _LONGEST_NAME :]


def _speed(*layers: Row) -> tuple[str, str]:
    seconds = sum(layer.seconds for layer in layers)
    multiplies = sum(layer.multiplies for layer in layers)
    return f"{seconds * 1e3:.3f}", f"{multiplies / seconds / 1e9:.1f}" if multiplies else "-"

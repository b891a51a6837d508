"""`qkern targets`."""

from __future__ import annotations

from typing import Any

import click

from .._backends.runners import runner_for
from .._build.targets import TARGETS, Target
from .._errors import TargetError
from .._ops.context import default_target
from ..codegen import catalog
from ..codegen.catalog.targets import find_target
from ._common import json_option, print_json, print_table


@click.command("targets")
@click.option("--kernels", "list_kernels", is_flag=True, help="List each target's kernels.")
@json_option
def command(list_kernels: bool, as_json: bool) -> None:
    """List the targets, how each runs here, and what to install if it cannot."""
    rows = [_describe(target) for target in TARGETS.values()]
    if as_json:
        print_json(rows)
    elif list_kernels:
        print_table(["target", "kernel"], [[r["name"], k] for r in rows for k in r["kernels"]])
    else:
        lines = [
            [r["name"], r["summary"], r["tile"], r["runs"] + (" (default)" if r["default"] else "")]
            for r in rows
        ]
        print_table(["target", "instructions", "tile", "runs here"], lines)


def _describe(target: Target) -> dict[str, Any]:
    try:
        runs, available = runner_for(target).description, True
    except TargetError as error:
        runs, available = f"no: {error}", False
    kernels = catalog.kernels(find_target(target.name))
    return {
        "name": target.name,
        "summary": target.summary,
        "tile": f"{kernels[0].mr}x{kernels[0].nr}",
        "available": available,
        "runs": runs,
        "default": target.name == default_target(),
        "kernels": [kernel.name for kernel in kernels],
    }

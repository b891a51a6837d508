"""`qkern show`."""

from __future__ import annotations

import re

import click

from ..codegen import catalog, emit
from ..codegen.catalog.targets import TARGETS
from ..codegen.engines.mac import Tile
from ._common import unroll_option

_COLOURS = {"comment": "bright_black", "directive": "magenta", "label": "yellow", "opcode": "cyan"}
_TOKENS = re.compile(
    r"(?P<comment>//.*)|(?P<directive>^#.*|^ +(?:\.|CFI\().*)|(?P<label>L\(\w+\):?|^NAME:)"
    r"|(?P<opcode>^ +[a-z][\w.]*)",
    re.MULTILINE,
)


@click.command("show")
@click.argument("kernel")
@unroll_option
def command(kernel: str, unroll: int | None) -> None:
    """Print a kernel's assembly. A GEMM may have any tile that fits: gemm_5x8_aarch64_neon."""
    known = [k for target in TARGETS.values() for k in catalog.kernels(target, unroll=unroll)]
    wanted = kernel.lower().replace("-", "_").removesuffix(".s")
    if wanted.endswith("_portable"):
        raise click.ClickException("the portable kernels are written in C, and have no assembly")
    if match := re.search(r"gemm\w*?_(\d{1,6})x(\d{1,6})", wanted):
        for target in TARGETS.values():
            if wanted.endswith(target.identifier) and wanted not in {k.name for k in known}:
                known = catalog.kernels(target, Tile(int(match[1]), int(match[2])), unroll) + known
    source = emit.kernel_source(catalog.find_kernel(kernel, known))
    click.echo(
        _TOKENS.sub(lambda m: click.style(m[0], _COLOURS[str(m.lastgroup)]), source), nl=False
    )

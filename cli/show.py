"""`qkern show`."""

from __future__ import annotations

import re
from pathlib import Path

import click

from ..codegen import catalog, emit, user_files
from ._choosing import find_kernel
from ._common import unroll_option, with_option

_COLOURS = {"comment": "bright_black", "directive": "magenta", "label": "yellow", "opcode": "cyan"}
_TOKENS = re.compile(
    r"(?P<comment>//.*)|(?P<directive>^#.*|^ +(?:\.|CFI\().*)|(?P<label>L\(\w+\):?|^NAME:)"
    r"|(?P<opcode>^ +[a-z][\w.]*)",
    re.MULTILINE,
)


@click.command("show")
@click.argument("kernel")
@with_option
@unroll_option
def command(kernel: str, own_files: tuple[Path, ...], unroll: int | None) -> None:
    """Print a kernel's assembly. A GEMM may have any tile that fits: gemm_5x8_aarch64_neon."""
    if catalog.plain_name(kernel).endswith("_portable"):
        raise click.ClickException("the portable kernels are written in C, and have no assembly")
    source = emit.kernel_source(find_kernel(kernel, unroll, user_files.load(own_files)))
    click.echo(
        _TOKENS.sub(lambda m: click.style(m[0], _COLOURS[str(m.lastgroup)]), source), nl=False
    )

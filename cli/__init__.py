"""The `qkern` command. Each public module here is one subcommand, and defines `command`."""

from __future__ import annotations

import importlib
import pkgutil
import re
from typing import Any

import click

from .. import __version__
from .._errors import TargetError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [m.name for m in pkgutil.iter_modules(__path__) if not m.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        cmd_name = cmd_name.lower()
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        # click 8.1 takes a word such as ./model.onnx for an option: it prints help, and succeeds.
        if re.match(r"[\W_]", args[0]) and args[0][0] != "-" and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}.")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ValueError, TypeError, TargetError, OSError, MemoryError, ImportError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="qkern")
def main() -> None:
    """Generate, verify and run exact int8 kernels."""

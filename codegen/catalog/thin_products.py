"""The kernels of products that have very few rows, or one column."""

from __future__ import annotations

from functools import partial

from ..recipes.thin_products import DOT_LINES_ARGS, WEIGH_LINES_ARGS, dot_lines, weigh_lines
from .kernel import Kernel
from .targets import Target

_ROWS = [("dot_lines", DOT_LINES_ARGS, dot_lines), ("weigh_lines", WEIGH_LINES_ARGS, weigh_lines)]


def kernels(target: Target) -> list[Kernel]:
    """There are none in plain C, since the GEMM can do their work."""
    if not (target.machine and target.products):
        return []
    vectors = target.machine.vectors
    return [
        Kernel(
            role=role,
            target=target,
            args=args,
            summary=args.doc,
            recipe=partial(recipe, products=target.products(vectors)),
            block=vectors.width,
        )
        for role, args, recipe in _ROWS
    ]

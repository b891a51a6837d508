"""The kernels that prepare a convolution's input."""

from __future__ import annotations

from functools import partial

from ..recipes.copy import FLIP_ARGS, flip
from ..recipes.row_sums import ROW_SUMS_ARGS, row_sums
from .kernel import Kernel
from .targets import Target

_ROWS = [("flip", FLIP_ARGS, flip, ""), ("row_sums", ROW_SUMS_ARGS, row_sums, "gemm")]


def kernels(target: Target) -> list[Kernel]:
    if target.is_extension:
        return []
    vectors = target.machine.vectors if target.machine else None
    return [
        Kernel(
            role=role,
            target=target,
            args=args,
            summary=args.doc,
            recipe=partial(recipe, vectors=vectors) if vectors else None,
            algorithm=algorithm,
            block=vectors.width if vectors else 1,
        )
        for role, args, recipe, algorithm in _ROWS
    ]

"""The kernels of pooling, padding, concatenation and changes of layout."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ..engines.mac import Tile
from ..engines.vector import LANE
from ..recipes.move import COPY_ROWS_ARGS, TRANSPOSE_ARGS, copy_rows, transpose
from ..recipes.pool import (
    POOL_ARGS,
    Average,
    FixedPointAverage,
    Maximum,
    MaximumAndIndex,
    Reduction,
    Sum,
    pool,
    round_sums,
)
from ..spec import Struct
from .kernel import Kernel
from .targets import Target

# The widths of window that get an unrolled kernel of their own, beside the one for any width.
_POOLS: list[tuple[str, str, type[Reduction], tuple[int, ...]]] = [
    ("maxpool", "The largest code of each window.", Maximum, (3, 2)),
    ("argmaxpool", "The first largest code of each window, and its index.", MaximumAndIndex, ()),
    ("avgpool", "The requantized sum of each window.", Average, ()),
    ("sumpool", "The sums of one window, as int32, for whole vectors of channels.", Sum, ()),
]


def kernels(target: Target) -> list[Kernel]:
    if target.is_extension:
        return []
    vectors = target.machine.vectors if target.machine else None

    def kernel(role: str, args: Struct, summary: str, recipe: Callable[..., None]) -> Kernel:
        bound = partial(recipe, vectors=vectors) if vectors else None
        return Kernel(role=role, target=target, args=args, summary=summary, recipe=bound)

    pools = [
        replace(
            kernel(role, POOL_ARGS, summary, partial(pool, reduction=reduction, columns=columns)),
            variant=f"nx{columns}" if columns else "",
            preference=preference,
            window_columns=columns,
        )
        for role, summary, reduction, unrolled in _POOLS
        for preference, columns in enumerate((*unrolled, 0) if vectors else (0,))
    ]
    block = vectors.width if vectors else 1
    summary = "Requantizes the int32 sums at x, kr at a time, as a pool would"
    pools.append(replace(kernel("round_sums", POOL_ARGS, f"{summary}.", round_sums), block=block))
    if rounding := target.fixed_point:
        recipe = partial(round_sums, reduction=FixedPointAverage, rounding=rounding)
        rounder = kernel("round_sums_tflite", POOL_ARGS, f"{summary}{rounding.remark}.", recipe)
        pools.append(replace(rounder, block=block, traits=rounding.traits))
        recipe = partial(pool, reduction=FixedPointAverage, rounding=rounding)
        summary = f"The requantized sum of each window{rounding.remark}."
        average = kernel("avgpool_tflite", POOL_ARGS, summary, recipe)
        pools.append(replace(average, traits=rounding.traits))
    tile = Tile(LANE, vectors.width // 2 if vectors else 8)
    transposing = kernel("transpose", TRANSPOSE_ARGS, TRANSPOSE_ARGS.doc, transpose)
    return [
        *pools,
        kernel("copy_rows", COPY_ROWS_ARGS, COPY_ROWS_ARGS.doc, copy_rows),
        replace(transposing, variant=str(tile) if vectors else "", tile=tile),
    ]

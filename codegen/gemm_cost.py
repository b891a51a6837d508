"""What a GEMM layout costs a layer, in steps of depth. The runtime and `qkern tune` choose by it.

The figures are written into kernels.h, where the runtime's gemm_pack.c finds them.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple


class TraitCost(NamedTuple):
    """A column of `depth` steps takes as long as `(depth + extra) * factor` plain ones.

    A tile's columns also share the work of `shared` more.
    """

    extra: int
    factor: float
    reason: str
    shared: int = 0


TRAIT_COSTS = {
    "sums_pairs": TraitCost(32, 0.5, "twice as fast, but it must add up its lanes"),
    "repeats_pairs": TraitCost(-16, 1, "no lanes to add up, but it must repeat each code", 1),
    "folds_signs": TraitCost(0, 1.25, "it prepares every weight"),
    "splats_codes": TraitCost(0, 1, "it loads each row's codes again for every tile", 6),
}
RAGGED_COLUMN = 32  # storing a tile that is not full takes this for each of its nr columns
WORTH_CHANGING = 31 / 32  # a later layout must cost less than this share of the best so far


def column_cost(depth: float, nr: int, traits: Collection[str]) -> float:
    for trait, cost in TRAIT_COSTS.items():
        if trait in traits:
            depth = (depth + cost.extra) * cost.factor * (1 + cost.shared / nr)
    return depth

"""A row of the catalog."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..builder import Builder
from ..spec import Struct
from .targets import Target

# What the runtime must know to feed a kernel. Each becomes a bit, QK_<TRAIT>.
TRAITS = {
    "signed_input": "reads int8 activations; others read uint8",
    "folds_signs": "sums w * (x - 128), less |w| for every negative w",
    "sums_pairs": "wraps if weights 8 apart in a step are both -128",
    "splits_eights": "holds the first four of every eight channels, and then the last fours",
    "byte_cells": "stages bytes, so a weight less its zero point must fit int8",
    "pairs_products": "adds two products in int16, so at most one weight may be -128",
    "small_results": "has no careful path, so no offset, and each sum * scale below 2^30",
}

# The runtime's convolution algorithms, best first, and whether a target may borrow their kernels.
# One that could only borrow those of another has a GEMM that beats it.
ALGORITHMS = {
    "depthwise": True,
    "winograd4": False,
    "winograd2": False,
    "panel8": False,
    "panel16": False,
    "gemm": True,
}


@dataclass(frozen=True)
class Kernel:
    role: str  # the runtime asks a target for QK_<ROLE>, and gets its first such kernel
    target: Target
    args: Struct
    summary: str
    recipe: Callable[[Builder], object] | None  # None for the portable target's C function
    variant: str = ""  # the tile, or whatever tells it from others of its role
    algorithm: str = ""  # the convolution algorithm that it serves alone, if any
    mr: int = 0
    nr: int = 0
    kr: int = 0
    traits: tuple[str, ...] = ()
    superseded: bool = False  # no target that builds on this one's uses it

    @property
    def name(self) -> str:
        return "_".join(filter(None, (self.role, self.variant, self.target.identifier)))

    @property
    def symbol(self) -> str:
        return f"qk_{self.name}"

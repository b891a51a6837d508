"""A row of the catalog."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass

from ..builder import Builder
from ..engines.mac import Tile
from ..spec import Struct
from .targets import Target

# What the runtime must know to feed a kernel. Each becomes a bit, QK_<TRAIT>.
TRAITS = {
    "signed_input": "reads int8 activations; others read uint8",
    "folds_signs": "sums w * (x - 128), less |w| for every negative w",
    "sums_pairs": "wraps if two weights half a step apart are both -128",
    "splits_eights": "holds the first four of every eight channels, and then the last fours",
    "byte_cells": "stages bytes, so a weight less its zero point must fit int8",
    "pairs_products": "adds two products in int16, so at most one weight may be -128",
    "small_results": "has no careful path, so its output must not need one",
    "fixed_point": "rounds as TFLite does, and its channel blocks have those arrays",
    "unsigned_sums": "scales sums that the bias has made unsigned",
    "repeats_pairs": "holds the first half of a step for four filters, then their second halves",
    "adds_quickly": "has the loop that `quick` asks for",
    "splits_pairs": "has the first word of every lane in a panel's line, and then the second words",
    "flushes_denormals": "takes denormals for zero, and sets a flag in the FPSCR when it does",
    "splats_codes": "waits for its loads of codes, unless a tile is wide",
}

# The runtime's convolution algorithms, best first, and whether a target may borrow their kernels.
# One that could only borrow those of another has a GEMM that beats it.
ALGORITHMS = {
    "depthwise": True,
    "winograd4": False,
    "winograd2": False,
    "measured": False,
    "panel8": False,
    "panel16": False,
    "gemm": True,
}


@dataclass(frozen=True, kw_only=True)
class Kernel:
    role: str  # the runtime asks a target for QK_<ROLE>
    target: Target
    args: Struct
    summary: str
    recipe: Callable[[Builder], object] | None  # None for the portable target's C function
    variant: str = ""  # the tile, or whatever tells it from others of its role
    algorithm: str = ""  # the convolution algorithm that it serves alone, if any
    is_own: bool = False  # a user's, which is in no dispatch table

    # Choosing it
    preference: int = 0  # among a target's kernels of one role, the lowest is tried first
    lendable: bool = True  # False if the targets that build on this one have no use for it

    # Feeding it
    layout: str = ""  # of its packed data, if any; kernels with the same layout can share that
    traits: tuple[str, ...] = ()
    packer: str = ""  # which part of a single-kernel folder's qkern_pack.c feeds it, if any
    partners: tuple[str, ...] = ()  # the roles that make its input or finish its work, in order

    # Its shape. Each field is left out by the kernels that it does not describe.
    tile: Tile | None = None  # the rows and columns of a matrix that one trip of its loop covers
    depth_step: int = 0  # how far along its sums it moves at a time, in its layout's units
    block: int = 0  # the elements of a flat array that it takes at a time
    window_columns: int = 0  # the only width of pooling window that it takes; 0 is any
    winograd_side: int = 0  # it transforms a square of results, this many pixels on a side
    winograd_channels: int = 0  # and this many channels of that square at a time

    @property
    def name(self) -> str:
        return "_".join(filter(None, (self.role, self.variant, self.target.identifier)))

    @property
    def symbol(self) -> str:
        return f"qk_{self.name}"

    @property
    def c_shape(self) -> dict[str, int]:
        """The fields that describe it, by their names in the runtime's `qk_kernel`."""
        shape = (asdict(self.tile) if self.tile else {}) | {"kr": self.depth_step}
        for name in ("block", "window_columns", "winograd_side", "winograd_channels"):
            shape[name] = getattr(self, name)
        return {name: value for name, value in shape.items() if value}

    # The `qk_layout` of a single-kernel folder has three numbers for all of the shape's fields.

    @property
    def mr(self) -> int:
        return self.tile.mr if self.tile else self.winograd_side

    @property
    def nr(self) -> int:
        return self.tile.nr if self.tile else self.winograd_channels or self.window_columns

    @property
    def kr(self) -> int:
        return self.depth_step or self.block


def layout_name(family: str, *sizes: int, traits: tuple[str, ...] = ()) -> str:
    """Such as `gemm_16x4_signed_input`: all that a packer must know to write the data."""
    return "_".join([family, "x".join(map(str, sizes)), *traits])

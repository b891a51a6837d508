"""The targets of AArch32."""

from __future__ import annotations

from ..arm.fixed_point import NEON_ROUNDINGS
from ..arm.panel import winograd_with
from ..mac import Tile
from ..target import Cores, GemmRow, Machine, Target
from .binary import AArch32Binary
from .depthwise import AArch32Depthwise, AArch32NarrowDepthwise
from .floats import AArch32Floats
from .isa import AARCH32
from .lookup import AArch32Lookup, shuffle
from .mac import AArch32Pairs, AArch32RepeatedPairs, AArch32Widening
from .panel import AArch32Words
from .products import AArch32Products
from .vector import AArch32Vectors

NEON = Target(
    name="aarch32-neon",
    summary="ARMv7-A NEON",
    machine=Machine(
        isa=AARCH32,
        features=frozenset({"neon"}),
        vectors=AArch32Vectors(),
        directives=(".syntax unified", ".arch armv7-a", ".fpu neon", ".arm"),
        oldest_cpu="cortex-a7",
        cores=Cores(
            default="cortex-a57",
            trusted=("cortex-a57", "cortex-a72"),
            multiply="vmull.s8 q{}, d30, d31",
            macs=8,
        ),
    ),
    gemm=(
        GemmRow(AArch32RepeatedPairs, Tile(4, 8), 2),
        GemmRow(AArch32RepeatedPairs, Tile(1, 8), 4),
        GemmRow(AArch32Pairs, Tile(2, 4), 2),
        GemmRow(AArch32Pairs, Tile(1, 4), 2),
        GemmRow(AArch32Widening, Tile(4, 8)),
        GemmRow(AArch32Widening, Tile(1, 8)),
    ),
    depthwise=(AArch32NarrowDepthwise, AArch32Depthwise),
    lookup=AArch32Lookup,
    shuffle=shuffle,
    products=AArch32Products,
    binary=AArch32Binary,
    floats=AArch32Floats,
    winograd=winograd_with(AArch32Words),
    roundings=NEON_ROUNDINGS,
)

TARGETS = (NEON,)

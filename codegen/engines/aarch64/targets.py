"""The targets of AArch64."""

from __future__ import annotations

from ..arm.fixed_point import NEON_ROUNDINGS
from ..arm.panel import winograd_with
from ..mac import Tile
from ..target import Cores, GemmRow, Machine, Target
from .binary import AArch64Binary
from .depthwise import AArch64Depthwise, AArch64NarrowDepthwise
from .dot import AArch64Dot, AArch64DotDepthwise
from .floats import AArch64Floats
from .i8mm import AArch64Matrix
from .isa import AARCH64
from .lookup import AArch64Lookup, shuffle
from .mac import AArch64Pairs, AArch64RepeatedPairs, AArch64Widening
from .panel import AArch64Words
from .products import AArch64Products
from .vector import AArch64Vectors

# LLVM 14 takes sdot and smmla only with these; the kernels use nothing else of either version.
_ARMV84, _ARMV86 = (".arch armv8.4-a+crc",), (".arch armv8.6-a+crc",)

NEON = Target(
    name="aarch64-neon",
    summary="ARMv8.0 NEON",
    machine=Machine(
        isa=AARCH64,
        features=frozenset({"neon"}),
        vectors=AArch64Vectors(),
        oldest_cpu="cortex-a53",
        cores=Cores(
            default="neoverse-n1",
            trusted=("cortex-a57", "cortex-a72"),
            multiply="smull v{}.8h, v30.8b, v31.8b",
            macs=8,
        ),
    ),
    gemm=(
        GemmRow(AArch64RepeatedPairs, Tile(4, 16), 2),
        GemmRow(AArch64RepeatedPairs, Tile(1, 16), 4),
        GemmRow(AArch64RepeatedPairs, Tile(8, 8), 2),
        GemmRow(AArch64RepeatedPairs, Tile(1, 8), 4),
        GemmRow(AArch64Pairs, Tile(3, 8)),
        GemmRow(AArch64Pairs, Tile(1, 8)),
        GemmRow(AArch64Widening, Tile(8, 8)),
        GemmRow(AArch64Widening, Tile(4, 8)),
        GemmRow(AArch64Widening, Tile(1, 8)),
    ),
    depthwise=(AArch64NarrowDepthwise, AArch64Depthwise),
    lookup=AArch64Lookup,
    shuffle=shuffle,
    products=AArch64Products,
    binary=AArch64Binary,
    floats=AArch64Floats,
    winograd=winograd_with(AArch64Words),
    roundings=NEON_ROUNDINGS,
)

DOT = Target(
    name="aarch64-dot",
    summary="ARMv8.2 dot product",
    base=NEON.name,
    machine=Machine(
        isa=AARCH64,
        features=frozenset({"neon", "dot"}),
        vectors=AArch64Vectors(),
        directives=_ARMV84,
        oldest_cpu="cortex-a76",
        cores=Cores(
            default="neoverse-n1",
            trusted=("neoverse-n1",),
            multiply="sdot v{}.4s, v30.16b, v31.16b",
            macs=16,
        ),
    ),
    gemm=(
        GemmRow(AArch64Dot, Tile(6, 16)),
        GemmRow(AArch64Dot, Tile(1, 16)),
        GemmRow(AArch64Dot, Tile(4, 24)),
        GemmRow(AArch64Dot, Tile(1, 24)),
    ),
    depthwise=(AArch64DotDepthwise,),
    roundings=NEON_ROUNDINGS,
)

I8MM = Target(
    name="aarch64-i8mm",
    summary="ARMv8.6 int8 matrix multiply",
    base=DOT.name,
    machine=Machine(
        isa=AARCH64,
        features=frozenset({"neon", "dot", "i8mm"}),
        vectors=AArch64Vectors(),
        directives=_ARMV86,
        oldest_cpu="max",
        cores=Cores(
            default="neoverse-v2",
            trusted=("neoverse-n2", "neoverse-v2"),
            multiply="smmla v{}.4s, v30.16b, v31.16b",
            macs=32,
        ),
    ),
    gemm=(
        GemmRow(AArch64Matrix, Tile(4, 24), 2),
        GemmRow(AArch64Matrix, Tile(1, 24)),
        GemmRow(AArch64Matrix, Tile(6, 16), 2),
        GemmRow(AArch64Matrix, Tile(1, 16)),
    ),
    roundings=NEON_ROUNDINGS,
)

TARGETS = (I8MM, DOT, NEON)  # best first

"""The targets of x86-64."""

from __future__ import annotations

from ..mac import Tile
from ..rounding import FloatRounding
from ..target import Cores, GemmRow, Machine, Panels, Target, Winograd
from .avx512 import Avx512Vectors, Vnni512, Vnni512Depthwise, Vnni512Narrow
from .binary import Avx2Binary, Avx512Binary, Sse2Binary
from .depthwise import Avx2Depthwise, Sse2Depthwise
from .fixed_point import Avx2FixedPoint, Avx512FixedPoint, Sse2FixedPoint
from .floats import Avx2Floats, Avx512Floats, Sse2Floats
from .isa import X86_64
from .lookup import Avx2Lookup, Avx512Lookup, Sse2Lookup, shuffle
from .mac import Avx2CodeFolding, Avx2SignFolding, Sse2Widening
from .measured import Avx2Measured
from .panel import Avx2Transposer, ByteChains, Words
from .products import Avx2Products, Sse2Products
from .vector import Avx2Vectors, Sse2Vectors
from .vnni import Vnni, VnniDepthwise, VnniWords

SSE2 = Target(
    name="x86_64-sse2",
    summary="SSE2",
    machine=Machine(
        isa=X86_64,
        features=frozenset({"sse2"}),
        vectors=Sse2Vectors(),
        directives=X86_64.syntax,
        oldest_cpu="qemu64",
        cores=Cores(default="znver3", multiply="pmaddwd xmm{}, xmm15", macs=8),
    ),
    gemm=(
        GemmRow(Sse2Widening, Tile(4, 8), 2),
        GemmRow(Sse2Widening, Tile(1, 8), 2),
    ),
    depthwise=(Sse2Depthwise,),
    lookup=Sse2Lookup,
    products=Sse2Products,
    binary=Sse2Binary,
    floats=Sse2Floats,
    roundings=(FloatRounding, Sse2FixedPoint),
)

AVX2 = Target(
    name="x86_64-avx2",
    summary="AVX2",
    machine=Machine(
        isa=X86_64,
        features=frozenset({"sse2", "avx2"}),
        vectors=Avx2Vectors(),
        directives=X86_64.syntax,
        oldest_cpu="Haswell",
        cores=Cores(
            default="znver3",
            trusted=("haswell", "skylake", "znver3"),
            multiply="vpmaddubsw ymm{}, ymm15, ymm15",
            macs=32,
        ),
    ),
    gemm=(
        GemmRow(Avx2SignFolding, Tile(6, 16), 2),
        GemmRow(Avx2SignFolding, Tile(1, 16), 4),
        GemmRow(Avx2CodeFolding, Tile(1, 64), 2),
    ),
    depthwise=(Avx2Depthwise,),
    lookup=Avx2Lookup,
    shuffle=shuffle,
    products=Avx2Products,
    binary=Avx2Binary,
    floats=Avx2Floats,
    measured=Avx2Measured,
    panels=Panels(bytes=ByteChains, words=Words, transposer=Avx2Transposer),
    winograd=Winograd(sides=(2, 4), rate=1.44, direct_rate=1.75),
    roundings=(FloatRounding, Avx2FixedPoint),
)

# vpdpbusd takes twice the products of vpdpwssd, which leaves F(2x2) no gain.
_VNNI_WINOGRAD = Winograd(sides=(4,), multiply=VnniWords, rate=1.8, direct_rate=3.5)

AVX_VNNI = Target(
    name="x86_64-avxvnni",
    summary="AVX-VNNI",
    base=AVX2.name,
    machine=Machine(
        isa=X86_64,
        features=frozenset({"sse2", "avx2", "avxvnni"}),
        vectors=Avx2Vectors(),
        directives=X86_64.syntax,
        oldest_cpu="Haswell",
        cores=Cores(
            default="alderlake",
            trusted=("alderlake", "sapphirerapids", "znver5"),
            multiply="{{vex}} vpdpbusd ymm{}, ymm15, ymm15",
            macs=32,
        ),
    ),
    gemm=(
        GemmRow(Vnni, Tile(6, 16), 2),
        GemmRow(Vnni, Tile(1, 16), 4),
        GemmRow(Vnni, Tile(4, 24), 2),
        GemmRow(Vnni, Tile(1, 24), 3),
    ),
    depthwise=(VnniDepthwise,),
    winograd=_VNNI_WINOGRAD,
    roundings=(FloatRounding, Avx2FixedPoint),
)

AVX512_VNNI = Target(
    name="x86_64-avx512vnni",
    summary="AVX-512 VNNI",
    base=AVX2.name,
    machine=Machine(
        isa=X86_64,
        features=frozenset({"sse2", "avx2", "avx512vnni"}),
        vectors=Avx512Vectors(),
        directives=X86_64.syntax,
        oldest_cpu="Haswell",
        cores=Cores(
            default="icelake-server",
            trusted=("icelake-server", "sapphirerapids", "znver4", "znver5"),
            multiply="vpdpbusd zmm{}, zmm15, zmm15",
            macs=64,
        ),
    ),
    gemm=(
        GemmRow(Vnni512, Tile(5, 80)),
        GemmRow(Vnni512, Tile(1, 80), 2),
        GemmRow(Vnni512, Tile(6, 64)),
        GemmRow(Vnni512, Tile(1, 64), 2),
        GemmRow(Vnni512, Tile(8, 48)),
        GemmRow(Vnni512, Tile(1, 48), 3),
        GemmRow(Vnni512, Tile(8, 32), 2),
        GemmRow(Vnni512, Tile(1, 32), 4),
        GemmRow(Vnni512, Tile(8, 16), 2),
        GemmRow(Vnni512, Tile(1, 16), 4),
    ),
    spare_gemm=(GemmRow(Vnni512Narrow, Tile(6, 24), 2), GemmRow(Vnni512Narrow, Tile(1, 24), 4)),
    depthwise=(Vnni512Depthwise,),
    binary=Avx512Binary,
    lookup=Avx512Lookup,
    floats=Avx512Floats,
    winograd=_VNNI_WINOGRAD,
    roundings=(FloatRounding, Avx512FixedPoint),
)

TARGETS = (AVX512_VNNI, AVX_VNNI, AVX2, SSE2)  # best first

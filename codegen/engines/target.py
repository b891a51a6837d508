"""What an architecture says of each of its targets: the engines, tiles and rates."""

from __future__ import annotations

from dataclasses import dataclass

from ..isa.base import Isa
from .binary import BinaryEngine
from .depthwise import DepthwiseEngine
from .floats import FloatEngine
from .lookup import LookupEngine, Shuffle
from .mac import MacEngine, Tile
from .measured import MeasuredEngine
from .panel import PanelEngine, PanelTransposer
from .products import ProductEngine
from .rounding import FixedPointRounding, FloatRounding, Rounding
from .vector import VectorEngine

_PLAIN_C = "portable"


@dataclass(frozen=True, kw_only=True)
class Cores:
    """How llvm-mca predicts a target's speed."""

    default: str  # the model to use when none is named
    trusted: tuple[str, ...] = ()  # rank kernels sensibly, and run no target that builds on this
    multiply: str  # the target's widest multiply, writing register {}
    macs: int  # of that instruction


@dataclass(frozen=True, kw_only=True)
class Machine:
    """What generated code may assume."""

    isa: Isa
    features: frozenset[str]  # each is detected at run time as QK_CPU_<FEATURE>
    vectors: VectorEngine
    directives: tuple[str, ...] = ()  # tell the assembler the same
    oldest_cpu: str  # the QEMU model that verifies it
    cores: Cores


@dataclass(frozen=True)
class GemmRow:
    engine: type[MacEngine]
    tile: Tile
    unroll: int = 1

    @property
    def always_exact(self) -> bool:
        """Whether it takes any weights. Others need a proof from the packer."""
        return "sums_pairs" not in self.engine.traits

    def reads_same_weights(self, other: GemmRow) -> bool:
        return (self.engine, self.tile.nr) == (other.engine, other.tile.nr)


@dataclass(frozen=True, kw_only=True)
class Panels:
    """The panel GEMM, for a target that has no dot product."""

    bytes: type[PanelEngine]  # for 8-bit operands
    words: type[PanelEngine]  # and for 16-bit ones
    transposer: type[PanelTransposer]


@dataclass(frozen=True, kw_only=True)
class Winograd:
    """The rates are products in a cycle for each lane. The runtime weighs the two by them."""

    sides: tuple[int, ...]  # of the squares of results that pay on this target: 2, 4 or both
    multiply: type[PanelEngine] | None = None  # of 16-bit operands; None if `Panels` has it
    rate: float
    direct_rate: float  # of the best algorithm without transforms


@dataclass(frozen=True, kw_only=True, eq=False)
class Target:
    """A kernel that it has no engine for is borrowed from its base."""

    name: str
    summary: str
    machine: Machine | None  # None for plain C
    base: str | None = _PLAIN_C

    # The first row is the default; the runtime takes a later one for a layer that the default
    # would pad too much. A one-row tile serves the rows with the same engine and nr.
    gemm: tuple[GemmRow, ...] = ()
    spare_gemm: tuple[GemmRow, ...] = ()  # engines that only a tile from the command line needs
    # A layer takes the first engine, here or in a base, that it fills and that holds its weights.
    depthwise: tuple[type[DepthwiseEngine], ...] = ()
    lookup: type[LookupEngine] | None = None
    shuffle: Shuffle | None = None
    products: type[ProductEngine] | None = None
    binary: type[BinaryEngine] | None = None
    floats: type[FloatEngine] | None = None
    measured: type[MeasuredEngine] | None = None
    panels: Panels | None = None
    winograd: Winograd | None = None
    roundings: tuple[type[Rounding], ...] = (FloatRounding,)

    @property
    def identifier(self) -> str:
        return self.name.replace("-", "_")

    @property
    def fixed_point(self) -> type[Rounding] | None:
        """The one of its roundings that is TFLite's."""
        return next((r for r in self.roundings if issubclass(r, FixedPointRounding)), None)

    @property
    def is_extension(self) -> bool:
        """If so, it also borrows the kernels that need only a `VectorEngine`, such as the pools."""
        return self.base not in (None, _PLAIN_C)


PORTABLE = Target(
    name=_PLAIN_C,
    summary="plain C",
    machine=None,
    base=None,
    roundings=(FloatRounding, FixedPointRounding),
)

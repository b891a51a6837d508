"""The GEMM tiles that fit a target, and their predicted cost on whole layers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from . import mca
from .analyze import hot_loops
from .assemble import Assembly, assemble
from .catalog.gemm import row_kernels, rows_for
from .catalog.targets import Target
from .cores import Core
from .engines.mac import Tile
from .engines.target import GemmRow
from .errors import GeneratorError
from .gemm_cost import RAGGED_COLUMN, WORTH_CHANGING, column_cost
from .ir import Instruction, Label

_MOST_ROWS, _MOST_VECTORS = 12, 8  # in a tile, and in one of its rows
_CALL_CYCLES = 40  # a rough allowance for the frame, and for the C that sets up a call
_TRACED_TRIPS = 2  # of the main loop; further ones cost what it does alone
_TILE_REPETITIONS = 10

# As in the runtime's conv_rows.c. A test holds the two together.
_MERGE_BELOW_CHANNELS = 32


@dataclass(frozen=True)
class Layer:
    """A convolution, by the size of its output. A linear layer is one row of pixels."""

    height: int
    width: int
    inputs: int
    outputs: int
    window: tuple[int, int] = (1, 1)

    def __str__(self) -> str:
        if (self.height, self.window) == (1, (1, 1)):
            return f"{self.width}x{self.inputs}x{self.outputs}"
        size = f"{self.height}x{self.width}x{self.inputs}x{self.outputs}"
        return f"{size}:{self.window[0]}x{self.window[1]}"

    @property
    def macs(self) -> int:
        return self.height * self.width * self.outputs * self.taps * self.run

    @property
    def taps(self) -> int:
        return self.window[0] * (1 if self.inputs < _MERGE_BELOW_CHANNELS else self.window[1])

    @property
    def run(self) -> int:
        """Adjacent input bytes in each tap."""
        return self.inputs * self.window[0] * self.window[1] // self.taps


def fitting_tiles(target: Target) -> Iterator[Tile]:
    assert target.machine is not None
    for nr in range(4, _MOST_VECTORS * target.machine.vectors.lanes + 1, 4):
        for mr in range(1, _MOST_ROWS + 1):
            try:
                rows_for(target, Tile(mr, nr))
            except GeneratorError:
                break
            yield Tile(mr, nr)


def row_for(rows: Sequence[GemmRow], layer: Layer) -> GemmRow:
    """The row whose layout the runtime gives the layer, if its weights pass any proof."""

    def cost(row: GemmRow) -> float:
        nr, kr = row.tile.nr, row.engine.kr
        column = column_cost(layer.taps * (layer.run + -layer.run % kr), nr, row.engine.traits)
        padding = -layer.outputs % nr
        return column * (layer.outputs + padding) + (RAGGED_COLUMN * nr if padding else 0)

    best = rows[0]
    for row in rows:
        if cost(row) < WORTH_CHANGING * cost(best):
            best = row
    return best


def predict_cycles(target: Target, rows: Sequence[GemmRow], layer: Layer, core: Core) -> float:
    """For the layer's kernels alone, with their data in cache and their branches foreseen."""
    row = row_for(rows, layer)
    mr, direct = row.tile.mr, layer.window == (1, 1)
    whole, rest = divmod(layer.height * layer.width, mr)
    thin = next(other for other in rows if other.reads_same_weights(row) and other.tile.mr == 1)
    by_rows = direct and (rest == 1 or 3 * rest <= mr)
    calls = [(whole, row, mr), (rest, thin, 1) if by_rows else (min(rest, 1), row, rest)]
    return sum(n * _call_cycles(target, used, m, layer, core) for n, used, m in calls if n)


@lru_cache(maxsize=16)
def _assembly(target: Target, row: GemmRow, role: str) -> Assembly:
    return assemble(next(kernel for kernel in row_kernels(target, row) if kernel.role == role))


def _call_cycles(target: Target, row: GemmRow, m: int, layer: Layer, core: Core) -> float:
    """One call, for `m` rows and every column."""
    role = "gemm" if layer.window == (1, 1) else "igemm"
    assembly = _assembly(target, row, role)
    trips, rest = divmod(max(layer.run, row.engine.kr), row.engine.step * row.unroll)
    kr, nr, word = row.engine.kr, row.tile.nr, assembly.machine.isa.word
    depth = {"depth": min(trips, _TRACED_TRIPS), "depth_tail": -(-rest // kr)}

    def tile(n: int, taps: int) -> str:
        edge = {"edge_tile": n < nr or m < row.tile.mr, "edge_rows": m, "words": n // word}
        edge["short_tile"] = n == nr
        copies = {f"{name}{1 << i}": n & 1 << i for name in ("copy", "columns") for i in range(8)}
        return mca.source_of(assembly, _trace(assembly, {"taps": taps, **depth, **edge, **copies}))

    whole, ragged = divmod(layer.outputs, nr)
    sources = [tile(nr, 1), tile(ragged or nr, 1), tile(nr, 2)]
    full, last, twice = mca.simulate(core.isa, core.name, sources, _TILE_REPETITIONS)
    loops = [mca.source_of(assembly, body) for _, body in hot_loops(assembly)]
    trip = mca.simulate(core.isa, core.name, loops)[0].cycles
    untraced = layer.taps * (trips - depth["depth"]) * trip
    untraced += (layer.taps - 1) * (twice.cycles - full.cycles)
    return _CALL_CYCLES + whole * (full.cycles + untraced) + bool(ragged) * (last.cycles + untraced)


def _trace(assembly: Assembly, runs: Mapping[str, int]) -> Iterator[Instruction]:
    """What executes when each named section of the recipe runs so many times.

    Other loops run once, and other `when` bodies not at all.
    """
    statements, position = assembly.statements, 0
    places = {label: i for i, label in enumerate(statements) if isinstance(label, Label)}
    trips: Counter[Label] = Counter()
    while position < len(statements):
        statement = statements[position]
        position += 1
        if not isinstance(statement, Instruction):
            continue
        yield statement
        if (label := statement.target) is None:
            continue
        if places[label] < position:
            trips[label] = (trips[label] + 1) % runs.get(label.section, 1)
            taken = trips[label] > 0
        else:
            taken = bool(runs.get(label.section)) != label.skips
        if taken or not statement.falls_through:
            position = places[label]

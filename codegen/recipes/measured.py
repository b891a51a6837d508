"""The measured GEMM, for a target whose products of bytes have 16 bits.

Widening those costs as much as making them. But real codes lie close to their zero point, so many
products can be added first. One kernel stages a tile of rows and measures how many; the other
multiplies it by all the weights.

    staged   | unit 0 | unit 1 | unit 2 | unit 3 | unit 4 | ...      16 bytes of each row
    heads    | length 3, offsets        | length 1 | ...    | 0 |    one for each chain of units
"""

from __future__ import annotations

from ..builder import Builder
from ..engines.mac import Sums, Tile, flat
from ..engines.measured import QUAD, UNIT, MeasuredEngine, Totals
from ..engines.vector import Op
from ..ir import Mem, Part, Reg
from ..spec import Field, Struct
from .epilogue import Epilogue
from .gemm import take_away_zero_points
from .parameters import ChannelsInLanes
from .tile_writer import TileWriter

_SPLIT = 0xFFFF  # the length of a unit that is two chains by itself; it has two heads
_REPAIR_SIZE = 16
_CACHE_LINE, _PREFETCHED = 64, 2048  # bytes

MEASURE_ARGS = Struct(
    "qk_measure_args",
    "Stages mr rows less their zero points, and cuts them into chains whose sums fit 16 bits.",
    (
        Field("const uint8_t *const *", "rows", "[taps][mr] pointers, all readable"),
        Field("size_t", "taps", "at least 1"),
        Field("size_t", "a_offset", "added to every pointer"),
        Field("size_t", "k", "bytes to read from each, at least kr. The last unit steps back"),
        Field("void *", "staged", "[units][mr * kr]"),
        Field("size_t", "ahead", "it prefetches from this far past each staged byte"),
        Field("void *", "heads", "room for two for each unit, and one more"),
        Field("void *", "outliers", "room for a record for each unit"),
        Field("void *", "ends", "gets the ends of the heads and of the outliers, and the row sums"),
        Field("uint32_t", "centers", "each row's zero point as a signed code, four times", 6),
        Field("uint32_t", "flip", "0x80 for uint8, else 0; one byte, four times"),
        Field("uint32_t", "pair_limit", "of two neighbours' magnitudes; 16 bits, twice"),
        Field("uint32_t", "chain_limit", "of those in a lane of a chain, likewise"),
        Field("uint32_t", "factor", "what was added to each weight, negated; likewise"),
    ),
)
GEMM_ARGS = Struct(
    "qk_measured_gemm_args",
    "C = result(bias + A @ (W - zero point)), for a tile of rows that has been measured.",
    (
        Field("size_t", "m", "rows, from 1 to mr"),
        Field("size_t", "n", "columns, at least 1"),
        Field("const void *", "staged", "the units"),
        Field("const void *", "heads", "of their chains"),
        Field("const void *", "repairs", "the products of the outliers"),
        Field("size_t", "repair_count", "may be 0"),
        Field("const uint8_t *", "weights", "[n / nr][units][4][nr][4], each plus `shift`"),
        Field("const void *", "channels", "a channel block for every nr columns"),
        Field("const int32_t *", "row_sums", "[mr] sums of A; NULL if all zero points are 0"),
        Field("const float *", "row_scales", "float results: [mr]"),
        Field("const struct qk_output *", "output", "the clamp and the zero point"),
        Field("int32_t *", "sums", "[mr][nr] of scratch"),
        Field("void *", "c", "the first row of the result"),
        Field("size_t", "c_stride", "bytes between its rows"),
        Field("uint32_t", "shift", "16 bits, twice"),
        Field("uint32_t", "ones", "0x00010001"),
    ),
    result=("c", "c_stride"),
)


class _Chains:
    """Writes the heads. `number` counts the units, and the open chain began with unit `first`."""

    def __init__(self, k: Builder, engine: MeasuredEngine) -> None:
        self._k, self._engine, self._args = k, engine, k.args(MEASURE_ARGS)
        vectors = engine.vectors
        self._open = Totals(vectors.zero(k, "magnitudes"), vectors.zero(k, "values"))
        self.row_sums = vectors.zero(k, "row_sums")
        self.head, self.number = k.load("head", self._args.heads), k.load("number", 0)
        self._first = k.stack("first", k.word)
        k.store(self._first, self.number)

    def write(self, values: Reg | None, length: Reg | int) -> None:
        k, engine = self._k, self._engine
        if values:
            engine.write_head(k, Mem(self.head), values, self._args.factor, self.row_sums)
        length = k.load("length", length) if isinstance(length, int) else length
        k.store(Mem(self.head, engine.length_at, size=4), length)
        k.advance(self.head, engine.head_size)

    def close(self) -> None:
        k, length = self._k, self._k.compute("length", self.number, "-", self._first)
        with k.when("close", length, "!=", 0):
            self.write(self._open.values, length)

    def add(self, first: Totals, second: Totals) -> None:
        """A unit, given by its halves."""
        k, engine, vectors, limit = (
            self._k,
            self._engine,
            self._engine.vectors,
            self._args.chain_limit,
        )
        own, added = first.magnitudes, k.label("added")
        vectors.update(k, Op.ADD_I16, own, second.magnitudes)
        vectors.update(k, Op.ADD_I16, self._open.magnitudes, own)
        with k.when("full", engine.any_above(k, self._open.magnitudes, limit), "!=", 0):
            self.close()
            k.store(self._first, self.number)
            vectors.operate(k, Op.OR, self._open.magnitudes, own, own)
            vectors.xor(k, self._open.values, self._open.values)
            with k.when("split", engine.any_above(k, own, limit), "!=", 0):
                k.comment("It leaves the open chain empty, and too full to take another unit.")
                self.write(first.values, _SPLIT)
                self.write(second.values, _SPLIT)
                k.store(self._first, k.compute("next", self.number, "+", 1))
                k.isa.jump(k, added)
        for half in first, second:
            vectors.update(k, Op.ADD_I16, self._open.values, half.values)
        k.place(added)
        k.advance(self.number, 1)


def measure(k: Builder, engine: MeasuredEngine) -> None:
    args, mr = k.args(MEASURE_ARGS), engine.tile.mr
    # The rows leave no registers for these.
    table, taps_left, outliers = (k.stack(name, k.word) for name in ("table", "taps", "outliers"))
    for slot, field in (table, args.rows), (taps_left, args.taps), (outliers, args.outliers):
        k.store(slot, k.load(slot.note, field))
    engine.load_centers(k, args)
    chains, staged = _Chains(k, engine), k.load("staged", args.staged)

    with k.loop("taps") as taps:
        pointers = k.load("table", table)
        rows = [k.load(f"a{i}", Mem(pointers, i * k.word)) for i in range(mr)]
        k.store(table, k.compute("table", pointers, "+", mr * k.word))
        at, left = k.load("at", args.a_offset), k.load("left", args.k)
        with k.repeat("units", left, UNIT):
            with k.when("overlap", left, "<", UNIT):
                k.comment(
                    "A short last unit rereads earlier bytes, whose weights count for nothing."
                )
                k.update(left, "-", UNIT)
                k.advance(at, left)
            places = [Mem(row, index=at) for row in rows]
            chains.add(*engine.stage(k, places, Mem(staged), outliers, chains.number))
            ahead = k.load("ahead", args.ahead)
            for line in range(0, engine.unit_size, _CACHE_LINE):
                engine.prefetch(k, Mem(staged, line, ahead))
            k.advance(staged, engine.unit_size)
            k.advance(at, UNIT)
        remaining = k.compute("taps_left", k.load("taps_left", taps_left), "-", 1)
        k.store(taps_left, remaining)
        taps.repeat_if(remaining, "!=", 0)

    chains.close()
    chains.write(None, 0)
    ends = k.load("ends", args.ends)
    k.store(Mem(ends, size=k.word), chains.head)
    k.store(Mem(ends, k.word, size=k.word), k.load("outliers", outliers))
    engine.vectors.store(k, Mem(ends, 2 * k.word), chains.row_sums)


def measured_gemm(k: Builder, engine: MeasuredEngine, epilogue: Epilogue, tile: Tile) -> None:
    """The tile may leave out the last rows of those that were measured."""
    args, vectors = k.args(GEMM_ARGS), engine.vectors
    w, columns_left = k.load("w", args.weights), k.load("columns_left", args.n)
    channels = epilogue.block(k.load("channels", args.channels), tile.nr)
    parameters = ChannelsInLanes(vectors, args, channels, held_output=None)
    c, element_size = k.load("c", args.c), epilogue.result.element_size
    columns = range(0, tile.nr, vectors.lanes)

    with k.repeat("columns", columns_left, tile.nr):
        scratch = k.load("sums", args.sums)
        places = [[Mem(scratch, 4 * (i * tile.nr + n)) for n in columns] for i in range(tile.mr)]
        bias = [vectors.load(k, "bias", channels.at("bias", n)) for n in columns]
        _store(k, engine, [bias] * tile.mr, places)
        _repair(k, engine, scratch, w)
        sums = _multiply(k, engine, w, places)
        with k.part(Part.EPILOGUE):
            take_away_zero_points(k, sums, parameters)
            values = epilogue.apply(k, sums, parameters)
            TileWriter(k, vectors, args, c, columns_left, tile, element_size).store(values)
        k.advance(c, tile.nr * element_size)
        k.advance(channels.base, channels.size)


def _store(k: Builder, engine: MeasuredEngine, sums: Sums, places: list[list[Mem]]) -> None:
    for value, place in zip(flat(sums), (place for row in places for place in row), strict=True):
        engine.vectors.store(k, place, value)


def _repair(k: Builder, engine: MeasuredEngine, sums: Reg, w: Reg) -> None:
    args = k.args(GEMM_ARGS)
    with k.when("repairs", args.repair_count, "!=", 0):
        k.comment("A repair: an offset into the weights, one into the sums, and four codes.")
        repair, shift = k.load("repair", args.repairs), engine.vectors.splat(k, "shift", args.shift)
        with k.repeat("repairs", k.load("repairs_left", args.repair_count)):
            step, row = k.load("step", Mem(repair, size=4)), k.load("row", Mem(repair, 4, size=4))
            engine.repair(k, Mem(sums, index=row), Mem(w, index=step), Mem(repair, 8), shift)
            k.advance(repair, _REPAIR_SIZE)


def _multiply(k: Builder, engine: MeasuredEngine, w: Reg, places: list[list[Mem]]) -> Sums:
    """Every chain in turn. The sums stay in memory until the last has been added."""
    args, tile, steps = k.args(GEMM_ARGS), engine.tile, UNIT // QUAD
    unit, head = k.load("unit", args.staged), k.load("head", args.heads)
    length_in_head = Mem(head, engine.length_at, size=4)

    def next_unit() -> None:
        k.advance(unit, engine.unit_size)
        k.advance(w, UNIT * tile.nr)

    length = k.load("length", length_in_head)
    chain = [[k.vector(f"chain{i}_{n}") for n in range(len(row))] for i, row in enumerate(places)]
    with k.loop("chains") as chains:
        engine.open_chain(k, chain, Mem(head))
        with k.when("whole_units", length, "!=", _SPLIT) as otherwise:
            with k.repeat("units", length, work=len(places) * tile.nr * UNIT):
                engine.multiply(k, chain, unit, w, range(steps))
                for line in range(0, UNIT * tile.nr, _CACHE_LINE):
                    engine.prefetch(k, Mem(w, _PREFETCHED + line))
                next_unit()
            otherwise()
            engine.multiply(k, chain, unit, w, range(steps // 2))
            engine.close_chain(k, chain, places, args.ones)
            _store(k, engine, chain, places)
            k.advance(head, engine.head_size)
            engine.open_chain(k, chain, Mem(head))
            engine.multiply(k, chain, unit, w, range(steps // 2, steps))
            next_unit()
        engine.close_chain(k, chain, places, args.ones)
        k.advance(head, engine.head_size)
        k.assign(length, length_in_head)
        chains.leave_if(length, "==", 0)
        _store(k, engine, chain, places)
        chains.repeat()
    return chain

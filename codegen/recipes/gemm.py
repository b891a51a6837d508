"""GEMM and indirect GEMM: up to MR rows of the result, NR columns at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ..builder import Builder
from ..engines.mac import MacEngine, Sums, Tile
from ..ir import GENERAL, Mem, Part, Reg
from ..spec import Field, Struct, StructView
from .epilogue import Epilogue
from .parameters import ChannelsInLanes
from .tile_writer import TileWriter

GEMM_ARGS = Struct(
    "qk_gemm_args",
    "C = result(bias + A @ (W - zero point)), for m rows and n columns.",
    (
        Field("size_t", "m", "rows, from 1 to mr"),
        Field("size_t", "n", "columns, at least 1"),
        Field("size_t", "k", "bytes of A in one row and tap, at least kr"),
        Field("const uint8_t *", "a", "direct: the first row"),
        Field("size_t", "a_stride", "direct: bytes between rows"),
        Field("const uint8_t *const *", "rows", "indirect: [taps][mr] pointers, all readable"),
        Field("size_t", "taps", "indirect: at least 1"),
        Field("size_t", "a_offset", "indirect: added to every pointer"),
        Field("const int8_t *", "weights", "[n / nr][taps][k / kr][nr][kr], rounded up"),
        Field("const void *", "channels", "a channel block for every nr columns"),
        Field("const int32_t *", "row_sums", "[mr] sums of A; NULL if all zero points are 0"),
        Field("const int32_t *", "row_zero_points", "float results: [mr]"),
        Field("const float *", "row_scales", "float results: [mr]"),
        Field("const struct qk_output *", "output", "the clamp and the zero point"),
        Field("void *", "c", "the first row of the result"),
        Field("size_t", "c_stride", "bytes between its rows"),
        Field("size_t", "ahead", "some kernels prefetch from weights plus this; 0 will do"),
        Field("size_t", "ahead_step", "and move that on by this in each trip; 0 will do"),
    ),
    result=("c", "c_stride"),
)

# General registers that are needed beside the rows.
_OTHER_REGISTERS = 8  # args, w, columns_left, channels, c, table, taps_left and depth
_OTHERS_AT_AN_EDGE = 13

# It is called at the kernel's entry, and what it returns for each tile.
RowSource = Callable[[Builder, StructView, int], Callable[[], AbstractContextManager[list[Reg]]]]


def _general_registers(k: Builder) -> int:
    return len(k.isa.banks(k.features)[GENERAL].order)


def direct_rows(
    k: Builder, args: StructView, mr: int
) -> Callable[[], AbstractContextManager[list[Reg]]]:
    """Rows at a fixed stride. Those past the last one repeat it, so they need no code."""

    def clamped() -> list[Reg]:
        rows = [k.load("a0", args.a)]
        if mr > 1:
            stride, m = k.load("a_stride", args.a_stride), k.load("m", args.m)
            for i in range(1, mr):
                rows.append(k.compute(f"a{i}", rows[-1], "+", stride))
                k.assign_if(rows[i], rows[i - 1], m, "<=", i)
        return rows

    if mr + _OTHERS_AT_AN_EDGE > _general_registers(k):
        return lambda: nullcontext(clamped())
    rows = clamped()

    @contextmanager
    def rewinding() -> Iterator[list[Reg]]:
        yield rows
        depth = k.load("k", args.k)
        for row in rows:
            k.update(row, "-", depth)

    return rewinding


def indirect_rows(
    k: Builder, args: StructView, mr: int
) -> Callable[[], AbstractContextManager[list[Reg]]]:
    """Rows from a table of pointers, once for each tap of the filter."""

    @contextmanager
    def from_table() -> Iterator[list[Reg]]:
        table = k.load("table", args.rows)
        with _each_tap(k, args, table, mr):
            offset = k.load("a_offset", args.a_offset)
            rows = [k.load(f"a{i}", Mem(table, i * k.word)) for i in range(mr)]
            for row in rows:
                k.advance(row, offset)
            k.advance(table, mr * k.word)
            yield rows

    return from_table


@contextmanager
def _each_tap(k: Builder, args: StructView, table: Reg, mr: int) -> Iterator[None]:
    """Counts the taps in a register, unless the rows of a tall tile leave none."""
    if mr + _OTHER_REGISTERS <= _general_registers(k):
        with k.repeat("taps", k.load("taps_left", args.taps)):
            yield
        return
    size = k.compute("table_size", k.load("taps", args.taps), "*", mr * k.word)
    end = k.stack("table_end", k.word)
    k.store(end, k.compute("table_end", size, "+", table))
    with k.loop("taps") as taps:
        yield
        taps.repeat_if(table, "!=", end)


def gemm(
    k: Builder, mac: MacEngine, rows: RowSource, epilogue: Epilogue, tile: Tile, unroll: int
) -> None:
    """C = result(bias + A @ W). `rows` makes it direct or indirect."""
    args, vectors, stride = k.args(GEMM_ARGS), mac.vectors, mac.step * unroll
    w, columns_left = k.load("w", args.weights), k.load("columns_left", args.n)
    is_quantized = epilogue.result.is_quantized
    blocks = k.load("channels", args.channels) if is_quantized else k.general("no_channels")
    channels = epilogue.block(blocks, tile.nr)
    parameters = ChannelsInLanes(vectors, args, channels, held_output=None)
    c, element_size = k.load("c", args.c), epilogue.result.element_size
    mac.prepare(k)
    each_run = rows(k, args, tile.mr)
    prefetch = _prefetcher(k, mac, args, w, tile)

    with k.repeat("columns", columns_left, tile.nr):
        acc = mac.start(k, tile, channels)
        with each_run() as a:
            depth = k.load("depth", args.k)
            work = tile.mr * tile.nr * stride // mac.element
            with k.while_at_least("depth", depth, stride, work):
                mac.accumulate(k, acc, a, w, stride)
                prefetch()
            if stride > mac.element:
                tail = k.repeat("depth_tail", depth, mac.kr)
                with k.when("depth_tail", depth, "!=", 0), k.part(Part.EDGES), tail:
                    _step_back_to_fit(k, a, depth, mac.kr)
                    mac.accumulate(k, acc, a, w, mac.kr)

        with k.part(Part.EPILOGUE):
            sums = mac.finish(k, acc, tile, channels)
            if is_quantized:
                take_away_zero_points(k, sums, parameters)
            values = epilogue.apply(k, sums, parameters)
            TileWriter(k, vectors, args, c, columns_left, tile, element_size).store(values)
        k.advance(c, tile.nr * element_size)
        k.advance(channels.base, channels.size)


def _prefetcher(
    k: Builder, mac: MacEngine, args: StructView, w: Reg, tile: Tile
) -> Callable[[], None]:
    """Fetches the weights that come next, a little in each trip, while these are multiplied."""
    prefetch = mac.prefetcher(k)
    if not prefetch or not 1 < tile.mr < _general_registers(k) - _OTHER_REGISTERS:
        return lambda: None
    ahead = k.compute("ahead", w, "+", args.ahead)

    def fetch_some() -> None:
        prefetch(Mem(ahead))
        k.advance(ahead, args.ahead_step)

    return fetch_some


def take_away_zero_points(k: Builder, sums: Sums, parameters: ChannelsInLanes) -> None:
    with k.when("zero_points", parameters.args.row_sums, "!=", 0):
        k.comment("Take away each channel's weight zero point, times the sum of the row.")
        parameters.add_outer_product(k, sums, parameters.args.row_sums, "zero_point")


def _step_back_to_fit(k: Builder, a: list[Reg], depth: Reg, kr: int) -> None:
    """A short last step rereads earlier bytes, whose weights are zero: A is never over-read."""
    if kr > 1:
        with k.when("overlap", depth, "<", kr):
            k.update(depth, "-", kr)
            for row in a:
                k.advance(row, depth)

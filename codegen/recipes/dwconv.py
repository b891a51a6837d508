"""Depthwise convolution, on a strip of nr channels: stage a tile of the input, then filter it.

Staging widens and interleaves each code once, and turns padding, stride and dilation into a table
of offsets. The filter then has no edge to test for and nothing to shuffle.
"""

from __future__ import annotations

from ..builder import Builder
from ..engines.depthwise import WIDEST_STRIP, DepthwiseEngine, Step
from ..engines.mac import Sums
from ..engines.vector import copy_bytes
from ..ir import Mem, Reg
from ..spec import ChannelBlock, Field, Struct, StructView
from .epilogue import Epilogue
from .parameters import ChannelsInLanes, load_output

DWCONV_ARGS = Struct(
    "qk_dwconv_args",
    "y = requantize(bias + the sum of weights[i] * the cell at x + offsets[i]), for nr channels.",
    (
        Field("size_t", "rows", "of the result, at least 1"),
        Field("size_t", "columns", "at least 1; each lies one cell after the one before"),
        Field("size_t", "steps", "cells in one sum, at least 1; a fixed filter size ignores it"),
        Field("const size_t *", "offsets", "[steps] bytes; the first is 0"),
        Field("const uint8_t *", "x", "staged cells, aligned"),
        Field("size_t", "x_row", "bytes between the first cells of two rows"),
        Field("const void *", "weights", "[steps] cells, aligned"),
        Field("const void *", "channels", "one channel block"),
        Field("const struct qk_output *", "output", "a fixed filter size ignores `careful`"),
        Field("uint8_t *", "y", "the first pixel of the result"),
        Field("size_t", "y_pixel", "bytes between its pixels"),
        Field("size_t", "y_row", "and between its rows"),
    ),
)

STAGE_ARGS = Struct(
    "qk_dwconv_stage_args",
    "Makes lines of cells. A cell holds nr channels of one column, with kr rows side by side.",
    (
        Field("size_t", "lines", "at least 1"),
        Field("size_t", "columns", "at least 1"),
        Field("const uint8_t *const *", "rows", "NULL for padding; a line starts every min(kr, 2)"),
        Field("size_t", "x_offset", "added to every row"),
        Field("size_t", "x_pixel", "bytes between columns"),
        Field("uint8_t *", "cells", "the first line, aligned"),
        Field("size_t", "line_size", "bytes between lines"),
        Field("uint32_t", "flip", "0x80808080 to xor every code with that, else 0"),
        Field("uint8_t", "padding", "the zero point of x, repeated", WIDEST_STRIP),
    ),
)

GATHER_ARGS = Struct(
    "qk_dwconv_gather_args",
    "y[pixel][i] = x[pixel][sources[i]], for channels that do not lie as a whole strip.",
    (
        Field("size_t", "pixels", "at least 1"),
        Field("size_t", "channels", "at least 1"),
        Field("const uint8_t *", "sources", "[channels], or NULL for 0, 1, 2 and so on"),
        Field("const uint8_t *", "x", "the first pixel"),
        Field("size_t", "x_pixel", "bytes between pixels"),
        Field("uint8_t *", "y", "apart from x"),
        Field("size_t", "y_pixel", "bytes between pixels"),
    ),
)


def dwconv(k: Builder, engine: DepthwiseEngine, epilogue: Epilogue, size: int | None) -> None:
    """A filter of `size` x `size` is unrolled; None loops over the steps of any filter."""
    engine.prepare(k)
    args, vectors, strip = k.args(DWCONV_ARGS), engine.vectors, engine.strip
    channels = epilogue.block(k.load("channels", args.channels), strip)
    parameters = ChannelsInLanes(vectors, args, channels, load_output(k, args))
    first_x, first_y = k.load("first_x", args.x), k.load("first_y", args.y)

    with k.repeat("rows", k.load("rows_left", args.rows)):
        x, y, left = k.load("x", first_x), k.load("y", first_y), k.load("left", args.columns)
        for pixels in sorted({engine.mr, 2, 1}, reverse=True):
            outputs = pixels * strip if pixels == engine.mr else 0
            loop = k.while_at_least(f"by{pixels}", left, pixels, work=outputs * (size or 0) ** 2)
            with k.when("last", left, "!=", 0) if pixels == 1 else loop:
                if size:
                    sums = _unrolled_sums(k, engine, args, channels, x, pixels, size)
                else:
                    sums = _looped_sums(k, engine, args, channels, x, pixels, outputs * engine.kr)
                codes = epilogue.apply(k, sums, parameters, engine.restore_order)
                y_pixel = k.load("y_pixel", args.y_pixel) if pixels > 1 else 0
                for pixel in range(pixels):
                    vectors.store_span(k, Mem(y), codes, pixel * strip, strip)
                    k.advance(y, y_pixel)
                k.advance(x, pixels * engine.cell_size)
        k.advance(first_x, args.x_row)
        k.advance(first_y, args.y_row)


def _cells(k: Builder, x: Reg, offset: Mem) -> Reg:
    cells = k.load("cells", offset)
    k.advance(cells, x)
    return cells


def _unrolled_sums(
    k: Builder,
    engine: DepthwiseEngine,
    args: StructView,
    channels: ChannelBlock,
    x: Reg,
    pixels: int,
    size: int,
) -> Sums:
    w, offsets = k.load("w", args.weights), k.load("offsets", args.offsets)
    count, at_once = -(-size // engine.kr) * size, engine.steps_at_once

    def steps(first: int) -> list[Step]:
        return [
            Step(
                _cells(k, x, Mem(offsets, i * k.word)) if i else k.load("cells", x),
                Mem(w, i * engine.cell_size),
            )
            for i in range(first, min(first + at_once, count))
        ]

    sums = engine.start(k, channels, pixels, steps(0))
    for first in range(at_once, count, at_once):
        engine.accumulate(k, sums, steps(first))
    return sums


def _looped_sums(
    k: Builder,
    engine: DepthwiseEngine,
    args: StructView,
    channels: ChannelBlock,
    x: Reg,
    pixels: int,
    work: int,
) -> Sums:
    w, offsets = k.load("w", args.weights), k.load("offsets", args.offsets)
    sums = engine.start(k, channels, pixels, [Step(k.load("cells", x), Mem(w))])
    steps = k.compute("steps", k.load("steps", args.steps), "-", 1)
    with k.when("steps", steps, ">", 0), k.repeat("steps", steps, work=work):
        k.advance(w, engine.cell_size)
        k.advance(offsets, k.word)
        engine.accumulate(k, sums, [Step(_cells(k, x, Mem(offsets)), Mem(w))])
    return sums


def stage(k: Builder, engine: DepthwiseEngine) -> None:
    args = k.args(STAGE_ARGS)
    table, line = k.load("table", args.rows), k.load("line", args.cells)
    padding, zero = k.address("padding", args.padding), k.load("zero", 0)

    def stage_lines(flip: Reg | None) -> None:
        with k.repeat("lines", k.load("lines_left", args.lines)):
            rows = []
            for i in range(engine.kr):
                start, step = k.load("start", Mem(table, i * k.word)), k.load("step", args.x_pixel)
                row = k.compute(f"row{i}", start, "+", args.x_offset)
                k.assign_if(row, padding, start, "==", 0)
                k.assign_if(step, zero, start, "==", 0)
                rows.append((row, step))
            cells, left = k.load("cells", line), k.load("left", args.columns)
            for count in (4, 1):
                with k.while_at_least(f"by{count}", left, count):
                    for column in range(count):
                        codes = [engine.load_codes(k, row, step, flip) for row, step in rows]
                        engine.store_cell(k, Mem(cells, column * engine.cell_size), codes)
                    k.advance(cells, count * engine.cell_size)
            k.advance(table, min(engine.kr, 2) * k.word)
            k.advance(line, args.line_size)

    with k.when("flipping", args.flip, "!=", 0) as otherwise:
        stage_lines(engine.load_flip(k, args.flip))
        otherwise()
        stage_lines(None)


def gather(k: Builder) -> None:
    args = k.args(GATHER_ARGS)
    x, y = k.load("x", args.x), k.load("y", args.y)
    x_pixel, y_pixel = k.load("x_pixel", args.x_pixel), k.load("y_pixel", args.y_pixel)
    sources = k.load("sources", args.sources)

    with k.when("in_order", sources, "==", 0) as otherwise:
        with k.repeat("runs", k.load("pixels_left", args.pixels)):
            copy_bytes(k, k.load("to", y), k.load("from", x), k.load("size", args.channels))
            k.advance(x, x_pixel)
            k.advance(y, y_pixel)
        otherwise()
        with k.repeat("channels", k.load("channels_left", args.channels)):
            source, to = k.load("from", Mem(sources, size=1)), k.load("to", y)
            k.advance(source, x)
            with k.repeat("pixels", k.load("pixels_left", args.pixels)):
                k.store(Mem(to, size=1), k.load("code", Mem(source, size=1)))
                k.advance(source, x_pixel)
                k.advance(to, y_pixel)
            k.advance(sources, 1)
            k.advance(y, 1)

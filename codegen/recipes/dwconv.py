"""Depthwise convolution, on a strip of nr channels: stage a tile of the input, then filter it.

Staging widens and interleaves each code once, and turns padding, stride and dilation into a table
of offsets. The filter then has no edge to test for and nothing to shuffle.
"""

from __future__ import annotations

from ..builder import Builder
from ..engines.depthwise import WIDEST_STRIP, DepthwiseEngine, Step
from ..engines.mac import Sums
from ..engines.vector import copy_bytes
from ..ir import GENERAL, Mem, Part, Reg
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
    result=("y", "y_row", "y_pixel"),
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
    result=("y", "y_pixel"),
)

_BUSY_REGISTERS = 13  # general ones, in a filter that holds nothing


def dwconv(k: Builder, engine: DepthwiseEngine, epilogue: Epilogue, size: int | None) -> None:
    """A filter of `size` x `size` is unrolled; None loops over the steps of any filter."""
    k.never_rereads_stores()
    engine.prepare(k)
    args, vectors, strip = k.args(DWCONV_ARGS), engine.vectors, engine.strip
    channels = epilogue.block(k.load("channels", args.channels), strip)
    parameters = ChannelsInLanes(vectors, args, channels, load_output(k, args))
    # They wait on the stack, which leaves AArch32 the registers to load a step ahead.
    first_x, first_y = k.stack("first_x", k.word), k.stack("first_y", k.word)
    x, y = k.load("x", args.x), k.load("y", args.y)
    steps = _Steps(k, engine, args, channels, size)

    def filter_pixels(epilogue: Epilogue, pixels: int, work: int = 0, last: bool = False) -> None:
        sums = steps.sums(x, pixels, work)
        with k.part(Part.EPILOGUE):
            codes = epilogue.apply(k, sums, parameters, engine.restore_order)
            y_pixel = 0 if last else steps.scalar(args.y_pixel)
            for pixel in range(pixels):
                vectors.store_span(k, Mem(y), codes, pixel * strip, strip)
                k.advance(y, y_pixel)
        k.advance(x, 0 if last else pixels * engine.cell_size)

    mr = engine.mr
    with k.repeat("rows", k.load("rows_left", args.rows)):
        k.store(first_x, x)
        k.store(first_y, y)
        left = k.load("left", args.columns)
        for case in epilogue.each_case(k, parameters.output(k)) if size else [epilogue]:
            with k.while_at_least(f"by{mr}", left, mr, work=mr * strip * (size or 0) ** 2):
                filter_pixels(case, mr, work=mr * strip * engine.kr)
        for pixels in (pixels for pixels in (2, 1) if pixels < mr):
            pairs = k.while_at_least("by2", left, 2)
            with k.part(Part.EDGES), pairs if pixels == 2 else k.when("last", left, "!=", 0):
                filter_pixels(epilogue, pixels, last=pixels == 1)
        for pointer, first, stride in ((x, first_x, args.x_row), (y, first_y, args.y_row)):
            k.assign(pointer, first)
            k.advance(pointer, stride)


class _Steps:
    """A filter's steps. Their offsets stay in registers, if there is room."""

    def __init__(
        self,
        k: Builder,
        engine: DepthwiseEngine,
        args: StructView,
        channels: ChannelBlock,
        size: int | None,
    ) -> None:
        self._k, self._engine, self._args, self._channels = k, engine, args, channels
        self._count = -(-size // engine.kr) * size if size else None
        self._held: dict[Mem, Reg] = {}
        spare = len(k.isa.banks(k.features)[GENERAL].order) - _BUSY_REGISTERS
        if spare >= 3:
            self._hold(args.y_pixel, args.weights, args.offsets)
        if self._count and spare >= 3 + self._count:
            self._hold(*(self._offset(self._held[args.offsets], i) for i in range(1, self._count)))

    def _hold(self, *places: Mem) -> None:
        self._held |= {place: self._k.load(place.note, place) for place in places}

    def scalar(self, place: Mem) -> Reg:
        """It must not be written."""
        return self._held.get(place) or self._k.load(place.note, place)

    def _offset(self, offsets: Reg, index: int) -> Mem:
        return Mem(offsets, index * self._k.word, note="offset")

    def _weights(self, w: Reg, index: int) -> Mem:
        return Mem(w, index * self._engine.cell_size)

    def _cells(self, x: Reg, offset: Mem) -> Reg:
        if offset in self._held:
            return self._k.compute("cells", x, "+", self._held[offset])
        cells = self._k.load("cells", offset)
        self._k.advance(cells, x)
        return cells

    def sums(self, x: Reg, pixels: int, work: int) -> Sums:
        """`work` is that of one step, if a loop over them would be the hot one."""
        return (
            self._unrolled(x, pixels, self._count) if self._count else self._looped(x, pixels, work)
        )

    def _unrolled(self, x: Reg, pixels: int, count: int) -> Sums:
        k, engine, at_once = self._k, self._engine, self._engine.steps_at_once
        w, offsets = self.scalar(self._args.weights), self.scalar(self._args.offsets)

        def steps(first: int) -> list[Step]:
            return [
                Step(
                    self._cells(x, self._offset(offsets, i)) if i else k.load("cells", x),
                    self._weights(w, i),
                )
                for i in range(first, min(first + at_once, count))
            ]

        sums = engine.start(k, self._channels, pixels, steps(0))
        for first in range(at_once, count, at_once):
            engine.accumulate(k, sums, steps(first))
        return sums

    def _looped(self, x: Reg, pixels: int, work: int) -> Sums:
        k, engine, args = self._k, self._engine, self._args
        w, offsets = k.load("w", args.weights), k.load("offsets", args.offsets)
        sums = engine.start(k, self._channels, pixels, [Step(k.load("cells", x), Mem(w))])
        steps = k.compute("steps", k.load("steps", args.steps), "-", 1)
        with k.when("steps", steps, ">", 0), k.repeat("steps", steps, work=work):
            step = Step(self._cells(x, self._offset(offsets, 1)), self._weights(w, 1))
            engine.accumulate(k, sums, [step])
            k.advance(w, engine.cell_size)
            k.advance(offsets, k.word)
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

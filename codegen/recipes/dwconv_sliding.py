"""Depthwise 3x3 convolution straight from the input, for engines that multiply pairs of codes.

A window slides along three rows. Each column is loaded once, as two cells: `upper` pairs its first
two rows, and `lower` pairs its third row with that of the column before. The column then adds to
every window that it lies in, so only unfinished sums pass from one column to the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..builder import Builder
from ..engines.depthwise import WIDEST_STRIP, SlidingEngine
from ..ir import Mem, Reg
from ..spec import Field, Struct, StructView
from .epilogue import Epilogue
from .parameters import ChannelsInLanes, load_output

SLIDING_ARGS = Struct(
    "qk_dwconv_sliding_args",
    "A depthwise 3x3 convolution of nr channels, with at most one column of padding on each side.",
    (
        Field("size_t", "rows", "of the result, at least 1"),
        Field("size_t", "columns", "at least 1"),
        Field("const uint8_t *const *", "x", "[rows][3] pointers to the first middle column"),
        Field("ptrdiff_t", "x_offset", "added to each, it gives the column before that"),
        Field("size_t", "x_pixel", "bytes between columns"),
        Field("size_t", "pad_left", "nonzero if the first window's first column is padding"),
        Field("size_t", "pad_right", "likewise for the last window's last column"),
        Field("size_t", "is_signed", "nonzero for int8 codes, which are multiplied as they are"),
        Field("const void *", "weights", "cells: upper 0, 1, 2; lower (none, 0), (1, 2)"),
        Field("const void *", "channels", "one channel block"),
        Field("const struct qk_output *", "output", "it must not be `careful`"),
        Field("uint8_t *", "y", "the first pixel of the result"),
        Field("size_t", "y_pixel", "bytes between its pixels"),
        Field("size_t", "y_row", "and between its rows"),
        Field("uint8_t", "padding", "the zero point of x, repeated", WIDEST_STRIP),
    ),
    result=("y", "y_row", "y_pixel"),
)

_UPPER, _LOWER_FIRST, _LOWER_LAST = (0, 1, 2), 3, 4  # the cells of the weights


@dataclass
class _Window:
    """The sums that have had one column, and two, and the cells of the newest column."""

    k: Builder
    engine: SlidingEngine
    args: StructView
    epilogue: Epilogue
    parameters: ChannelsInLanes
    w: Reg
    is_signed: bool
    rows: list[Reg]
    at: Reg
    x_pixel: Reg

    def __post_init__(self) -> None:
        self._one, self._two = self._new_sums("one_column"), self._new_sums("two_columns")
        self._third_rows = [self.k.vector("third_row") for _ in range(2)]

    def _new_sums(self, name: str) -> list[Reg]:
        return [self.k.vector(name) for _ in range(self.engine.strip // self.engine.vectors.lanes)]

    def load(self, is_padding: Mem | None = None, first: bool = False, lower: bool = True) -> None:
        k, engine = self.k, self.engine
        self._third_rows.reverse()
        codes = [k.vector("first_row"), k.vector("second_row"), self._third_rows[1]]

        def widen(sources: list[Mem]) -> None:
            for words, source in zip(codes, sources, strict=True):
                engine.vectors.load_as_words(k, words, source, self.is_signed)

        inside = [Mem(row, index=self.at) for row in self.rows]
        if is_padding is None:
            widen(inside)
        else:
            with k.when("padding", is_padding, "!=", 0) as otherwise:
                widen([self.args.padding] * 3)
                otherwise()
                widen(inside)
        k.advance(self.at, self.x_pixel)
        self._upper = engine.make_cell(k, "upper", codes[0], codes[1])
        if lower:
            before = codes[2] if first else self._third_rows[0]
            self._lower = engine.make_cell(k, "lower", before, codes[2])

    def _add(self, sums: list[Reg], start: Sequence[Reg | Mem], cell: list[Reg], w: int) -> None:
        for i, (total, addend, codes) in enumerate(zip(sums, start, cell, strict=True)):
            weights = Mem(self.w, w * self.engine.cell_size + i * self.engine.vectors.width)
            self.engine.multiply_add(self.k, total, addend, codes, weights)

    def begin(self) -> None:
        lanes = range(0, self.engine.strip, self.engine.vectors.lanes)
        bias = [self.parameters.block.at("bias", n) for n in lanes]
        self._add(self._one, bias, self._upper, _UPPER[0])
        self._add(self._one, self._one, self._lower, _LOWER_FIRST)

    def go_on(self) -> None:
        self._add(self._two, self._one, self._upper, _UPPER[1])

    def finish(self) -> list[Reg]:
        """The scaled sums of the window that ends here."""
        sums = self._new_sums("sums")
        self._add(sums, self._two, self._upper, _UPPER[2])
        self._add(sums, sums, self._lower, _LOWER_LAST)
        for column, value in enumerate(sums):
            self.epilogue.scale(self.k, [[value]], replace(self.parameters, first_column=column))
        return sums


def _next_output(window: _Window, stride: int, later: int) -> list[Reg]:
    """`later` is how many outputs follow it in the row, or 2 for any more."""
    if stride == 2:
        window.load(lower=False)
        window.go_on()
    window.load(None if later else window.args.pad_right)
    sums = window.finish()
    if later and stride == 1:
        window.go_on()
    if later * stride > 1:  # a window starts at this column
        window.begin()
    return sums


def sliding(k: Builder, engine: SlidingEngine, epilogue: Epilogue, stride: int) -> None:
    engine.prepare(k)
    args, strip = k.args(SLIDING_ARGS), engine.strip
    channels = epilogue.block(k.load("channels", args.channels), strip)
    parameters = ChannelsInLanes(engine.vectors, args, channels, load_output(k, args))
    w, x_pixel = k.load("w", args.weights), k.load("x_pixel", args.x_pixel)
    table, first_y = k.load("table", args.x), k.load("first_y", args.y)
    y_pixel = k.load("y_pixel", args.y_pixel)
    parameters.hold(k, epilogue.rounding.held)

    def filter_row(epilogue: Epilogue, is_signed: bool) -> None:
        rows = [k.load(f"row{i}", Mem(table, i * k.word)) for i in range(3)]
        at, y = k.load("at", args.x_offset), k.load("y", first_y)
        window = _Window(k, engine, args, epilogue, parameters, w, is_signed, rows, at, x_pixel)

        def emit(count: int, last: bool) -> None:
            sums = [
                _next_output(window, stride, count - 1 - i if last else 2) for i in range(count)
            ]
            codes = epilogue.to_codes(k, sums, parameters, engine.restore_order)
            for pixel in range(count):
                engine.vectors.store_span(k, Mem(y), codes, pixel * strip, strip)
                if not last or pixel < count - 1:
                    k.advance(y, y_pixel)

        window.load(args.pad_left, first=True)
        window.begin()
        if stride == 1:
            window.load()
            window.go_on()
            window.begin()
        # Each trip loads an even number of columns, so `third_rows` end as they began.
        left = k.compute("left", k.load("columns", args.columns), "-", 1)
        with k.while_at_least("pairs", left, 2, work=2 * strip * 9):
            emit(2, last=False)
        with k.when("last_pair", left, "!=", 0) as otherwise:
            emit(2, last=True)
            otherwise()
            emit(1, last=True)

    with k.repeat("rows", k.load("rows_left", args.rows)):
        for case in epilogue.each_case(k, parameters.output(k)):
            with k.when("unsigned", args.is_signed, "==", 0) as otherwise:
                filter_row(case, False)
                otherwise()
                filter_row(case, True)
        k.advance(table, 3 * k.word)
        k.advance(first_y, args.y_row)

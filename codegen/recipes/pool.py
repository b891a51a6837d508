"""Pooling: a row of outputs whose windows have one shape. Channels lie along the vectors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

from ..builder import Builder
from ..engines.rounding import FloatRounding, Rounding
from ..engines.vector import LANE, Op, VectorEngine
from ..ir import Mem, Reg
from ..spec import Field, Struct, StructView
from .parameters import Uniform, load_output, scaling_field
from .runs import each_piece, largest_piece, last_offset

POOL_ARGS = Struct(
    "qk_pool_args",
    "y[pixel][channel] reduces a window of x. Windows are cut to the image, so hold no padding.",
    (
        Field("const uint8_t *", "x", "the first tap of the first window"),
        Field("uint8_t *", "y", "[pixels][channels]"),
        Field("size_t", "pixels", "at least 1"),
        Field("size_t", "channels", "at least 1"),
        Field("size_t", "rows", "of a window, at least 1"),
        Field("size_t", "columns", "of a window, at least 1; nr, unless that is 0"),
        Field("size_t", "pixel_step", "bytes from one window to the next"),
        Field("size_t", "row_step", "bytes from one row of a window to the next"),
        Field("size_t", "column_step", "bytes from one tap in a row to the next"),
        Field("uint32_t", "flip", "one byte, four times, that makes codes unsigned"),
        Field("uint32_t", "index", "indices: that of the first tap of the first window"),
        Field("uint32_t", "index_pixel_step", "indices: from one window to the next"),
        Field("uint32_t", "index_column_step", "indices: from one tap in a row to the next"),
        Field("uint32_t", "index_row_skip", "indices: from past the end of a row to the next"),
        Field("int64_t *", "indices", "indices: [pixels][channels]"),
        Field("const struct qk_output *", "output", "averages: the zero point"),
        Field("int32_t", "bias", "averages: the start of each sum"),
        Field("float", "multiplier", "averages: from the sum to steps of y"),
        scaling_field("scaling", "TFLite's averages, whose `bias` includes this one's"),
    ),
    result=("y",),
)

_TAPS_IN_16_BITS = 256
_ANY_SUMS = {"careful": True, "negatives": True}


class Reduction(ABC):
    """What becomes of a window, for `piece` channels at a time."""

    vectors_at_once = 1
    short_pieces: tuple[int, ...] = (LANE, 8, 1)

    def __init__(self, k: Builder, rounding: Rounding, args: StructView, piece: int) -> None:
        vectors = rounding.vectors
        self.k, self.rounding, self.vectors, self.args = k, rounding, vectors, args
        self.piece, self.size = piece, min(piece, vectors.width)
        self.offsets = range(0, piece, self.size)
        self.flip = self.vectors.splat(k, "flip", args.flip)

    def vectors_of(self, element: int) -> int:
        """How many vectors hold the piece once its bytes are widened to `element` bytes."""
        return -(-min(self.size, LANE) * element // LANE)

    def codes(self, tap: Reg) -> Iterator[Reg]:
        for offset in self.offsets:
            codes = self.vectors.load(self.k, "codes", Mem(tap, offset), self.size)
            self.vectors.xor(self.k, codes, self.flip)
            yield codes

    @abstractmethod
    def start(self) -> None: ...

    def add_row(self, tap: Reg, step: Reg, columns: int) -> None:
        k = self.k
        if not columns:
            self.add_taps(tap, step, k.load("columns_left", self.args.columns))
        for column in range(columns):
            k.advance(tap, step if column else 0)
            self.add(tap)

    def add_taps(self, tap: Reg, step: Reg, count: Reg) -> None:
        with self.k.repeat("columns", count):
            self.add(tap)
            self.k.advance(tap, step)

    @abstractmethod
    def add(self, tap: Reg) -> None: ...

    @abstractmethod
    def finish(self, offset: Reg) -> list[Reg]:
        """The codes of the piece that starts at channel `offset`."""

    def store(self, y: Reg, offset: Reg) -> None:
        results, at = self.finish(offset), self.k.compute("at", y, "+", offset)
        for place, codes in zip(self.offsets, results, strict=True):
            self.vectors.store(self.k, Mem(at, place), codes, size=self.size)

    def next_pixel(self) -> None:
        return


class Maximum(Reduction):
    vectors_at_once = 2

    def start(self) -> None:
        self.best = [self.vectors.zero(self.k, "best") for _ in self.offsets]

    def add(self, tap: Reg) -> None:
        for best, codes in zip(self.best, self.codes(tap), strict=True):
            self.vectors.update(self.k, Op.MAX_U8, best, codes)

    def finish(self, offset: Reg) -> list[Reg]:
        for best in self.best:
            self.vectors.xor(self.k, best, self.flip)
        return self.best


class MaximumAndIndex(Maximum):
    """Each channel's index follows the taps in a 32-bit lane, and moves only for a larger code."""

    vectors_at_once = 1

    def __init__(self, k: Builder, rounding: Rounding, args: StructView, piece: int) -> None:
        super().__init__(k, rounding, args, piece)
        self.indices = k.load("indices", args.indices)
        self.corner = self.vectors.splat(k, "corner", args.index)
        self.step = self.vectors.splat(k, "index_step", args.index_column_step)

    def start(self) -> None:
        super().start()
        k, copy = self.k, self.vectors.copy
        self.here = copy(k, "here", self.corner)
        self.winners = [copy(k, "winners", self.corner) for _ in range(self.vectors_of(4))]

    def add_row(self, tap: Reg, step: Reg, columns: int) -> None:
        super().add_row(tap, step, columns)
        self._move(self.here, self.args.index_row_skip)

    def add(self, tap: Reg) -> None:
        k, vectors = self.k, self.vectors
        (best,), (codes,) = self.best, self.codes(tap)
        masks = [vectors.at_least(k, best, codes)]
        vectors.update(k, Op.MAX_U8, best, codes)
        for element in (1, 2):
            masks = vectors.widen(k, masks, element, self.vectors_of(2 * element), is_mask=True)
        for winners, mask in zip(self.winners, masks, strict=True):
            vectors.replace_unless(k, winners, self.here, mask)
        vectors.add_ints(k, self.here, self.step)

    def finish(self, offset: Reg) -> list[Reg]:
        k = self.k
        at = k.compute("at", offset, "<<", 3)
        k.advance(at, self.indices)
        for i in range(self.vectors_of(8)):
            wide = self.vectors.widen_half(k, self.winners[i // 2], 4, i % 2 == 1, False)
            for lane in range(0, self.size, LANE):
                place = Mem(at, 8 * lane + LANE * i)
                self.vectors.store(k, place, wide, lane, min(LANE, 8 * self.size))
        return super().finish(offset)

    def next_pixel(self) -> None:
        k = self.k
        size = k.load("size", self.args.channels)
        k.update(size, "<<", 3)
        k.advance(self.indices, size)
        self._move(self.corner, self.args.index_pixel_step)

    def _move(self, index: Reg, amount: Mem) -> None:
        self.vectors.add_ints(self.k, index, self.vectors.splat(self.k, amount.note, amount))


class Average(Reduction):
    """Taps are summed in 16 bits for as long as that is safe, and those sums in 32."""

    def start(self) -> None:
        bias = self.args.bias
        self.sums = [self.vectors.splat(self.k, "sums", bias) for _ in range(self.vectors_of(4))]

    def add_taps(self, tap: Reg, step: Reg, count: Reg) -> None:
        k = self.k
        with k.repeat("stretches", count, _TAPS_IN_16_BITS):
            self.short = [self.vectors.zero(k, "short_sums") for _ in range(self.vectors_of(2))]
            stretch = k.load("stretch", _TAPS_IN_16_BITS)
            k.assign_if(stretch, count, count, "<", stretch)
            super().add_taps(tap, step, stretch)
            self.vectors.add_widened(k, self.sums, self.short, 2)

    def add(self, tap: Reg) -> None:
        self.vectors.add_widened(self.k, self.short, list(self.codes(tap)), 1)

    def finish(self, offset: Reg) -> list[Reg]:
        k, vectors = self.k, self.vectors
        multiplier = vectors.splat(k, "multiplier", self.args.multiplier)
        for value in self.sums:
            vectors.to_float(k, value)
            vectors.multiply_floats(k, value, multiplier)
        output = load_output(k, self.args)
        vectors.limit_for_rounding(k, self.sums, output)
        return vectors.floats_to_codes(k, self.sums, output)


class FixedPointAverage(Average):
    def finish(self, offset: Reg) -> list[Reg]:
        k, output = self.k, load_output(self.k, self.args)
        Uniform(k, self.rounding, self.args.scaling).scale(k, self.sums, output, add_bias=False)
        return self.rounding.to_codes(k, self.sums, output)


class Sum(Average):
    """For one pixel, whose channels fill whole vectors. y holds int32."""

    short_pieces = ()

    def store(self, y: Reg, offset: Reg) -> None:
        at = self.k.compute("at", offset, "<<", 2)
        self.k.advance(at, y)
        for i, sums in enumerate(self.sums):
            for lane in range(0, self.size, LANE):
                self.vectors.store(self.k, Mem(at, 4 * lane + LANE * i), sums, lane, LANE)


def round_sums(
    k: Builder,
    vectors: VectorEngine,
    reduction: type[Average] = Average,
    rounding: type[Rounding] = FloatRounding,
) -> None:
    """x holds an int32 for each of the channels, which fill whole vectors."""
    args, width = k.args(POOL_ARGS), vectors.width
    window = reduction(k, rounding(vectors, _ANY_SUMS), args, width)
    x, y = k.load("x", args.x), k.load("y", args.y)
    with k.repeat("vectors", k.load("left", args.channels), width):
        window.start()
        for i, sums in enumerate(window.sums):
            vectors.add_ints(k, sums, vectors.load(k, "given", Mem(x, i * width)))
        codes = window.finish(x)
        vectors.restore_order(k, codes)
        vectors.store(k, Mem(y), codes[0])
        k.advance(x, 4 * width)
        k.advance(y, width)


def pool(
    k: Builder,
    vectors: VectorEngine,
    reduction: type[Reduction],
    columns: int = 0,
    rounding: type[Rounding] = FloatRounding,
) -> None:
    """`columns` fixes the width of the window, so that its rows are unrolled."""
    args = k.args(POOL_ARGS)
    x, y, pixels_left = k.load("x", args.x), k.load("y", args.y), k.load("pixels_left", args.pixels)
    column_step = k.load("column_step", args.column_step)
    pieces = [reduction.vectors_at_once * vectors.width, vectors.width, *reduction.short_pieces]

    for piece in largest_piece(k, args.channels, pieces):
        window = reduction(k, rounding(vectors, _ANY_SUMS), args, piece)
        last = last_offset(k, args.channels, piece)
        with k.repeat("pixels", pixels_left):
            with each_piece(k, last, piece) as offset:
                window.start()
                row = k.compute("row", x, "+", offset)
                with k.repeat("rows", k.load("rows_left", args.rows)):
                    window.add_row(k.load("tap", row), column_step, columns)
                    k.advance(row, args.row_step)
                window.store(y, offset)
            window.next_pixel()
            k.advance(x, args.pixel_step)
            k.advance(y, args.channels)

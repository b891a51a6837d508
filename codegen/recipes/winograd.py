"""The input and output transforms of integer Winograd convolution, F(2x2, 3x3) and F(4x4, 3x3).

The filter transform, in the runtime, is scaled to whole numbers. So the output transform gives a
known multiple of each sum, modulo 2^32, and dividing that out is exact while the sum is small
enough, which the packer proves.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..builder import Builder
from ..engines.panel import GROUP
from ..engines.vector import Op, VectorEngine
from ..ir import Mem, Reg
from ..spec import Field, Struct
from .epilogue import Epilogue
from .parameters import ChannelsInLanes

IN_ARGS = Struct(
    "qk_winograd_in_args",
    "Transforms one tile of int8 codes to int16, as one row of a panel GEMM's stream.",
    (
        Field("const int8_t *", "x", "the tile's first pixel"),
        Field("size_t", "pixel_stride", "bytes"),
        Field("size_t", "row_stride", "bytes"),
        Field("size_t", "channels", "read nr at a time, so rounded up"),
        Field(
            "int16_t *", "stream", "[positions][2 * channels / nr][4 tiles][nr / 2], at this tile"
        ),
        Field("size_t", "position_stride", "bytes"),
        Field("void *", "scratch", "2 * nr bytes for each position"),
    ),
)
OUT_ARGS = Struct(
    "qk_winograd_out_args",
    "Transforms one tile's products, for nr channels, to results.",
    (
        Field("const int32_t *", "products", "[positions][nr]"),
        Field("size_t", "position_stride", "bytes"),
        Field("const void *", "channels", "one channel block"),
        Field("const struct qk_output *", "output", "the clamp and the zero point"),
        Field("void *", "c", "the tile's first pixel"),
        Field("size_t", "pixel_stride", "bytes"),
        Field("size_t", "row_stride", "bytes"),
        Field("void *", "scratch", "4 * nr bytes for each position"),
    ),
    result=("c", "row_stride", "pixel_stride"),
)


# By the size of an element.
_ADD = {2: Op.ADD_I16, 4: Op.ADD_I32}
_SUBTRACT = {2: Op.SUBTRACT_I16, 4: Op.SUBTRACT_I32}
_SHIFT_LEFT = {2: Op.SHIFT_LEFT_I16, 4: Op.SHIFT_LEFT_I32}


@dataclass(frozen=True)
class Term:
    """A vector of wrapping integers, with operators that emit their instruction."""

    k: Builder
    vectors: VectorEngine
    element: int  # bytes
    reg: Reg

    def _emit(self, ops: dict[int, Op], other: Reg | int) -> Term:
        result = self.k.vector("term")
        self.vectors.operate(self.k, ops[self.element], result, self.reg, other)
        return replace(self, reg=result)

    def __add__(self, other: Term) -> Term:
        return self._emit(_ADD, other.reg)

    def __sub__(self, other: Term) -> Term:
        return self._emit(_SUBTRACT, other.reg)

    def __lshift__(self, bits: int) -> Term:
        return self + self if bits == 1 else self._emit(_SHIFT_LEFT, bits)


@dataclass(frozen=True)
class Scheme:
    """In one dimension, output i comes out multiplied by `odd_factor << shifts[i]`."""

    transform_input: Callable[[Sequence[Term]], list[Term]]
    transform_output: Callable[[Sequence[Term]], list[Term]]
    odd_factor: int
    shifts: tuple[int, ...]

    @property
    def outputs(self) -> int:
        return len(self.shifts)

    @property
    def inputs(self) -> int:
        return self.outputs + 2


def _input2(d: Sequence[Term]) -> list[Term]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]


def _output2(m: Sequence[Term]) -> list[Term]:
    return [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]


def _input4(d: Sequence[Term]) -> list[Term]:
    even, odd = d[4] - d[2], (d[3] - d[1]) << 1
    first, last = ((d[0] - d[2]) << 2) + even, d[5] - d[3] - (odd << 1)
    even4, odd4 = d[4] - (d[2] << 2), d[3] - (d[1] << 2)
    return [first, even4 + odd4, even4 - odd4, even + odd, even - odd, last]


def _output4(m: Sequence[Term]) -> list[Term]:
    even1, odd1, even2, odd2 = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    first, last = m[0] + even2 + (even1 << 2), m[5] + odd1 + (odd2 << 1)
    return [first, (odd1 << 1) + odd2, even1 + even2, last]


# By the side of a tile of results.
SCHEMES = {2: Scheme(_input2, _output2, 1, (1, 1)), 4: Scheme(_input4, _output4, 3, (3, 2, 1, 1))}


def _walk(
    k: Builder, start: Reg, stride: Reg, count: int, visit: Callable[[Mem], Reg]
) -> list[Reg]:
    """Visits `count` places, a stride apart."""
    at, found = k.load("at", start), []
    for i in range(count):
        k.advance(at, stride if i else 0)
        found.append(visit(Mem(at)))
    return found


def transform_input(k: Builder, vectors: VectorEngine, scheme: Scheme) -> None:
    args, size, width = k.args(IN_ARGS), scheme.inputs, vectors.width
    x, stream = k.load("x", args.x), k.load("stream", args.stream)
    row_stride = k.load("row_stride", args.row_stride)
    position_stride = k.load("position_stride", args.position_stride)
    words = partial(Term, k, vectors, 2)

    def widen(source: Mem) -> Reg:
        codes = k.vector("codes")
        vectors.load_as_words(k, codes, source, is_signed=True)
        return codes

    with k.repeat("channels", k.load("channels_left", args.channels), width // 2):
        column, halfway = k.load("column", x), k.load("halfway", args.scratch)
        with k.repeat("columns", k.load("columns_left", size)):
            codes = [words(reg) for reg in _walk(k, column, row_stride, size, widen)]
            for i, term in enumerate(scheme.transform_input(codes)):
                vectors.store(k, Mem(halfway, i * size * width), term.reg)
            k.advance(column, args.pixel_stride)
            k.advance(halfway, width)

        position, halfway = k.load("position", stream), k.load("halfway", args.scratch)
        with k.repeat("rows", k.load("rows_left", size)):
            row = [vectors.load(k, "term", Mem(halfway, j * width)) for j in range(size)]
            for term in scheme.transform_input([words(reg) for reg in row]):
                for start in (0, width // 2):
                    vectors.store(k, Mem(position, GROUP * start), term.reg, start, width // 2)
                k.advance(position, position_stride)
            k.advance(halfway, size * width)
        k.advance(x, width // 2)
        k.advance(stream, GROUP * width)


def transform_output(k: Builder, vectors: VectorEngine, scheme: Scheme, epilogue: Epilogue) -> None:
    args, size, halves = k.args(OUT_ARGS), scheme.inputs, (0, vectors.width)
    line, ints = 2 * vectors.width, partial(Term, k, vectors, 4)
    column, halfway = k.load("column", args.products), k.load("halfway", args.scratch)
    position_stride = k.load("position_stride", args.position_stride)
    row_stride = k.compute("row_stride", position_stride, "*", size)
    with k.repeat("columns", k.load("columns_left", size)):
        for half in halves:
            start = k.compute("start", column, "+", half) if half else column
            products = _walk(k, start, row_stride, size, lambda at: vectors.load(k, "term", at))
            for i, term in enumerate(scheme.transform_output([ints(r) for r in products])):
                vectors.store(k, Mem(halfway, i * size * line + half), term.reg)
        k.advance(column, position_stride)
        k.advance(halfway, line)

    halfway, c = k.load("halfway", args.scratch), k.load("c", args.c)
    channels = epilogue.block(k.load("channels", args.channels), 2 * vectors.lanes)
    parameters = ChannelsInLanes(vectors, args, channels, held_output=None)
    if scheme.odd_factor > 1:
        inverse = vectors.constant(k, "inverse", pow(scheme.odd_factor**2, -1, 2**32))
    for i, row_shift in enumerate(scheme.shifts):
        k.comment(f"Row {i} of the tile.")
        sums: list[list[Reg]] = [[] for _ in scheme.shifts]
        for half in halves:
            places = [Mem(halfway, (i * size + j) * line + half) for j in range(size)]
            row = [ints(vectors.load(k, "term", place)) for place in places]
            for j, term in enumerate(scheme.transform_output(row)):
                if scheme.odd_factor > 1:
                    vectors.update(k, Op.MULTIPLY_I32, term.reg, inverse)
                vectors.update(k, Op.SHIFT_RIGHT_I32, term.reg, row_shift + scheme.shifts[j])
                parameters.add_bias(k, term.reg, half // vectors.width)
                sums[j].append(term.reg)
        values = epilogue.apply(k, sums, parameters)
        pixel, pixel_size = k.load("pixel", c), channels.nr * epilogue.result.element_size
        for j in range(scheme.outputs):
            k.advance(pixel, args.pixel_stride if j else 0)
            vectors.store_span(k, Mem(pixel), values, j * pixel_size, pixel_size)
        k.advance(c, args.row_stride if i + 1 < scheme.outputs else 0)

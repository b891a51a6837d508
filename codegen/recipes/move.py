"""Moving bytes without changing them: many short runs, and transposed blocks."""

from __future__ import annotations

from ..builder import Builder
from ..engines.vector import LANE, VectorEngine
from ..ir import Mem, Reg
from ..spec import Field, Struct
from .runs import each_piece, largest_piece, last_offset

COPY_ROWS_ARGS = Struct(
    "qk_copy_rows_args",
    "Copies rows of bytes from one stride to another.",
    (
        Field("const uint8_t *", "x", "the first row"),
        Field("uint8_t *", "y", "where it goes, apart from x"),
        Field("size_t", "rows", "at least 1"),
        Field("size_t", "size", "bytes in a row, at least 1"),
        Field("ptrdiff_t", "x_stride", "bytes between rows; may be 0 or negative"),
        Field("ptrdiff_t", "y_stride", "the same, for y"),
    ),
    result=("y", "y_stride"),
)

TRANSPOSE_ARGS = Struct(
    "qk_transpose_args",
    "Transposes blocks of mr rows and nr columns of bytes. The rows of y are written in order.",
    (
        Field("const uint8_t *", "x", "the first block"),
        Field("uint8_t *", "y", "where it goes, apart from x"),
        Field("size_t", "blocks", "at least 1"),
        Field("size_t", "x_step", "bytes from one block to the next"),
        Field("size_t", "y_step", "the same, for y"),
        Field("size_t", "y_stride", "bytes between the rows of y, each written mr bytes long"),
        Field("size_t", "columns", "how many of the nr that are read become rows, at least 1"),
        Field("size_t", "row_offsets", "where each row of a block starts", LANE),
    ),
    result=("y", "y_stride"),
)

TRANSPOSE_WORDS_ARGS = Struct(
    "qk_transpose_words_args",
    "y[column][row] = x[row][column], for elements of four bytes.",
    (
        Field("const uint8_t *", "x", "the first row"),
        Field("uint8_t *", "y", "apart from x"),
        Field("size_t", "rows", "of x: a positive multiple of mr"),
        Field("size_t", "columns", "a positive multiple of nr"),
        Field("ptrdiff_t", "x_stride", "bytes between rows"),
        Field("size_t", "y_stride", "the same, for y"),
    ),
    result=("y", "y_stride"),
)
WORD = 4


def copy_rows(k: Builder, vectors: VectorEngine) -> None:
    args = k.args(COPY_ROWS_ARGS)
    x, y, rows_left = k.load("x", args.x), k.load("y", args.y), k.load("rows_left", args.rows)
    x_stride, y_stride = k.load("x_stride", args.x_stride), k.load("y_stride", args.y_stride)

    def move(offset: Reg | None, piece: int) -> None:
        source, destination = Mem(x, index=offset), Mem(y, index=offset)
        if piece <= k.word:
            k.store(destination.sized(piece), k.load("bytes", source.sized(piece)))
        else:
            vectors.store(k, destination, vectors.load(k, "bytes", source, piece), size=piece)

    for piece in largest_piece(k, args.size, [vectors.width, LANE, 8, 4, 2, 1]):
        last = last_offset(k, args.size, piece) if piece > 1 else None
        with k.repeat("rows", rows_left):
            if last and piece == vectors.width:
                with each_piece(k, last, piece) as offset:
                    move(offset, piece)
            else:  # two pieces cover the row, and overlap
                for start in dict.fromkeys((None, last)):
                    move(start, piece)
            k.advance(x, x_stride)
            k.advance(y, y_stride)


def _columns(
    k: Builder, vectors: VectorEngine, groups: list[list[Reg]], element: int
) -> list[tuple[Reg, int]]:
    """Each column's vector, and where in that it starts.

    A group holds some neighbouring rows, column by column, in elements of that size.
    """
    while element < LANE:
        groups = [
            [
                mixed
                for even, odd in zip(upper, lower, strict=True)
                for mixed in vectors.interleave(k, even, odd, element)
            ]
            for upper, lower in zip(groups[::2], groups[1::2], strict=True)
        ]
        element *= 2
    return [(value, lane) for lane in range(0, vectors.width, LANE) for value in groups[0]]


def transpose(k: Builder, vectors: VectorEngine) -> None:
    """Four rounds of interleaving, each with elements of twice the size."""
    args = k.args(TRANSPOSE_ARGS)
    x, y = k.load("x", args.x), k.load("y", args.y)
    y_stride, columns = k.load("y_stride", args.y_stride), k.load("columns", args.columns)

    def row(i: int) -> Mem:
        return Mem(x, index=k.load("row_offset", (args.row_offsets + i * k.word).sized(k.word)))

    with k.repeat("blocks", k.load("blocks_left", args.blocks)):
        groups = [[vectors.load_interleaved(k, row(i), row(i + 1))] for i in range(0, LANE, 2)]
        results = _columns(k, vectors, groups, 2)
        at, stored = k.load("at", y), k.label("stored")
        for column, (value, lane) in enumerate(results):
            if column:
                k.isa.branch(k, columns, "==", column, stored)
                k.advance(at, y_stride)
            vectors.store(k, Mem(at), value, lane, LANE)
        k.place(stored)
        k.advance(x, args.x_step)
        k.advance(y, args.y_step)


def transpose_words(k: Builder, vectors: VectorEngine) -> None:
    args, height = k.args(TRANSPOSE_WORDS_ARGS), LANE // WORD
    x, y = k.load("x", args.x), k.load("y", args.y)
    x_stride, y_stride = k.load("x_stride", args.x_stride), k.load("y_stride", args.y_stride)
    with k.repeat("rows", k.load("rows_left", args.rows), height):
        rows, at = [], k.load("at", y)
        for i in range(height):
            rows.append(k.load(f"row{i}", x))
            k.advance(x, x_stride)
        with k.repeat("columns", k.load("columns_left", args.columns), vectors.lanes):
            groups = [[vectors.load(k, "words", Mem(row))] for row in rows]
            for value, lane in _columns(k, vectors, groups, WORD):
                vectors.store(k, Mem(at), value, lane, LANE)
                k.advance(at, y_stride)
            for row in rows:
                k.advance(row, vectors.width)
        k.advance(y, LANE)

"""Rearranging many short rows of bytes, all in the same way."""

from __future__ import annotations

from ..builder import Builder
from ..engines.lookup import Shuffle
from ..engines.vector import LANE, Op, VectorEngine
from ..ir import Mem
from ..spec import Field, Struct

PATTERN_ARGS = Struct(
    "qk_pattern_args",
    "Each pass goes down the rows, and shuffles kr bytes of a row of x into kr of a row of y.",
    (
        Field("const uint8_t *", "x", "the first row"),
        Field("uint8_t *", "y", "where it goes, apart from x"),
        Field("size_t", "rows", "at least 1"),
        Field("ptrdiff_t", "x_stride", "bytes between rows; may be negative"),
        Field("size_t", "y_stride", "the same, for y"),
        Field("size_t", "passes", "at least 1"),
        Field("const ptrdiff_t *", "places", "[passes][3]: in x, in y, and whether it merges"),
        Field(
            "const uint8_t *",
            "choices",
            "[passes][2][kr]: each is below kr, or 255 for none; then the bytes where none is "
            "chosen, or for a merge a mask of those that y keeps",
        ),
    ),
    result=("y", "y_stride"),
)


def pattern(k: Builder, vectors: VectorEngine, step: Shuffle) -> None:
    args = k.args(PATTERN_ARGS)
    places, choices = k.load("places", args.places), k.load("choices", args.choices)
    x_stride, y_stride = k.load("x_stride", args.x_stride), k.load("y_stride", args.y_stride)
    x_place, y_place, merging = (Mem(places, i * k.word, size=k.word) for i in range(3))

    def go_down(merges: bool) -> None:
        x, y = k.load("x", x_place), k.load("y", y_place)
        k.advance(x, args.x)
        k.advance(y, args.y)
        chosen, rest = (vectors.load(k, "choices", Mem(choices, at), LANE) for at in (0, LANE))
        with k.repeat("rows", k.load("rows_left", args.rows)):
            result, others = vectors.copy(k, "result", chosen), rest
            step(k, result, vectors.load(k, "source", Mem(x), LANE))
            if merges:
                others = vectors.load(k, "kept", Mem(y), LANE)
                vectors.update(k, Op.AND, others, rest)
            vectors.update(k, Op.OR, result, others)
            vectors.store(k, Mem(y), result, size=LANE)
            k.advance(x, x_stride)
            k.advance(y, y_stride)

    with k.repeat("passes", k.load("passes_left", args.passes)):
        with k.when("merge", merging, "!=", 0) as otherwise:
            go_down(merges=True)
            otherwise()
            go_down(merges=False)
        k.advance(places, 3 * k.word)
        k.advance(choices, 2 * LANE)

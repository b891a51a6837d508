"""Softmax and layer normalization, along rows of floats.

A row is a whole number of blocks. Each place in a block has its own partial sum, so the order of a
row's sum does not depend on how wide a vector is:

    row            | x0  x1 ... x15 | x16 x17 ... x31 | ...
    partial sums   | x0 + x16 + ...,  x1 + x17 + ...,  ...       which `Floats.folded` adds up
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..builder import Builder
from ..engines.floats import FLOAT, FloatEngine
from ..engines.vector import Op
from ..ir import Mem, Reg
from ..spec import Field, Struct, StructView
from .formulas import NAN, POWERS, TOGETHER, Floats

BLOCK = 16


def _row_args(name: str, doc: str, *fields: Field) -> Struct:
    head = (
        Field("size_t", "rows", "at least 1"),
        Field("size_t", "size", "floats in a row: a positive multiple of kr"),
        Field("float *", "y", "[rows][size], apart from the inputs"),
        Field("const float *", "x", "[rows][size]"),
    )
    return Struct(name, doc, (*head, *fields, NAN, Field("float", "one", "1")), result=("y",))


SOFTMAX_ARGS = _row_args(
    "qk_softmax_floats_args",
    "y = softmax(x * scale + bias), along each row.",
    Field("const float *", "bias", "[size] for the first row; -infinity where a row is padded"),
    Field("ptrdiff_t", "bias_stride", "bytes between its rows; may be 0"),
    Field("float", "scale", "see above"),
    Field("float", "log2_e", "turns powers of e into powers of 2"),
    Field("float", "lowest", "-127, whose power is 0"),
    Field("float", "no_score", "-infinity"),
    *POWERS,
)
LAYER_NORM_ARGS = _row_args(
    "qk_layer_norm_args",
    "y = (x - mean) * (1 / sqrt(variance + epsilon)) * gain + offset, along each row.",
    Field("const float *", "gain", "[size]"),
    Field("const float *", "offset", "[size]"),
    Field("float", "count", "how many of a row's floats are not padding. Those that are, are 0"),
    Field("float", "epsilon", "see above"),
    Field("uint32_t", "keep", "for the last block: all ones, or 0 for padding", BLOCK),
)

# Takes how many floats to work on, and where they lie in each array.
_Body = Callable[..., None]


def _along(k: Builder, name: str, size: Reg, step: int, body: _Body, *rows: Reg) -> list[Mem]:
    """`step` floats at a time, and then blocks. It uses up `size`, and returns where it ended."""
    pointers = [k.load(f"{name}_at", row) for row in rows]
    for count in dict.fromkeys((max(step, BLOCK), BLOCK)):
        with k.while_at_least(name, size, count):
            for first in range(0, count, step):
                body(min(step, count), first, *(Mem(p, FLOAT * first) for p in pointers))
            for pointer in pointers:
                k.advance(pointer, FLOAT * count)
    return [Mem(pointer) for pointer in pointers]


@contextmanager
def _each_row(k: Builder, args: StructView) -> Iterator[tuple[Reg, Reg]]:
    x, y = k.load("x", args.x), k.load("y", args.y)
    with k.repeat("rows", k.load("rows_left", args.rows)):
        yield x, y
        row_bytes = k.compute("row_bytes", k.load("size", args.size), "<<", 2)
        k.advance(x, row_bytes)
        k.advance(y, row_bytes)


def softmax(k: Builder, engine: FloatEngine) -> None:
    args, floats, lanes = k.args(SOFTMAX_ARGS), Floats(k, engine), engine.vectors.lanes
    is_crowded = BLOCK // lanes == TOGETHER and not engine.has_spare_registers
    step, biases = lanes * TOGETHER // (2 if is_crowded else 1), k.load("bias", args.bias)

    def scores(count: int, x: Mem, bias: Mem) -> Floats:
        return floats.load("x", x, count) * args.scale + floats.load("bias", bias, count)

    with _each_row(k, args) as (x, y):
        k.comment("The highest score. It may miss a NaN, which spoils the sum in any case.")
        tops = floats.of([floats.splat(args.no_score).vectors[0] for _ in range(step // lanes)])

        def raise_tops(count: int, first: int, x: Mem, bias: Mem) -> None:
            tops.take_in(Op.MAX_F32, scores(count, x, bias))

        _along(k, "top", k.load("left", args.size), step, raise_tops, x, biases)
        top, sums = tops.folded(Op.MAX_F32), floats.zeros("sum", BLOCK // lanes)

        def add_powers(count: int, first: int, x: Mem, bias: Mem, y: Mem) -> None:
            exponents = ((scores(count, x, bias) - top) * args.log2_e).at_least(args.lowest)
            powers = exponents.power_of_two(args)
            powers.store(y)
            sums.take_in(Op.ADD_F32, powers, first // lanes)

        _along(k, "powers", k.load("left", args.size), step, add_powers, x, biases, y)
        factor, nan = args.one / sums.folded(Op.ADD_F32), floats.splat(args.nan)

        def share_out(count: int, first: int, y: Mem) -> None:
            (floats.load("power", y, count) * factor).settled(nan).store(y)

        _along(k, "shares", k.load("left", args.size), BLOCK, share_out, y)
        k.advance(biases, args.bias_stride)


def layer_norm(k: Builder, engine: FloatEngine) -> None:
    args, floats = k.args(LAYER_NORM_ARGS), Floats(k, engine)
    vectors = BLOCK // engine.vectors.lanes
    with _each_row(k, args) as (x, y):
        sums = floats.zeros("sum", vectors)

        def add_up(count: int, first: int, x: Mem) -> None:
            sums.take_in(Op.ADD_F32, floats.load("x", x, count))

        _along(k, "sum", k.load("left", args.size), BLOCK, add_up, x)
        mean, squares = sums.folded(Op.ADD_F32) / args.count, floats.zeros("squares", vectors)

        def add_squares(count: int, first: int, x: Mem, keep: Mem | None = None) -> None:
            distance = floats.load("x", x, count) - mean
            if keep:
                distance &= floats.load("keep", keep, count)
            squares.take_in(Op.ADD_F32, distance * distance)

        left = k.compute("left", k.load("size", args.size), "-", BLOCK)
        [last] = _along(k, "squares", left, BLOCK, add_squares, x)
        add_squares(BLOCK, 0, last, args.keep)
        variance = squares.folded(Op.ADD_F32) / args.count
        factor, nan = args.one / (variance + args.epsilon).root(), floats.splat(args.nan)

        def normalize(count: int, first: int, x: Mem, gain: Mem, offset: Mem, y: Mem) -> None:
            scaled = (floats.load("x", x, count) - mean) * factor * floats.load("gain", gain, count)
            (scaled + floats.load("offset", offset, count)).settled(nan).store(y)

        gain, offset = k.load("gain", args.gain), k.load("offset", args.offset)
        _along(k, "results", k.load("left", args.size), BLOCK, normalize, x, gain, offset, y)

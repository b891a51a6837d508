"""Products in which each code is used only once or twice, so that packing would not pay."""

from __future__ import annotations

from ..builder import Builder
from ..engines.products import ProductEngine
from ..engines.vector import Op
from ..ir import Mem, Reg
from ..spec import WIDEST_VECTOR, Field, Struct

DOT_LINES_ARGS = Struct(
    "qk_dot_lines_args",
    "sums[i] = the dot product of line i of a and of b, less their zero points. A vector is kr "
    "bytes.",
    (
        Field("const uint8_t *", "a", "the first line"),
        Field("const uint8_t *", "b", "likewise"),
        Field("int32_t *", "sums", "[lines]"),
        Field("size_t", "lines", "at least 1"),
        Field("ptrdiff_t", "a_step", "bytes between lines"),
        Field("ptrdiff_t", "b_step", "likewise"),
        Field("size_t", "last", "where a line's last vector starts"),
        Field("uint32_t", "a_flip", "one byte, four times, that makes codes unsigned"),
        Field("uint32_t", "b_flip", "likewise"),
        Field("uint32_t", "a_zero_point", "as an unsigned code, four times"),
        Field("uint32_t", "b_zero_point", "likewise"),
        Field("uint8_t", "mask", "0xFF for the bytes of the last vector that count", WIDEST_VECTOR),
    ),
)
WEIGH_LINES_ARGS = Struct(
    "qk_weigh_lines_args",
    "Adds each line of unsigned codes, times its weight, to the sums.",
    (
        Field("const uint8_t *", "x", "the first line"),
        Field("const int32_t *", "weights", "[lines], from -255 to 255"),
        Field("int32_t *", "sums", "[size]"),
        Field("size_t", "lines", "at least 1"),
        Field("size_t", "size", "codes in a line: a multiple of kr, and not 0"),
        Field("ptrdiff_t", "step", "bytes between lines"),
        Field("uint32_t", "flip", "0x80 for int8, else 0"),
    ),
)


def dot_lines(k: Builder, products: ProductEngine) -> None:
    args, vectors = k.args(DOT_LINES_ARGS), products.vectors
    width, spare = vectors.width, k.stack("lanes", vectors.width)
    flips = [vectors.splat(k, "flip", field) for field in (args.a_flip, args.b_flip)]
    points = [vectors.splat(k, "zero_point", f) for f in (args.a_zero_point, args.b_zero_point)]
    wide_points = [vectors.widen_half(k, point, 1, False, False) for point in points]
    mask = vectors.load(k, "mask", args.mask)
    a, b, sums, last = (k.load(f.note, f) for f in (args.a, args.b, args.sums, args.last))

    def add_vector(total: Reg, offset: Reg, is_last: bool) -> None:
        sides = [vectors.load(k, "codes", Mem(line, index=offset)) for line in (a, b)]
        for codes, flip in zip(sides, flips, strict=True):
            vectors.xor(k, codes, flip)
        if is_last:
            vectors.replace_unless(k, sides[0], points[0], mask)
        for upper in False, True:
            words = [vectors.widen_half(k, codes, 1, upper, False) for codes in sides]
            for value, point in zip(words, wide_points, strict=True):
                vectors.update(k, Op.SUBTRACT_I16, value, point)
            products.add_products(k, total, *words)

    with k.repeat("lines", k.load("lines_left", args.lines)):
        total, offset = vectors.zero(k, "total"), k.load("offset", 0)
        with k.when("longer", last, "!=", 0), k.loop("vectors") as loop:
            add_vector(total, offset, is_last=False)
            k.advance(offset, width)
            loop.repeat_if(offset, "<", last)
        add_vector(total, last, is_last=True)
        vectors.store(k, spare, total)
        result = k.load("sum", spare.sized(4))
        for at in range(4, width, 4):
            k.update(result, "+", k.load("lane", (spare + at).sized(4)))
        k.store(Mem(sums, size=4), result)
        k.advance(sums, 4)
        k.advance(a, args.a_step)
        k.advance(b, args.b_step)


def weigh_lines(k: Builder, products: ProductEngine) -> None:
    args, vectors = k.args(WEIGH_LINES_ARGS), products.vectors
    width, flip = vectors.width, vectors.splat(k, "flip", args.flip)
    x, sums, step = (k.load(field.note, field) for field in (args.x, args.sums, args.step))
    with k.repeat("vectors", k.load("left", args.size), width):
        totals = [vectors.load(k, "total", Mem(sums, i * width)) for i in range(4)]
        line, weights = k.load("line", x), k.load("weights", args.weights)
        with k.repeat("lines", k.load("lines_left", args.lines)):
            weight = vectors.splat(k, "weight", Mem(weights))
            for total, codes in zip(totals, vectors.load_as_ints(k, Mem(line)), strict=True):
                vectors.xor(k, codes, flip)
                products.multiply_small(k, codes, weight)
                vectors.add_ints(k, total, codes)
            k.advance(line, step)
            k.advance(weights, 4)
        vectors.store_span(k, Mem(sums), totals, 0, 4 * width)
        k.advance(sums, 4 * width)
        k.advance(x, width)

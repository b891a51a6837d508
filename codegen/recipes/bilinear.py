"""Bilinear resizing, on flat lines for which the left and right neighbours have been picked.

A line of the input is blended across once, and serves all the lines of the output beside it.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from ..builder import Builder
from ..engines.products import ProductEngine
from ..engines.vector import Op, VectorEngine, pairs
from ..ir import Mem, Reg
from ..spec import Field, Struct, StructView
from .runs import write_blocks

_FLOAT_HALF = 0x3F000000
_SIZE = Field("size_t", "size", "elements, at least 1; arrays that are read go on to a whole kr")
_SIGNED = Field("size_t", "is_signed", "nonzero for int8")

ACROSS_ARGS = Struct(
    "qk_blend_across_args",
    "y = left * its weight + right * its weight. The two weights add up to at most 64.",
    (
        _SIZE,
        Field("int16_t *", "y", "whole blocks, in the order that the target's blend_down reads"),
        Field("const uint8_t *", "left", "[size]"),
        Field("const uint8_t *", "right", "[size]"),
        Field("const uint8_t *", "weights", "[size][2]: of left, and of right"),
        _SIGNED,
    ),
)
_CODES = Field("uint8_t *", "y", "[size]")
_WEIGHTED = "an int16 for each line, twice"
DOWN_ARGS = Struct(
    "qk_blend_down_args",
    "y = the weighted sum of two lines, which fits 16 bits, / 2^8, rounded half away from zero.",
    (
        _SIZE,
        _CODES,
        Field("const int16_t *", "lines", "from blend_across, and aligned", 2),
        _SIGNED,
        Field("uint32_t", "weights", _WEIGHTED, 2),
    ),
    result=("y",),
)
DOWN_WIDE_ARGS = Struct(
    "qk_blend_down_wide_args",
    "y = the weighted sum of four lines / 2^20, rounded half away from zero.",
    (
        _SIZE,
        _CODES,
        Field("const int16_t *", "lines", "from blend_across, and aligned", 4),
        _SIGNED,
        Field("uint32_t", "weights", _WEIGHTED, 4),
    ),
    result=("y",),
)
FLOATS_ARGS = Struct(
    "qk_blend_floats_args",
    "y = the sum, in order, of each line * its row's weight * its side's weight, + 0.5, cut off.",
    (
        _SIZE,
        _CODES,
        Field(
            "const float *", "lines", "aligned: upper and lower on the left, then on the right", 4
        ),
        Field("const float *", "side_weights", "[size] for the left, and for the right", 2),
        Field("float", "row_weights", "of the upper lines, and of the lower", 2),
    ),
    result=("y",),
)


def _each_sign(k: Builder, args: StructView) -> Iterator[bool]:
    """The caller writes a loop for int8 and one for uint8, which saves flipping every code."""
    with k.when("signed", args.is_signed, "!=", 0) as otherwise:
        yield True
        otherwise()
        yield False


def _pointers(k: Builder, array: Mem, count: int) -> list[Reg]:
    return [k.load(array.note, (array + i * k.word).sized(k.word)) for i in range(count)]


def _splats(k: Builder, vectors: VectorEngine, array: Mem, count: int) -> list[Reg]:
    return [vectors.splat(k, array.note, array + 4 * i) for i in range(count)]


def across(k: Builder, products: ProductEngine) -> None:
    args, vectors = k.args(ACROSS_ARGS), products.vectors
    y, left, right, weights, rest = (
        k.load(field.note, field)
        for field in (args.y, args.left, args.right, args.weights, args.size)
    )
    for is_signed in _each_sign(k, args):
        with k.repeat("blocks", rest, vectors.width):
            sums = products.weigh_bytes(k, left, right, weights, is_signed)
            vectors.store_span(k, Mem(y), sums, 0, 2 * vectors.width)
            k.advance(y, 2 * vectors.width)


def down(k: Builder, products: ProductEngine, wide: bool) -> None:
    args, vectors = k.args(DOWN_WIDE_ARGS if wide else DOWN_ARGS), products.vectors
    lines = _pointers(k, args.lines, 4 if wide else 2)
    weights = _splats(k, vectors, args.weights, len(lines))
    weigh = (products.widening_weigher if wide else products.weigher)(k, weights)
    to_codes = products.shift_narrower(k, 20 - 16 if wide else 8)

    def blend(is_signed: bool) -> Reg:
        sums = weigh(lines)
        for total in sums if is_signed else ():
            products.lower_negatives(k, total, 4 if wide else 2)
        if wide:
            sums = [products.upper_halves(k, *pair) for pair in pairs(sums)]
        return to_codes(*sums)

    for is_signed in _each_sign(k, args):
        write_blocks(k, vectors, args, vectors.width, partial(blend, is_signed))


def floats(k: Builder, vectors: VectorEngine) -> None:
    """No multiply is fused with an add, and none gives a denormal, which ARMv7 would flush."""
    args = k.args(FLOATS_ARGS)
    lines, sides = _pointers(k, args.lines, 4), _pointers(k, args.side_weights, 2)
    rows, half = _splats(k, vectors, args.row_weights, 2), vectors.constant(k, "half", _FLOAT_HALF)

    def blend() -> Reg:
        sums = [k.vector("sum") for _ in range(4)]
        for number, line in enumerate(lines):
            terms = [k.vector("term") for _ in sums] if number else sums
            offsets = range(0, 4 * vectors.width, vectors.width)
            for term, at in zip(terms, offsets, strict=True):
                source = Mem(line, at, aligned=True)
                vectors.operate(k, Op.MULTIPLY_F32, term, rows[number % 2], source)
            if number % 2 == 0:
                weights = [
                    vectors.operand(k, Mem(sides[number // 2], at, note="side")) for at in offsets
                ]
            for term, weight in zip(terms, weights, strict=True):
                vectors.update(k, Op.MULTIPLY_F32, term, weight)
            for total, term in zip(sums, terms, strict=True) if number else ():
                vectors.update(k, Op.ADD_F32, total, term)
        for pointer in *lines, *sides:
            k.advance(pointer, 4 * vectors.width)
        for total in sums:
            vectors.update(k, Op.ADD_F32, total, half)
            vectors.operate(k, Op.TRUNCATE_F32, total, total)
        codes = vectors.narrow_to_bytes(k, sums)
        vectors.restore_order(k, [codes])
        return codes

    write_blocks(k, vectors, args, vectors.width, blend)

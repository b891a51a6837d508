"""Adding, subtracting and multiplying codes, with TFLite's rounding.

TFLite brings both addends to a common scale, with 19 more bits than the coarser one has. For that
one it is an exact shift, so only the finer one and the sum are scaled.
"""

from __future__ import annotations

from ..builder import Builder
from ..engines.binary import BinaryEngine
from ..engines.rounding import Rounding
from ..engines.vector import Op, VectorEngine
from ..ir import Mem, Reg
from ..spec import Field, StructView
from .binary import OPERANDS, ZERO_POINTS
from .elementwise import BOUNDS, FLIP, each_block, each_block_from, map_args
from .parameters import Uniform, scaling_field

_EXTRA_BITS = 19
_RESULT = (
    FLIP,
    *BOUNDS,
    Field("int16_t", "zero_point", "as an unsigned code, twice", 2),
    Field("size_t", "careful", "nonzero if a scaling needs the careful path"),
    Field("size_t", "negatives", "nonzero if min is below zero_point"),
)
ADD_ARGS = map_args(
    "qk_add_tflite_args",
    "y = scale_sum(coarse * 2^19 + (scale_fine(fine * 2^20) ^ negate)) + zero_point. The "
    "scalings' biases take away the zero points of the operands.",
    "uint8_t",
    OPERANDS,
    *_RESULT,
    Field("size_t", "swap", "nonzero if b is the coarse operand, and a the fine one"),
    Field("uint32_t", "coarse_flip", "one byte, four times, in place of flip"),
    Field("int32_t", "negate", "-1 to subtract the fine operand, else 0"),
    scaling_field("fine", "from the fine operand to the common scale"),
    scaling_field("sum", "from there to y"),
    in_place=True,
)
MUL_ARGS = map_args(
    "qk_mul_tflite_args",
    "y = scale_product((a - a_zero_point) * (b - b_zero_point)) + zero_point.",
    "uint8_t",
    OPERANDS,
    *_RESULT,
    *ZERO_POINTS,
    scaling_field("product", "from the product to y"),
)


def _load_flipped(k: Builder, vectors: VectorEngine, source: Mem, flip: Reg) -> Reg:
    codes = vectors.load(k, "codes", source)
    vectors.xor(k, codes, flip)
    return codes


def _store_codes(
    k: Builder, vectors: VectorEngine, args: StructView, y: Mem, steps: list[Reg], flip: Reg
) -> None:
    words, zero_point = vectors.narrow(k, steps, 4), vectors.splat(k, "zero_point", args.zero_point)
    for value in words:
        vectors.update(k, Op.ADD_SATURATING_I16, value, zero_point)
    (codes,) = vectors.narrow(k, words, 2)
    vectors.clamp(k, codes, vectors.splat(k, "min", args.min), vectors.splat(k, "max", args.max))
    vectors.xor(k, codes, flip)
    vectors.store(k, y, codes)


def add(k: Builder, engine: BinaryEngine, rounding: type[Rounding], block: int) -> None:
    args, vectors = k.args(ADD_ARGS), engine.vectors
    flip = vectors.splat(k, "flip", args.flip)
    # Both multipliers are below 1, so a careful path that only shifts left is never taken.
    known = {"careful": False} if "unsigned_sums" in rounding.traits else {}
    fine_scaling = Uniform(k, rounding(vectors, {**known, "negatives": True}), args.fine)
    sum_scaling = Uniform(k, rounding(vectors, known), args.sum)
    coarse, fine, y = k.load("coarse", args.a), k.load("fine", args.b), k.load("y", args.y)
    with k.when("swap", args.swap, "!=", 0):
        k.assign(coarse, args.b)
        k.assign(fine, args.a)

    def shifted(source: Mem, flip: Reg, bits: int) -> list[Reg]:
        codes = _load_flipped(k, vectors, source, flip)
        values = vectors.widen(k, vectors.widen(k, [codes], 1, 2), 2, 4)
        for value in values:
            vectors.update(k, Op.SHIFT_LEFT_I32, value, bits)
        return values

    with each_block_from(k, args, block, [(coarse, 1), (fine, 1), (y, 1)]) as places:
        sums = shifted(places[1], flip, _EXTRA_BITS + 1)
        fine_scaling.scale(k, sums, args)
        with k.when("negate", args.negate, "!=", 0):
            negate = vectors.splat(k, "negate", args.negate)
            for total in sums:
                vectors.xor(k, total, negate)
        others = shifted(places[0], vectors.splat(k, "coarse_flip", args.coarse_flip), _EXTRA_BITS)
        for total, other in zip(sums, others, strict=True):
            vectors.add_ints(k, total, other)
        sum_scaling.scale(k, sums, args)
        _store_codes(k, vectors, args, places[2], sums, flip)


def mul(k: Builder, engine: BinaryEngine, rounding: type[Rounding], block: int) -> None:
    args, vectors = k.args(MUL_ARGS), engine.vectors
    flip, multiply = vectors.splat(k, "flip", args.flip), engine.multiplier(k, args)
    scaling = Uniform(k, rounding(vectors, {}), args.product)
    with each_block(k, args, block, a=1, b=1, y=1) as (a, b, y):
        products = multiply(*(_load_flipped(k, vectors, source, flip) for source in (a, b)))
        scaling.scale(k, products, args)
        _store_codes(k, vectors, args, y, products, flip)

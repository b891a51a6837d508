"""Adding and multiplying codes."""

from __future__ import annotations

from collections.abc import Callable

from ..builder import Builder
from ..engines.binary import BinaryEngine
from ..engines.vector import FLOAT_255, Op, VectorEngine
from ..ir import Reg
from ..spec import Field, StructView
from .elementwise import BOUNDS, FLIP, each_block, map_args

OPERANDS = {"a": "uint8_t", "b": "uint8_t"}
ZERO_POINTS = (
    Field("uint32_t", "a_zero_point", "as an unsigned code, four times"),
    Field("uint32_t", "b_zero_point", "likewise"),
)
_SHARED = (FLIP, *BOUNDS, *ZERO_POINTS)
ADD_ARGS = map_args(
    "qk_add_args",
    "y = ((a - a_zero_point) * a_multiplier + (b - b_zero_point) * b_multiplier) / 2^shift, "
    "rounded half away from zero, + zero_point.",
    "uint8_t",
    OPERANDS,
    *_SHARED,
    Field("int32_t", "a_multiplier", "from 0 to 2^22"),
    Field("int32_t", "b_multiplier", "likewise"),
    Field("int32_t", "shift", "from 1 to 31"),
    Field("int16_t", "zero_point", "as an unsigned code, twice", 2),
    Field("int16_t", "upper", "x86: each multiplier is 128 * upper + ones", 2),
    Field("int16_t", "ones", "x86", 2),
    Field("int16_t", "offset", "x86: 2 * zero_point + 1, twice", 2),
    Field("int32_t", "shift_less_one", "x86"),
    Field("size_t", "quick", "nonzero if ties may round up, and the fields below are set"),
    Field("int8_t", "coarse", "each multiplier is 65536 * coarse + fine; a, b, a, b", 4),
    Field("int16_t", "fine", "a, b", 2),
    Field("int32_t", "bias", "all three zero points and the half, in units of the sum"),
    Field("int16_t", "factor", "2^(32 - shift), twice", 2),
    in_place=True,
)
MUL_ARGS = map_args(
    "qk_mul_args",
    "y = round((a - a_zero_point) * (b - b_zero_point) * multiplier) + zero_point.",
    "uint8_t",
    OPERANDS,
    *_SHARED,
    Field("float", "multiplier", "finite, and not negative"),
    Field("int32_t", "zero_point", "as an unsigned code"),
)


def _combine(
    k: Builder,
    vectors: VectorEngine,
    args: StructView,
    block: int,
    operation: Callable[[Reg, Reg], Reg],
) -> None:
    flip, low, high = (vectors.splat(k, f.note, f) for f in (args.flip, args.min, args.max))
    with each_block(k, args, block, a=1, b=1, y=1) as (a, b, y):
        operands = vectors.load(k, "a_codes", a), vectors.load(k, "b_codes", b)
        for operand in operands:
            vectors.xor(k, operand, flip)
        codes = operation(*operands)
        vectors.clamp(k, codes, low, high)
        vectors.xor(k, codes, flip)
        vectors.store(k, y, codes)


def add(k: Builder, engine: BinaryEngine, block: int) -> None:
    args, vectors, quick_adder = k.args(ADD_ARGS), engine.vectors, engine.quick_adder()
    if quick_adder is None:
        _combine(k, vectors, args, block, engine.adder(k, args))
        return
    with k.when("quick", args.quick, "!=", 0) as otherwise:
        _combine(k, vectors, args, block, quick_adder(k, args))
        otherwise()
        _combine(k, vectors, args, block, engine.adder(k, args))


def mul(k: Builder, engine: BinaryEngine, block: int) -> None:
    args, vectors = k.args(MUL_ARGS), engine.vectors
    multiply, round_floats = engine.multiplier(k, args), vectors.rounder(k, fits_int32=True)
    multiplier = vectors.splat(k, "multiplier", args.multiplier)
    k.comment("With 255, every product but 0 saturates. So no more is needed, and all fit int32.")
    vectors.update(k, Op.MIN_F32, multiplier, vectors.constant(k, "limit", FLOAT_255))
    low, high = (vectors.splat(k, "zero_point", args.zero_point) for _ in range(2))
    zero_point = vectors.narrow_pair(k, low, high, 4)

    def requantized_product(a: Reg, b: Reg) -> Reg:
        products = multiply(a, b)
        for value in products:
            vectors.to_float(k, value)
            vectors.multiply_floats(k, value, multiplier)
            round_floats(value)
        halves = vectors.narrow(k, products, 4)
        for words in halves:
            vectors.update(k, Op.ADD_SATURATING_I16, words, zero_point)
        return vectors.narrow(k, halves, 2)[0]

    _combine(k, vectors, args, block, requantized_product)

"""Between floats and codes, and the scan that finds the range of floats."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..builder import Builder
from ..engines.vector import Op, VectorEngine
from ..ir import Mem, Reg
from ..spec import Field, Struct, StructView
from .elementwise import FLIP, each_block, map_args

_NEGATIVE_ZERO = 0x80000000
_FLOAT_512 = 0x44000000  # any more steps than this give the first or the last code
_PARAMETERS = (
    Field("float", "factor", "from 2^-126 to 2^126"),
    Field("int32_t", "offset", "see above"),
)


def _both_forms(role: str, doc: str, y: str, x: str, flip: Field) -> tuple[Struct, Struct]:
    """With one factor and one offset, and with one of each for every element."""
    arrays = {"x": x, "factor": "float", "offset": "int32_t"}
    return (
        map_args(f"qk_{role}_args", doc, y, {"x": x}, *_PARAMETERS, flip),
        map_args(f"qk_{role}_each_args", doc, y, arrays, flip),
    )


QUANTIZE_ARGS, QUANTIZE_EACH_ARGS = _both_forms(
    "quantize",
    "y = saturate(round(x * factor) + offset) ^ flip. The factor is 1 / scale, and the offset is "
    "the zero point as an unsigned code.",
    "uint8_t",
    "float",
    FLIP,
)
QUANTIZE_DIVIDING_ARGS = map_args(
    "qk_quantize_dividing_args",
    "y = saturate(round(x / factor) + offset) ^ flip; the offset is an unsigned code.",
    "uint8_t",
    {"x": "float"},
    *_PARAMETERS,
    FLIP,
)
QUANTIZE_AWAY_ARGS = map_args(
    "qk_quantize_away_args",
    "y = saturate(round(x / factor) + offset) ^ flip, where halves round away from zero.",
    "uint8_t",
    {"x": "float"},
    *_PARAMETERS,
    FLIP,
)
DEQUANTIZE_ARGS, DEQUANTIZE_EACH_ARGS = _both_forms(
    "dequantize",
    "y = ((x ^ flip) + offset) * factor. The factor is the scale, and the offset is the zero point "
    "as an unsigned code, negated.",
    "float",
    "uint8_t",
    Field("uint32_t", "flip", "0x80 for int8, else 0"),
)
RANGE_ARGS = Struct(
    "qk_range_args",
    "The bounds of zero and of each of kr columns of floats. A NaN reaches one of its bounds.",
    (
        Field("const float *", "x", "the first row"),
        Field("size_t", "rows", "at least 1"),
        Field("size_t", "stride", "bytes between rows, which may overlap"),
        Field("float *", "low", "[kr]"),
        Field("float *", "high", "[kr]"),
    ),
)

# The factor and the offset for the vector at this many bytes into a block of floats.
Parameters = Callable[[int], tuple[Reg, Reg]]


@contextmanager
def _blocks(
    k: Builder, vectors: VectorEngine, args: StructView, block: int, each: bool, **arrays: int
) -> Iterator[tuple[Mem, Mem, Parameters]]:
    if each:
        with each_block(k, args, block, **arrays, factor=4, offset=4) as (x, y, factors, offsets):

            def load(at: int) -> tuple[Reg, Reg]:
                factor = vectors.load(k, "factor", factors + at)
                return factor, vectors.load(k, "offset", offsets + at)

            yield x, y, load
    else:
        shared = vectors.splat(k, "factor", args.factor), vectors.splat(k, "offset", args.offset)
        with each_block(k, args, block, **arrays) as (x, y):
            yield x, y, lambda at: shared


def _to_even(k: Builder, vectors: VectorEngine) -> Callable[[Reg], None]:
    return vectors.rounder(k)


def away_from_zero(k: Builder, vectors: VectorEngine) -> Callable[[Reg], None]:
    """Setting a float's last bit moves a half just past the tie, and no other float across one.

    It would turn an infinity into a NaN, so the floats are limited first.
    """
    steps = {
        Op.MIN_F32: vectors.constant(k, "highest", _FLOAT_512),
        Op.MAX_F32: vectors.constant(k, "lowest", _FLOAT_512 | _NEGATIVE_ZERO),
        Op.OR: vectors.constant(k, "last_bit", 1),
    }
    to_even = vectors.rounder(k)

    def round_floats(value: Reg) -> None:
        for op, operand in steps.items():
            vectors.update(k, op, value, operand)
        to_even(value)

    return round_floats


def quantize(
    k: Builder,
    vectors: VectorEngine,
    block: int,
    struct: Struct = QUANTIZE_ARGS,
    scaling: Op = Op.MULTIPLY_F32,
    rounder: Callable[[Builder, VectorEngine], Callable[[Reg], None]] = _to_even,
) -> None:
    """PyTorch multiplies by the inverse of the scale, and ONNX and TFLite divide.

    The two ways differ near ties.
    """
    args, each = k.args(struct), struct is QUANTIZE_EACH_ARGS
    flip, round_floats = vectors.splat(k, "flip", args.flip), rounder(k, vectors)
    with _blocks(k, vectors, args, block, each, x=4, y=1) as (x, y, parameters):
        values = [vectors.load(k, "steps", x + i * vectors.width) for i in range(4)]
        for i, value in enumerate(values):
            factor, offset = parameters(i * vectors.width)
            vectors.update(k, scaling, value, factor)
            round_floats(value)
            vectors.add_ints(k, value, offset)
        codes = vectors.narrow_to_bytes(k, values)
        vectors.restore_order(k, [codes])
        vectors.xor(k, codes, flip)
        vectors.store(k, y, codes)


def dequantize(k: Builder, vectors: VectorEngine, block: int, each: bool = False) -> None:
    args = k.args(DEQUANTIZE_EACH_ARGS if each else DEQUANTIZE_ARGS)
    flip = vectors.splat(k, "flip", args.flip)
    with _blocks(k, vectors, args, block, each, x=1, y=4) as (x, y, parameters):
        for i, value in enumerate(vectors.load_as_ints(k, x)):
            factor, offset = parameters(i * vectors.width)
            vectors.xor(k, value, flip)
            vectors.add_ints(k, value, offset)
            vectors.to_float(k, value)
            vectors.multiply_floats(k, value, factor)
            vectors.store(k, y + i * vectors.width, value)


def scan_range(k: Builder, vectors: VectorEngine, block: int) -> None:
    args = k.args(RANGE_ARGS)
    offsets = range(0, 4 * block, vectors.width)
    lows = [vectors.constant(k, "low", _NEGATIVE_ZERO) for _ in offsets]
    highs = [vectors.zero(k, "high") for _ in offsets]
    x, stride = k.load("x", args.x), k.load("stride", args.stride)
    with k.repeat("rows", k.load("rows_left", args.rows)):
        for low, high, offset in zip(lows, highs, offsets, strict=True):
            vectors.extend_range(k, low, high, vectors.load(k, "floats", Mem(x, offset)))
        k.advance(x, stride)
    for bounds, field in ((lows, args.low), (highs, args.high)):
        vectors.store_span(k, Mem(k.load("bounds", field)), bounds, 0, 4 * block)

"""Copying rows of codes, with their sign flipped."""

from __future__ import annotations

from ..builder import Builder
from ..engines.vector import VectorEngine
from ..ir import Mem
from ..spec import Field, Struct

FLIP_ARGS = Struct(
    "qk_flip_args",
    "y = x ^ mask, which turns uint8 codes into int8 codes and back.",
    (
        Field("const uint8_t *", "x", "the source"),
        Field("uint8_t *", "y", "the destination, apart from x"),
        Field("size_t", "size", "bytes"),
        Field("uint32_t", "mask", "one byte, four times"),
    ),
)


def flip(k: Builder, vectors: VectorEngine) -> None:
    args = k.args(FLIP_ARGS)
    x, y, left = k.load("x", args.x), k.load("y", args.y), k.load("left", args.size)
    mask = vectors.splat(k, "mask", args.mask)

    def flip_vectors(count: int) -> None:
        for offset in range(0, count * vectors.width, vectors.width):
            codes = vectors.load(k, "codes", Mem(x, offset))
            vectors.xor(k, codes, mask)
            vectors.store(k, Mem(y, offset), codes)
        k.advance(x, count * vectors.width)
        k.advance(y, count * vectors.width)

    with k.when("vectors", left, ">=", vectors.width) as otherwise:
        for count in (4, 1):
            with k.while_at_least(f"by{count}", left, count * vectors.width):
                flip_vectors(count)
        k.comment("The last vector overlaps the one before it.")
        k.update(left, "-", vectors.width)
        k.advance(x, left)
        k.advance(y, left)
        flip_vectors(1)
        otherwise()
        byte_mask = k.load("byte_mask", args.mask)
        with k.while_at_least("bytes", left, 1):
            code = k.load("code", Mem(x, size=1))
            k.update(code, "^", byte_mask)
            k.store(Mem(y, size=1), code)
            k.advance(x, 1)
            k.advance(y, 1)

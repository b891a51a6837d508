"""Copying bytes: the short runs at the edge of a tile, and whole rows with their sign flipped."""

from __future__ import annotations

from ..builder import Builder
from ..engines.vector import VectorEngine
from ..ir import Mem, Reg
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


def copy_bytes(k: Builder, destination: Reg, source: Reg, size: Reg, unit: int = 1) -> None:
    """Copy a few `unit`s of bytes, touching no others. All three registers are used up."""

    def move(piece: int, last: bool = False) -> None:
        k.store(Mem(destination, size=piece), k.load("piece", Mem(source, size=piece)))
        for pointer in () if last else (source, destination):
            k.advance(pointer, piece)

    with k.while_at_least("words", size, k.word):
        move(k.word)
    for piece in (4, 2, 1):
        if unit <= piece < k.word:
            with k.when(f"copy{piece}", size, "&", piece):
                move(piece, last=piece == unit)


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

"""Making a line of pixels from chosen ones of another: all that resizing knows of channels."""

from __future__ import annotations

from ..builder import Builder
from ..engines.lookup import Shuffle
from ..engines.vector import LANE, VectorEngine
from ..ir import Mem, Reg
from ..spec import Field, Struct
from .runs import each_piece, largest_piece, last_offset, write_blocks

_LINES = (
    Field("const uint8_t *", "x", "a line of pixels"),
    Field("uint8_t *", "y", "apart from x"),
    Field("size_t", "size", "bytes to write, at least 1"),
)

PICK_ARGS = Struct(
    "qk_pick_args",
    "Copies each pixel of y from its own place in x.",
    (
        *_LINES,
        Field("const size_t *", "offsets", "in x, for each pixel of y"),
        Field("size_t", "unit", "bytes in a pixel"),
    ),
    result=("y",),
)
SHUFFLE_ARGS = Struct(
    "qk_shuffle_args",
    "Chooses each kr bytes of y from kr neighbouring bytes of x.",
    (
        *_LINES,
        Field("const size_t *", "offsets", "in x, for each kr bytes of y"),
        Field("const uint8_t *", "choices", "[size, rounded up to kr]: each is below kr"),
    ),
    result=("y",),
)


def _next_source(k: Builder, x: Reg, offsets: Reg) -> Reg:
    source = k.load("source", Mem(offsets, size=k.word))
    k.advance(offsets, k.word)
    k.update(source, "+", x)
    return source


def _pick_most_bytes(k: Builder, x: Reg, y: Reg, offsets: Reg, left: Reg) -> None:
    """Four at a time, since a loop's own steps would take longer than a byte does."""
    with k.while_at_least("fours", left, 4, low_bits_only=True):
        for i in range(4):
            byte = k.load("byte", Mem(offsets, i * k.word, size=k.word))
            k.assign(byte, Mem(x, index=byte, size=1))
            k.store(Mem(y, i, size=1), byte)
        k.advance(offsets, 4 * k.word)
        k.advance(y, 4)


def pick(k: Builder, vectors: VectorEngine) -> None:
    """A pixel of under two vectors takes two pieces, which overlap. Only a longer one loops."""
    args, longest = k.args(PICK_ARGS), 2 * vectors.width
    x, y, offsets = (k.load(field.note, field) for field in (args.x, args.y, args.offsets))
    unit, end = k.load("unit", args.unit), k.compute("end", y, "+", args.size)

    def move(source: Reg, offset: Reg | None, piece: int) -> None:
        at, to = Mem(source, index=offset), Mem(y, index=offset)
        if piece <= k.word:
            k.store(to.sized(piece), k.load("bytes", at.sized(piece)))
            return
        if offset and piece > vectors.width:  # ARM adds an index or a constant, and not both
            at, to = (Mem(k.compute("at", base, "+", offset)) for base in (source, y))
        size = min(piece, vectors.width)
        values = [vectors.load(k, "bytes", at + start, size) for start in range(0, piece, size)]
        vectors.store_span(k, to, values, 0, piece)

    for piece in largest_piece(k, args.unit, [longest, vectors.width, LANE, 8, 4, 2, 1]):
        last = last_offset(k, args.unit, piece) if piece > 1 else None
        if piece == 1:
            _pick_most_bytes(k, x, y, offsets, k.compute("left", k.load("size", args.size), "-", 1))
        with k.loop("pixels") as pixels:
            source = _next_source(k, x, offsets)
            if last and piece == longest:
                with each_piece(k, last, piece) as offset:
                    move(source, offset, piece)
            else:
                for start in dict.fromkeys((None, last)):
                    move(source, start, piece)
            k.advance(y, unit)
            pixels.repeat_if(y, "!=", end)


def shuffle(k: Builder, vectors: VectorEngine, step: Shuffle) -> None:
    args = k.args(SHUFFLE_ARGS)
    x, offsets, choices = (k.load(f.note, f) for f in (args.x, args.offsets, args.choices))

    def choose() -> Reg:
        source = vectors.load(k, "source", Mem(_next_source(k, x, offsets)), LANE)
        chosen = vectors.load(k, "chosen", Mem(choices), LANE)
        k.advance(choices, LANE)
        step(k, chosen, source)
        return chosen

    write_blocks(k, vectors, args, LANE, choose)

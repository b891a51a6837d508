"""The loop of every elementwise kernel, and the two kernels from codes to codes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..builder import Builder
from ..engines.lookup import LookupEngine
from ..engines.vector import VectorEngine
from ..ir import Mem, Reg
from ..spec import Field, Struct, StructView

FLIP = Field("uint32_t", "flip", "0x80 for int8, else 0; one byte, four times")
BOUNDS = (
    Field("uint32_t", "min", "the smallest unsigned code allowed, four times"),
    Field("uint32_t", "max", "the largest"),
)


def map_args(
    name: str, doc: str, y: str, inputs: dict[str, str], *constants: Field, in_place: bool = False
) -> Struct:
    """The head that runtime/src/elementwise/map.c fills in, and then the kernel's own fields.

    Types are of elements. `qk_map_in_place` gives an `in_place` kernel its first input as y, so
    that kernel must not read an element after it has stored that element's result.
    """
    sharing = f", or {next(iter(inputs))} itself if size is a multiple of kr" if in_place else ""
    return Struct(
        name,
        doc,
        (
            Field("size_t", "size", "elements, at least kr"),
            Field(f"{y} *", "y", f"[size], apart from the inputs{sharing}"),
            *(Field(f"const {ctype} *", array, "[size]") for array, ctype in inputs.items()),
            *constants,
        ),
        result=("y",),
    )


@contextmanager
def each_block(k: Builder, args: StructView, block: int, **arrays: int) -> Iterator[list[Mem]]:
    """Runs the body on every `block` elements of the arrays, given as name=element size."""
    pointers = [(k.load(name, getattr(args, name)), size) for name, size in arrays.items()]
    with each_block_from(k, args, block, pointers) as places:
        yield places


@contextmanager
def each_block_from(
    k: Builder, args: StructView, block: int, pointers: list[tuple[Reg, int]]
) -> Iterator[list[Mem]]:
    """The same, for arrays whose pointers are loaded already."""
    left = k.load("left", args.size)
    with k.loop("array") as array:
        with k.while_at_least("blocks", left, block):
            yield [Mem(pointer) for pointer, _ in pointers]
            for pointer, size in pointers:
                k.advance(pointer, block * size)
        array.leave_if(left, "==", 0)
        k.comment("The last block steps back to end with the array.")
        k.update(left, "-", block)
        for pointer, size in pointers:
            shift = size.bit_length() - 1
            k.advance(pointer, k.compute("back", left, "<<", shift) if shift else left)
        k.assign(left, block)
        array.repeat()


LOOKUP_ARGS = map_args(
    "qk_lookup_args",
    "y = table[x].",
    "uint8_t",
    {"x": "uint8_t"},
    Field("const uint8_t *", "table", "[256]"),
    in_place=True,
)
CLAMP_ARGS = map_args(
    "qk_clamp_args", "y = x, kept from min to max.", "uint8_t", {"x": "uint8_t"}, FLIP, *BOUNDS
)


def lookup(k: Builder, engine: LookupEngine, block: int) -> None:
    args = k.args(LOOKUP_ARGS)
    look_up = engine.table_reader(k, k.load("table", args.table))
    with each_block(k, args, block, x=1, y=1) as (x, y):
        look_up(x, y)


def clamp(k: Builder, vectors: VectorEngine, block: int) -> None:
    args = k.args(CLAMP_ARGS)
    flip, low, high = (vectors.splat(k, f.note, f) for f in (args.flip, args.min, args.max))
    with each_block(k, args, block, x=1, y=1) as (x, y):
        values = [vectors.load(k, "codes", x + i) for i in range(0, block, vectors.width)]
        for codes in values:
            vectors.xor(k, codes, flip)
            vectors.clamp(k, codes, low, high)
            vectors.xor(k, codes, flip)
        vectors.store_span(k, y, values, 0, block)

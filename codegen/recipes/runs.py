"""Runs of bytes of any length, with no write past their end. Most are covered by pieces that may
overlap, which need no tail and read no further either."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ..builder import Builder
from ..engines.vector import VectorEngine, copy_bytes
from ..ir import Mem, Reg
from ..spec import StructView


def largest_piece(k: Builder, size: Mem, pieces: Sequence[int]) -> Iterator[int]:
    """The caller writes a body for each piece, and that of the largest one within `size` runs."""
    done = k.label("done")
    *larger, smallest = sorted(set(pieces), reverse=True)
    for piece in larger:
        with k.when(f"by{piece}", size, ">=", piece):
            yield piece
            k.isa.jump(k, done)
    yield smallest
    k.place(done)


@contextmanager
def each_piece(k: Builder, last: Reg, piece: int) -> Iterator[Reg]:
    """Offsets from 0 to `last`, `piece` apart. The final step is shorter if it has to be."""
    offset = k.load("offset", 0)
    with k.loop("pieces") as pieces:
        yield offset
        pieces.leave_if(offset, "==", last)
        k.advance(offset, piece)
        if piece > 1:
            k.assign_if(offset, last, offset, ">", last)
        pieces.repeat()


def last_offset(k: Builder, size: Mem, piece: int) -> Reg:
    last = k.load("last", size)
    k.update(last, "-", piece)
    return last


def write_blocks(
    k: Builder, vectors: VectorEngine, args: StructView, block: int, make: Callable[[], Reg]
) -> None:
    """Fills `args.y` with `args.size` bytes, for sources that can be read to the end of a block.

    `make` gives each block in turn. Of the last one, only the bytes that fit are written.
    """
    y, left = k.load("y", args.y), k.load("left", args.size)
    done = k.label("written")
    with k.loop("blocks") as blocks:
        codes = make()
        k.isa.count_down(k, left, block, "<", blocks.end)
        vectors.store(k, Mem(y), codes, size=block)
        k.advance(y, block)
        blocks.repeat_if(left, "!=", 0)
        k.isa.jump(k, done)
    last = k.stack("last", block)
    vectors.store(k, last, codes, size=block)
    k.advance(left, block)
    copy_bytes(k, y, k.address("last", last), left)
    k.place(done)

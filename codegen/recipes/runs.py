"""Runs of bytes of any length, covered by pieces that may overlap: no tail, and no over-read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..builder import Builder
from ..ir import Mem, Reg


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

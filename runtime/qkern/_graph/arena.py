"""Places every buffer in one arena. Two share bytes only if they are never needed together."""

from __future__ import annotations

from typing import NamedTuple

from .steps import Step
from .tensors import Buffer

ALIGNMENT = 64
_MOST_LIVE = 128  # any more keep their bytes to themselves, so that the time stays linear


class Arena(NamedTuple):
    offsets: dict[Buffer, int]
    size: int


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def last_uses(steps: list[Step]) -> dict[Buffer, int]:
    return {t.buffer: i for i, step in enumerate(steps) for t in step.tensors if t.buffer.in_arena}


def place(steps: list[Step], share: bool = True) -> Arena:
    """The largest buffers go first, each into the lowest gap that its neighbours in time leave."""
    ends, live = last_uses(steps), set[Buffer]()
    neighbours: dict[Buffer, list[Buffer]] = {}
    alone: dict[Buffer, None] = {}
    for position, step in enumerate(steps):
        buffers = [tensor.buffer for tensor in step.tensors if tensor.buffer.in_arena]
        for buffer in buffers:
            if buffer in neighbours or buffer in alone:
                continue
            if not share or len(live) == _MOST_LIVE:
                alone[buffer] = None
                continue
            neighbours[buffer] = list(live)
            for other in live:
                neighbours[other].append(buffer)
            live.add(buffer)
        live.difference_update(buffer for buffer in buffers if ends[buffer] == position)

    offsets: dict[Buffer, int] = {}
    size = 0
    for buffer in sorted(neighbours, key=lambda buffer: -buffer.size):
        offset = 0
        for start, length in sorted(
            (offsets[n], n.size) for n in neighbours[buffer] if n in offsets
        ):
            if start - offset >= buffer.size:
                break
            offset = max(offset, aligned(start + length))
        offsets[buffer], size = offset, max(size, aligned(offset + buffer.size))
    for buffer in alone:
        offsets[buffer], size = size, aligned(size + buffer.size)
    return Arena(offsets, size)

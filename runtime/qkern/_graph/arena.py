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


def place(steps: list[Step], share: bool = True) -> Arena:
    """The largest buffers go first, each into the lowest gap that its neighbours in time leave."""
    uses = [[x.buffer for x in step.tensors if x.buffer.in_arena] for step in steps]
    ends = {buffer: position for position, buffers in enumerate(uses) for buffer in buffers}
    live: set[Buffer] = set()
    neighbours: dict[Buffer, list[Buffer]] = {}
    alone: dict[Buffer, None] = {}
    for position, buffers in enumerate(uses):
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
        live.difference_update([buffer for buffer in buffers if ends[buffer] == position])

    spans: dict[Buffer, tuple[int, int]] = {}
    for buffer in sorted(neighbours, key=lambda buffer: -buffer.size):
        offset = 0
        for start, end in sorted([spans[n] for n in neighbours[buffer] if n in spans]):
            if start - offset >= buffer.size:
                break
            offset = end if end > offset else offset
        spans[buffer] = offset, aligned(offset + buffer.size)
    offsets = {buffer: start for buffer, (start, _) in spans.items()}
    size = max([end for _, end in spans.values()], default=0)
    for buffer in alone:
        offsets[buffer], size = size, aligned(size + buffer.size)
    return Arena(offsets, size)

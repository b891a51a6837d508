"""Places every buffer in one arena. Two share bytes only if they are never needed together."""

from __future__ import annotations

from operator import attrgetter
from typing import NamedTuple

from .steps import Step
from .tensors import Buffer

ALIGNMENT = 64
_MOST_LIVE = 128  # any more keep their bytes to themselves, so that the time stays linear
_MOST_MIDDLES = 8  # likewise


class Arena(NamedTuple):
    offsets: dict[Buffer, int]
    size: int


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def place(steps: list[Step], share: bool = True) -> Arena:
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

    offsets, size = min(
        _fit(neighbours, _MOST_MIDDLES), _fit(neighbours, 0), key=attrgetter("size")
    )
    for buffer in alone:
        offsets[buffer], size = size, aligned(size + buffer.size)
    return Arena(offsets, size)


def _fit(neighbours: dict[Buffer, list[Buffer]], most_middles: int) -> Arena:
    """The largest buffers go first, each into the lowest gap that its neighbours in time leave.

    But one that can have its middle where a larger one has goes there. Two threads each write half
    of a tensor, so they then reuse their own cache lines, and do not take each other's.
    """
    spans: dict[Buffer, tuple[int, int]] = {}
    middles: list[int] = []
    for buffer in sorted(neighbours, key=lambda buffer: -buffer.size):
        taken = sorted([spans[n] for n in neighbours[buffer] if n in spans])
        half = aligned(buffer.size // 2)
        for middle in middles:
            offset = middle - half
            if all(end <= offset or offset + buffer.size <= start for start, end in taken):
                break
        else:
            offset = _lowest_gap(taken, buffer.size)
            if len(middles) < most_middles:
                middles.append(offset + half)
        spans[buffer] = offset, aligned(offset + buffer.size)
    offsets = {buffer: start for buffer, (start, _) in spans.items()}
    return Arena(offsets, max([end for _, end in spans.values()], default=0))


def _lowest_gap(taken: list[tuple[int, int]], size: int) -> int:
    offset = 0
    for start, end in taken:
        if start - offset >= size:
            break
        offset = end if end > offset else offset
    return offset

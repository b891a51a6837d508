"""A pass over steps: a part of a concatenation, or an output, is made where it is wanted."""

from __future__ import annotations

from collections import Counter

from .encode import copy_loops
from .steps import Step
from .tensors import Buffer, Tensor


def drop_copies(steps: list[Step]) -> list[Step]:
    uses = Counter(tensor.buffer for step in steps for tensor in step.tensors)
    writers = {step.y.buffer: step for step in steps}
    homes: dict[Buffer, Tensor] = {}  # each buffer that lies in another, and where it starts
    spacings: dict[Buffer, int] = {}  # the bytes between the pixels of those that are spread out

    def moved(x: Tensor) -> Tensor:
        if (home := homes.get(x.buffer)) is None:
            return x
        if pixel := spacings.get(x.buffer):
            _, height, width, _ = x.shape
            x = x.viewed(x.shape, (height * width * pixel, width * pixel, pixel, x.strides[3]))
        return x._replace(buffer=home.buffer, offset=home.offset + x.offset)

    kept = []
    for step in reversed(steps):  # so that a buffer has found its own home before its parts do
        x = step.x
        if step.kind == "copy" and x.buffer.in_arena and x.buffer not in homes and x.fills_buffer:
            if x.has_strides(step.y.strides):
                homes[x.buffer] = moved(step.y)
                continue
            if uses[x.buffer] == 2 and (pixel := _spacing(writers.get(x.buffer), step)):
                homes[x.buffer], spacings[x.buffer] = moved(step.y), pixel
                continue
        kept.append(step)
    return [
        step
        if homes.keys().isdisjoint([x.buffer for x in step.tensors])
        else step._replace(
            y=moved(step.y),
            x=moved(step.x),
            other=step.other and moved(step.other),
            more=tuple(map(moved, step.more)),
        )
        for step in reversed(kept)
    ]


def _spacing(writer: Step | None, copy: Step) -> int:
    """If all that the copy does is to space out a convolution's pixels, how far. Else 0."""
    # A table or an add would need a call for each pixel, which costs more than the copy.
    if writer is None or writer.kind != "conv" or writer.params.keys() & {"table", "sum"}:
        return 0
    loops, unit = copy_loops(copy)
    return (
        loops[0][1][0] if len(loops) == 1 and loops[0][1][1] == unit == writer.y.strides[2] else 0
    )

"""All that is decided for one set of input shapes, as data. It is the same for every target."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.backend import Array
from .arena import Arena, place
from .emitter import MOST_BYTES, too_large
from .fuse import fuse_epilogues
from .in_place import drop_copies
from .lower import Given, Lowered, lower
from .nodes import Graph
from .repeats import Likeness

BUDGET_OF_A_RUN = 2**29  # the constant elements that may be computed for a program


class Schedule(NamedTuple):
    lowered: Lowered
    arena: Arena


def schedule(
    graph: Graph,
    given: Sequence[Given | Array],
    budget: float,
    optimize: bool = True,
    alike: Sequence[Likeness] = (),
) -> Schedule:
    """`budget` is how many elements may be computed now. The passes never change a byte."""
    with np.errstate(all="ignore"):
        lowered = lower(graph, given, budget, alike)
    if optimize:
        lowered = lowered._replace(steps=drop_copies(fuse_epilogues(lowered.steps)))
    arena = place(lowered.steps, share=optimize)
    size = arena.size + sum(output.nbytes for output in lowered.outputs)
    if size > MOST_BYTES:
        largest = max(lowered.steps, key=lambda step: step.y.buffer.size)
        raise too_large(f"{largest.label}: with its result, the model's tensors", size)
    return Schedule(lowered, arena)

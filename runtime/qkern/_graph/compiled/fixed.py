"""A graph for one set of input shapes, which is all that C can hold."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._backends.native import best_target
from ..._ops.context import backend_for
from ..._ops.elementwise import Quantization
from ..._ops.layout import Axes
from ..encode import Layers
from ..lower import Given, inputs_that_decide_shapes
from ..nodes import Graph, Input
from ..program import Program
from ..schedule import BUDGET_OF_A_RUN, Schedule, schedule
from .literals import ELEMENT_TYPES

MOST_BYTES = 2**30  # of the tensors, so that a 32-bit CPU can address them


class End(NamedTuple):
    """An input or an output."""

    name: str
    dtype: np.dtype[Any]
    shape: Axes
    quantization: Quantization | None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class FixedModel(NamedTuple):
    inputs: list[End]
    outputs: list[End]
    schedule: Schedule
    program: Program  # for this CPU


def fix(graph: Graph, shapes: Mapping[str, Axes]) -> FixedModel:
    """`shapes` has those of some inputs. Elsewhere a symbolic first dimension is a batch of one."""
    ends = [(x.name, x.dtype) for x in graph.inputs]
    for name, dtype in ends + [(name, graph.nodes[n].dtype) for name, n in graph.outputs]:
        if dtype.name not in ELEMENT_TYPES:
            kind = "strings" if dtype.hasobject else dtype.name
            raise ValueError(f"{name!r} holds {kind}, which a compiled model cannot take or give")
    if deciding := [graph.inputs[n].name for n in sorted(inputs_that_decide_shapes(graph))]:
        raise ValueError(
            f"shapes depend on the values of the input {deciding[0]!r}; make it a constant"
        )
    sizes = _symbolic_sizes(graph.inputs, shapes)
    inputs = [
        End(x.name, x.dtype, _shape_of(x, shapes, sizes), graph.quantizations.get(x.name))
        for x in graph.inputs
    ]
    _require_room(inputs, 0)
    planned = schedule(graph, [Given(x.shape) for x in inputs], BUDGET_OF_A_RUN)
    outputs = [
        End(name, y.dtype, y.shape, graph.quantizations.get(name))
        for (name, _), y in zip(graph.outputs, planned.lowered.outputs, strict=True)
    ]
    _require_room(inputs + outputs, planned.arena.size)
    if any(t.dtype.hasobject for step in planned.lowered.steps for t in step.tensors):
        raise ValueError("it works on strings, which a compiled model cannot")
    program = Program(Layers(backend_for(best_target())), planned)
    return FixedModel(inputs, outputs, planned, program)


def _require_room(ends: list[End], arena: int) -> None:
    if (size := arena + sum(end.nbytes for end in ends)) > MOST_BYTES:
        raise ValueError(f"its tensors would take {size} bytes, and the limit is {MOST_BYTES}")


def _symbolic_sizes(inputs: list[Input], shapes: Mapping[str, Axes]) -> dict[str, int]:
    """What the given shapes say of the names that stand for dimensions."""
    sizes: dict[str, int] = {}
    for name, _, declared in inputs:
        if name not in shapes or declared is None:
            continue
        pairs = list(zip(declared, shapes[name], strict=False))
        if len(declared) != len(shapes[name]) or any(
            isinstance(n, int) and n != m for n, m in pairs
        ):
            raise ValueError(
                f"the input {name!r} is {shape_text(declared)}, not {shape_text(shapes[name])}"
            )
        sizes |= {n: m for n, m in pairs if isinstance(n, str) and n.strip("?")}  # ? has no name
    return sizes


def _shape_of(item: Input, shapes: Mapping[str, Axes], sizes: dict[str, int]) -> Axes:
    if item.name in shapes:
        return shapes[item.name]
    found = [
        sizes.get(n, n if i else 1) if isinstance(n, str) else n
        for i, n in enumerate(item.shape or ())
    ]
    known = tuple(n for n in found if isinstance(n, int))
    if item.shape is None or len(known) < len(found):
        declared = "of any shape" if item.shape is None else shape_text(item.shape)
        raise ValueError(f"the input {item.name!r} is {declared}; give its sizes with --shape")
    return known


def shape_text(shape: tuple[int | str, ...]) -> str:
    spaced = any(isinstance(n, str) for n in shape)
    return (" x " if spaced else "x").join(map(str, shape)) or "scalar"

"""From nodes to steps, for inputs of given shapes. This folds shapes, and chooses layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.backend import Array
from .._ops.layout import Axes
from .emitter import Emitter
from .nodes import Graph, Label, Node, blaming
from .operators import OPERATORS
from .repeats import Likeness, Repeater
from .steps import Step
from .tensors import Buffer, Tensor, dense_strides


class Given(NamedTuple):
    """An input whose elements come only with the run."""

    shape: Axes
    order: Axes | None = None  # of its axes in memory; None for C's


class Lowered(NamedTuple):
    steps: list[Step]
    inputs: list[Tensor]
    outputs: list[Tensor]
    strings: list[object]
    starved: bool  # whether the budget was too small for some constant


def inputs_that_decide_shapes(graph: Graph) -> set[int]:
    """A program is made for their values. So it is for strings, which C cannot read."""
    wanted = {number for number, item in enumerate(graph.inputs) if item.dtype.hasobject}
    for number in reversed(range(len(graph.inputs), len(graph.nodes))):
        node = graph.nodes[number]
        operator = OPERATORS[node.operator]
        if number in wanted and operator.reads_elements:
            wanted.update(node.inputs)
        elif operator.tensors is not None:
            wanted.update(node.inputs[operator.tensors :])
    return {number for number in wanted if number < len(graph.inputs)}


def lower_node(e: Emitter, node: Node, inputs: Sequence[Tensor], is_output: bool = False) -> Tensor:
    operator, first = OPERATORS[node.operator], len(e.steps)
    count = len(inputs) if operator.tensors is None else operator.tensors
    e.label, e.dtype, e.is_output = node.label, node.dtype, is_output
    with blaming(node.label):
        result: Tensor = operator.lower(
            e, *inputs[:count], *map(e.value, inputs[count:]), **node.attributes
        )
    for position in range(first, len(e.steps)):
        e.steps[position] = e.steps[position]._replace(shape=result.shape)
    return result


def lower(
    graph: Graph, given: Sequence[Given | Array], budget: float, alike: Sequence[Likeness] = ()
) -> Lowered:
    """With the graph's `likenesses` it is quicker."""
    e, ends = Emitter(budget), {number for _, number in graph.outputs}
    tensors = [
        _input(value, item.dtype) if isinstance(value, Given) else e.constant(value)
        for value, item in zip(given, graph.inputs, strict=True)
    ]
    repeater = Repeater(e, lower_node)
    for number, node in enumerate(graph.nodes[len(given) :], len(given)):
        inputs = [tensors[i] for i in node.inputs]
        if alike:
            tensors.append(repeater.lower(node, alike[number], inputs))
        else:
            tensors.append(lower_node(e, node, inputs, number in ends))
    outputs = [_output(e, name, tensors[number]) for name, number in graph.outputs]
    return Lowered(
        _without_dead_steps(e.steps), tensors[: len(given)], outputs, e.strings, e.starved
    )


def _input(given: Given, dtype: np.dtype[np.generic]) -> Tensor:
    strides = dense_strides(given.shape, dtype.itemsize, given.order)
    tensor = Tensor(Buffer(0, outside=True), 0, given.shape, strides, dtype)
    tensor.buffer.size = tensor.nbytes
    return tensor


def _output(e: Emitter, name: str, x: Tensor) -> Tensor:
    """A copy into the caller's array. A later pass has most results made there instead."""
    e.label = Label(name, "output")
    with blaming(e.label):
        y = e.empty(x.shape, x.dtype)
    y.buffer.data, y.buffer.outside = None, True
    if y.size:
        e.steps.append(e.step("copy", y, x)._replace(shape=y.shape))
    return y


def _without_dead_steps(steps: list[Step]) -> list[Step]:
    """Such as those of a tensor that was wanted only for its shape."""
    needed: set[Buffer] = set()
    live = []
    for step in reversed(steps):
        if [y for y in step.results if y.buffer.outside or y.buffer in needed]:
            needed.update([source.buffer for source in step.sources])
            live.append(step)
    return live[::-1]

"""Spares the lowering of a node that is like an earlier one, so that a new input length is cheap.

The layers of a model are mostly alike. If two nodes differ only in their weights, and their inputs
only in their buffers, the second has the steps of the first, on other buffers.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .emitter import Emitter, is_small_constant
from .nodes import Graph, Node, key_of
from .operators import OPERATORS
from .steps import Layer, Step
from .tensors import Buffer, Tensor

Lower = Callable[[Emitter, Node, Sequence[Tensor], bool], Tensor]

_new = tuple.__new__  # makes a NamedTuple in half the time that calling its class takes


class Likeness(NamedTuple):
    """What is known of a node for any shapes."""

    kind: int  # the same for nodes that are alike
    layer: Layer | None  # its own, if its kind leaves that out
    is_output: bool
    constant: Tensor | None  # if it is one, and holds no strings


def likenesses(graph: Graph) -> list[Likeness]:
    kinds: dict[Hashable, int] = {}
    ends, found, e = {number for _, number in graph.outputs}, [], Emitter(0)
    for number, node in enumerate(graph.nodes):
        attributes, layer = node.attributes, _only_layer(node)
        if layer:
            attributes = attributes | {"filters": (layer.weights.shape, layer.groups)}
        key = node.operator, node.dtype, key_of(attributes), number in ends
        is_numbers = node.operator == "constant" and not node.dtype.hasobject
        constant = e.constant(attributes["value"]) if is_numbers else None
        found.append(Likeness(kinds.setdefault(key, len(kinds)), layer, number in ends, constant))
    return found


def _only_layer(node: Node) -> Layer | None:
    """A stack of matrices has several, and one that has just one may still add axes."""
    layers_of = OPERATORS[node.operator].layers if node.operator in OPERATORS else None
    if not layers_of or np.ndim(node.attributes["filters"]["weights"]) != 2:
        return None
    layer: Layer = layers_of(**node.attributes)[0]
    return layer


class _Example(NamedTuple):
    sources: list[Buffer]  # of its inputs
    made: list[Buffer]  # by its steps
    steps: list[Step]
    result: Tensor


class Repeater:
    """For one program."""

    def __init__(self, e: Emitter, lower: Lower) -> None:
        self._e, self._lower = e, lower
        self._examples: dict[Hashable, _Example] = {}

    def lower(self, node: Node, likeness: Likeness, inputs: Sequence[Tensor]) -> Tensor:
        if likeness.constant:
            return likeness.constant
        # The values of small constants count, and equal ones are one tensor.
        layouts = [x if is_small_constant(x) else (x.buffer.data is None, x[1:]) for x in inputs]
        key, e = (likeness.kind, *layouts), self._e
        if example := self._examples.get(key):
            return self._repeated(example, node, likeness.layer, inputs)
        first, particulars = len(e.steps), e.particulars
        result = self._lower(e, node, inputs, likeness.is_output)
        sources, steps = [x.buffer for x in inputs], e.steps[first:]
        shared = [x.buffer for x in inputs if not is_small_constant(x)]
        if e.particulars == particulars and len(set(shared)) == len(shared):
            made = {y.buffer: None for step in steps for y in step.results}
            self._examples[key] = _Example(sources, list(made), steps, result)
        return result

    def _repeated(
        self, example: _Example, node: Node, layer: Layer | None, inputs: Sequence[Tensor]
    ) -> Tensor:
        if not example.steps and example.result.buffer not in example.sources:
            return example.result  # such as a shape
        buffers = {old: x.buffer for old, x in zip(example.sources, inputs, strict=True)}
        for old in example.made:
            buffers[old] = Buffer(old.size)

        def moved(x: Any) -> Any:
            return x and _new(Tensor, (buffers.get(x.buffer, x.buffer), *x[1:]))

        for kind, y, x, other, params, _, shape, more in example.steps:
            own = params | {"layer": layer} if layer and "layer" in params else params
            rest = more and tuple(map(moved, more))
            fields = kind, moved(y), moved(x), moved(other), own, node.label, shape, rest
            self._e.steps.append(_new(Step, fields))
        result: Tensor = moved(example.result)
        return result

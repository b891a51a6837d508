"""A graph while an importer is building it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends.backend import Array
from .emitter import Emitter
from .lower import lower_node
from .nodes import Graph, Input, Label, Node, without_dead_nodes
from .tensors import Tensor

# A small file cannot make loading slow: it may compute only this many elements, and this many
# more for each that it holds.
BUDGET, BUDGET_FOR_EACH = 2**21, 16


class Draft:
    """Nodes that no output needs are dropped. Constants are folded on demand."""

    def __init__(self, inputs: Sequence[Input], elements: int) -> None:
        """`elements` is how many the constants in the file have."""
        self._inputs, self.elements = list(inputs), elements
        self._nodes = [Node("input", (), x.dtype, {}, Label(x.name, "input")) for x in inputs]
        self._constant = [False] * len(inputs)
        self._folded: dict[int, Tensor] = {}
        self._folder = Emitter(BUDGET + BUDGET_FOR_EACH * elements)

    def add(
        self,
        operator: str,
        inputs: Sequence[int],
        dtype: np.dtype[Any],
        label: Label,
        /,
        **more: Any,
    ) -> int:
        self._nodes.append(Node(operator, tuple(inputs), dtype, more, label))
        self._constant.append(all(self._constant[number] for number in inputs))
        return len(self._nodes) - 1

    def add_unknown(self, dtype: np.dtype[Any], label: Label) -> int:
        """Stands for a tensor that cannot be made. A draft that has one is never finished."""
        self._nodes.append(Node("input", (), dtype, {}, label))
        self._constant.append(False)
        return len(self._nodes) - 1

    def node(self, number: int) -> Node:
        return self._nodes[number]

    def is_constant(self, number: int) -> bool:
        return self._constant[number]

    def value(self, number: int) -> Array | None:
        """A view, which may repeat a few elements a great many times: `spend` before copying it.

        None if the node depends on an input, or is more than the budget allows.
        """
        node = self._nodes[number]
        if node.operator == "constant":
            return np.asarray(node.attributes["value"])
        if not self._constant[number] or not (tensor := self._fold(number)).is_constant:
            return None
        return self._folder.value(tensor)

    def spend(self, elements: int) -> None:
        self._folder.spend(elements)

    def _fold(self, number: int) -> Tensor:
        missing, waiting = set(), [number]
        while waiting:
            if (found := waiting.pop()) not in missing and found not in self._folded:
                missing.add(found)
                waiting += self._nodes[found].inputs
        for found in sorted(missing):
            node = self._nodes[found]
            self._folded[found] = lower_node(
                self._folder, node, [self._folded[i] for i in node.inputs]
            )
        return self._folded[number]

    def finish(self, outputs: Sequence[tuple[str, int]]) -> Graph:
        """The graph, with its constants folded. It keeps none of the importer's arrays."""
        nodes, needed = list(self._nodes), {number for _, number in outputs}
        for number in reversed(range(len(nodes))):
            if number not in needed:
                continue
            node, value = nodes[number], self.value(number)
            if value is not None and self._folder.affords(value.size):
                nodes[number] = Node(
                    "constant", (), node.dtype, {"value": value.copy()}, node.label
                )
            needed.update(nodes[number].inputs)
        return without_dead_nodes(Graph(self._inputs, nodes, list(outputs)))

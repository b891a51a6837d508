"""Rebuilds a graph a node at a time, and lets rules put other nodes in the place of each."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from ..._backends.backend import Array
from ..nodes import Graph, Label, Node, key_of, without_dead_nodes
from ..operators import OPERATORS

FLOAT32 = np.dtype(np.float32)


class Term:
    """A node of the new graph, as rules see it. Nodes that do the same are one term."""

    def __init__(self, rewriter: _Rewriter, number: int, node: Node, inputs: list[Term]) -> None:
        self._rewriter, self.number, self.inputs = rewriter, number, inputs
        self.dtype, self.attributes, self.label = node.dtype, node.attributes, node.label
        self.operator = node.operator
        self.name = node.attributes["function"] if node.operator == "calculate" else node.operator
        reads = node.operator != "input" and OPERATORS[node.operator].reads_elements
        # Whether its value follows from the shapes alone, and so is known before a run.
        self.is_static: bool = node.operator != "input" and (
            not reads or all(x.is_static for x in inputs)
        )

    def of(self, name: str) -> list[Term]:
        """Its inputs, if it has that operator or calculates that function. Else none."""
        return self.inputs if self.name == name else []

    def either_way(self, name: str) -> Iterator[tuple[Term, Term]]:
        """The operands of a sum or a product, in both orders."""
        if len(operands := self.of(name)) == 2:
            yield operands[0], operands[1]
            yield operands[1], operands[0]

    @property
    def constant(self) -> Array | None:
        return np.asarray(self.attributes["value"]) if self.operator == "constant" else None

    @property
    def scalar(self) -> float | None:
        value = self.constant
        return None if value is None or value.ndim or value.dtype.kind not in "fi" else value.item()

    def make(
        self, operator: str, inputs: Sequence[Term], dtype: np.dtype[Any] = FLOAT32, /, **more: Any
    ) -> Term:
        """A new node that has this one's label, or the one in `more`."""
        label = more.pop("label", self.label)
        return self._rewriter.add(Node(operator, (), dtype, more, label), list(inputs))

    def calculate(self, function: str, *operands: Term | float) -> Term:
        inputs = [x if isinstance(x, Term) else self.store(x) for x in operands]
        return self.make("calculate", inputs, function=function)

    def store(self, value: float) -> Term:
        return self.make("constant", [], value=np.array(value, FLOAT32))

    def called(self, operator: str) -> Label:
        """A label for the node that stands for a whole pattern."""
        return Label(self.label.name, operator)


# Gives the term that is to stand for this one, which is float32, or None.
Rule = Callable[[Term], "Term | None"]


class _Rewriter:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._terms: dict[Hashable, Term] = {}

    def add(self, node: Node, inputs: list[Term]) -> Term:
        node = node._replace(inputs=tuple(x.number for x in inputs))
        own = len(self.nodes) if node.operator == "input" else key_of(node.attributes)
        key = node.operator, node.inputs, node.dtype, own
        if key not in self._terms:
            self._terms[key] = Term(self, len(self.nodes), node, inputs)
            self.nodes.append(node)
        return self._terms[key]


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """A rule sees a node after its inputs have been rewritten. The first to give a term wins."""
    rewriter, terms = _Rewriter(), list[Term]()
    for node in graph.nodes:
        term = rewriter.add(node, [terms[number] for number in node.inputs])
        found = (rule(term) for rule in rules if term.dtype == FLOAT32)
        terms.append(next(filter(None, found), term))
    outputs = [(name, terms[number].number) for name, number in graph.outputs]
    return without_dead_nodes(graph._replace(nodes=rewriter.nodes, outputs=outputs))

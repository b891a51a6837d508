"""Running an operator that only models have."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._backends.backend import Array
from .._graph.nodes import Graph, Input, Label, Node
from .._graph.runner import Runner
from .._ops.context import current_backend


def run_node(operator: str, dtype: DTypeLike, *inputs: Array, **attributes: Any) -> Array:
    """`dtype` is that of the result."""
    given = [Input(str(number), x.dtype, None) for number, x in enumerate(inputs)]
    label, last = Label("", operator), len(inputs)
    nodes = [Node("input", (), x.dtype, {}, label) for x in inputs]
    nodes.append(Node(operator, tuple(range(last)), np.dtype(dtype), attributes, label))
    runner = Runner(Graph(given, nodes, [("y", last)]), current_backend())
    return runner.run({item.name: x for item, x in zip(given, inputs, strict=True)})[0]

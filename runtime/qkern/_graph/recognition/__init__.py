"""A pass over nodes: what a file spells out in small operators becomes one that has kernels.

Unlike the passes over steps it changes roundings, so it runs once, on import, and is part of what
the model means. What no rule recognises still runs as it was written.
"""

from __future__ import annotations

from ..nodes import Graph
from . import activations, attention, dynamic_layers, normalization, reshapes
from .rewriting import rewrite

# A model without any of these has only layers that are quantized statically. It seldom has much to
# do in float, and its softmax and activations there keep the bytes that they have in float64.
_SIGNS_OF_FLOATS = frozenset(
    {"matmul", "convolve", "convolve_transposed", "matmul_codes", "choose_quantization"}
)


def recognise(graph: Graph) -> Graph:
    rules = [*normalization.RULES, *dynamic_layers.RULES, *reshapes.RULES]
    if any(node.operator in _SIGNS_OF_FLOATS for node in graph.nodes):
        rules += [*activations.RULES, *attention.RULES]
    return rewrite(graph, rules)

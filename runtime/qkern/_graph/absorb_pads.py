"""A pass over nodes: a convolution pads its own input, at no cost."""

from __future__ import annotations

from contextlib import suppress

from .nodes import Graph, Node, without_dead_nodes
from .operators.padding import pairs_of
from .window import Window


def absorb_pads(graph: Graph) -> Graph:
    nodes = list(graph.nodes)
    for number, node in enumerate(nodes):
        with suppress(ValueError):  # a pad that makes no sense says so when it is lowered
            if node.operator == "conv" and len(node.inputs) == 1:  # its zero point is known
                nodes[number] = _absorbed(node, nodes)
    return without_dead_nodes(graph._replace(nodes=nodes))


def _absorbed(conv: Node, nodes: list[Node]) -> Node:
    pad, window = nodes[conv.inputs[0]], Window(**conv.attributes["window"])
    amounts = [nodes[number] for number in pad.inputs[1:]]
    if pad.operator != "pad" or window.same or any(n.operator != "constant" for n in amounts):
        return conv
    _, zero_point = conv.attributes["input"]
    if pad.attributes["mode"] != "constant" or pad.attributes["fill"] != zero_point:
        return conv
    pads, axes = (node.attributes["value"] for node in amounts)
    pairs = pairs_of(pads, axes, 2 + len(window.kernel))
    if pairs[:2] != [(0, 0), (0, 0)] or min(map(min, pairs)) < 0:
        return conv
    joined = tuple((a + c, b + d) for (a, b), (c, d) in zip(window.pads, pairs[2:], strict=True))
    attributes = conv.attributes | {"window": window._replace(pads=joined)._asdict()}
    return conv._replace(inputs=pad.inputs[:1], attributes=attributes)

"""Replaces each call of one of a model's own functions by the function's nodes."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Iterator

import onnx
import onnx.inliner

# Functions that call each other twice would let a tiny file stand for a vast one.
MOST_DEPTH, MOST_BYTES = 64, 2**24

_Name = tuple[str, str, str]


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    if not model.functions:
        return model
    _check_size(model)
    try:
        return onnx.inliner.inline_local_functions(model)
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise ValueError(f"its functions cannot be inlined: {error}") from None


def _check_size(model: onnx.ModelProto) -> None:
    bodies = {(f.domain, f.name, f.overload): f for f in model.functions}
    if len(bodies) < len(model.functions):
        raise ValueError("two of its functions have the same name")
    calls = {name: [n for n in _operators(f.node) if n in bodies] for name, f in bodies.items()}
    sizes: dict[_Name, int] = {}
    depths: dict[_Name, int] = {}
    try:
        for name in graphlib.TopologicalSorter(calls).static_order():
            sizes[name] = bodies[name].ByteSize() + sum(sizes[called] for called in calls[name])
            depths[name] = 1 + max((depths[called] for called in calls[name]), default=0)
            if depths[name] > MOST_DEPTH:
                raise ValueError(f"its functions call each other more than {MOST_DEPTH} deep")
    except graphlib.CycleError:
        raise ValueError("one of its functions calls itself") from None
    size = sum(sizes.get(name, 0) for name in _operators(model.graph.node))
    if size > (limit := MOST_BYTES + model.ByteSize()):
        raise ValueError(f"its functions' calls stand for {size} bytes, and the limit is {limit}")


def _operators(nodes: Iterable[onnx.NodeProto]) -> Iterator[_Name]:
    """Those of their branches too."""
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        yield node.domain, node.op_type, node.overload
        for attribute in node.attribute:
            waiting += (inner for graph in (attribute.g, *attribute.graphs) for inner in graph.node)

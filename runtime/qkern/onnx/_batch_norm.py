"""Folds a batch norm into the integer layer before it.

Quantization-aware training leaves one there, often behind a Div and an Add by channel. Like the
layer's own scales and bias, those are only a gain and an offset for each channel of its sums.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._backends.backend import Array
from .._graph.nodes import Node
from ._integer_layer import IntegerLayer, is_by_channel
from ._operation import Operation
from ._quantization import FLOAT32
from ._values import Missing, Stored, Value

_LAYERS = "conv", "conv_transpose", "linear"
_MOST_NODES = 16  # between the sums and the result
# What each function of a constant does to the gain and the offset.
_EFFECTS: dict[str, Callable[[Array, Array, Array], tuple[Array, Array]]] = {
    "add": lambda gain, offset, other: (gain, offset + other),
    "subtract": lambda gain, offset, other: (gain, offset - other),
    "multiply": lambda gain, offset, other: (gain * other, offset * other),
    "divide": lambda gain, offset, other: (gain / other, offset / other),
}


def folded(node: Operation, result: Stored) -> Value:
    """The result of a batch norm, whose codes come straight from a layer if they can."""
    if isinstance(result, Missing) or result.dtype != FLOAT32:
        return result
    layer, later = _back_to_sums(node, result)
    if layer is None or (line := _gain_and_offset(node, layer, later)) is None:
        return result
    attributes, (gain, offset) = dict(layer.attributes), line
    scales = (gain / attributes["input"][0]).astype(FLOAT32)
    bias = offset.astype(FLOAT32)
    if not (np.isfinite(scales).all() and np.isfinite(bias).all()):
        return result
    [number] = layer.inputs
    x = Stored(layer.label, node.draft.node(number).dtype, node.draft, number)
    if layer.operator == "linear":  # its channels are the second axis only if x is a matrix
        x = node.emit("transpose", [x], x.dtype, perm=(0, 1))
    filters = attributes.pop("filters") | {"scales": scales}
    at_the_layer = replace(node, label=layer.label)
    return IntegerLayer(at_the_layer, layer.operator, x, filters, **attributes).standing_for(
        result, bias
    )


def _back_to_sums(node: Operation, result: Stored) -> tuple[Node | None, list[Node]]:
    """The layer, if there is one, and the nodes from its floats to the result."""
    found, later = node.draft.node(result.number), list[Node]()
    while found.operator in ("scale_channels", "calculate") and len(later) < _MOST_NODES:
        later.insert(0, found)
        found = node.draft.node(found.inputs[0])
    if found.operator != "cast":
        return None, later
    layer = node.draft.node(found.inputs[0])
    fits = layer.operator in _LAYERS and len(layer.inputs) == 1 and not layer.attributes["output"]
    return layer if fits and "MatMul" not in layer.label.operator else None, later


def _gain_and_offset(node: Operation, layer: Node, later: list[Node]) -> tuple[Array, Array] | None:
    channels = len(layer.attributes["filters"]["scales"])
    spatial = len(layer.attributes.get("window", {}).get("kernel", ()))
    gain, offset = np.ones(channels), np.zeros(channels)
    for step in later:
        is_norm = step.operator == "scale_channels"
        functions = ["multiply", "add"] if is_norm else [step.attributes["function"]]
        if len(step.inputs) != 1 + len(functions) or functions[0] not in _EFFECTS:
            return None
        for function, number in zip(functions, step.inputs[1:], strict=True):
            if (other := node.draft.value(number)) is None or other.ndim > 2 + spatial:
                return None
            if is_norm:
                other = other[(..., *[None] * spatial)]
            if not is_by_channel(other, channels, spatial):
                return None
            gain, offset = _EFFECTS[function](gain, offset, other.reshape(-1))
    return gain, offset

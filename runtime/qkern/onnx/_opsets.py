"""Rewrites a node of an older opset in the newest form, which is all that lowerings know."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from ._operation import Operation
from ._quantization import INT64

_OLDEST = 7  # before it, arithmetic broadcast by other rules


class _Moved(NamedTuple):
    """An attribute that became an input."""

    name: str
    place: int
    dtype: np.dtype[Any] | None = INT64  # None for that of the first input


_AXES = [_Moved("axes", 1)]
_MOVED = {
    "Clip": [_Moved("min", 1, None), _Moved("max", 2, None)],
    "Pad": [_Moved("pads", 1), _Moved("value", 2, None)],
    "Slice": [_Moved("starts", 1), _Moved("ends", 2), _Moved("axes", 3)],
    "Split": [_Moved("split", 1)],
    "Squeeze": _AXES,
    "Unsqueeze": _AXES,
    "Upsample": [_Moved("scales", 1, np.dtype(np.float32))],
}
# What an attribute stood for before the specification had it.
_IMPLIED: dict[str, dict[str, Any]] = {
    "AveragePool": {"ceil_mode": 0},
    "DepthToSpace": {"mode": "DCR"},
    "SpaceToDepth": {"mode": "DCR"},
    "ScatterND": {"reduction": "none"},
    "MaxPool": {"ceil_mode": 0, "storage_order": 0},
    "Resize": {"keep_aspect_ratio_policy": "stretch"},
}
_FIRST_RESIZE = {"coordinate_transformation_mode": "asymmetric"}


def modernized(operator: str, opset: int, node: Operation) -> Operation:
    if opset < _OLDEST and opset < onnx.defs.get_schema(operator, _OLDEST).since_version:
        raise ValueError(f"it needs opset {_OLDEST} or later, and the model has {opset}")
    inputs, attributes = list(node.inputs), _IMPLIED.get(operator, {}) | node.attributes
    for name, index, dtype in _AXES if operator.startswith("Reduce") else _MOVED.get(operator, ()):
        if name in attributes:
            inputs += [None] * (index + 1 - len(inputs))
            value = np.array(attributes.pop(name), node.input(0).dtype if dtype is None else dtype)
            inputs[index] = node.store(value)
    if operator == "Upsample" or (operator == "Resize" and opset < 11):
        inputs.insert(1, None)  # a region of interest now comes before the scales
        attributes |= _IMPLIED["Resize"] | _FIRST_RESIZE
    # ONNX Runtime's QLinearSoftmax names the opset that it follows.
    if operator in ("Softmax", "LogSoftmax") and attributes.get("opset", opset) < 13:
        attributes["flatten"] = True
    return replace(node, inputs=inputs, attributes=attributes)

"""The normalizations, and the two kinds of softmax."""

from __future__ import annotations

from typing import Any

from .._graph.operators.numbers import FLOAT64
from ._batch_norm import folded
from ._element_types import element_type, is_float
from ._operation import Lowering, Operation
from ._quantization import FLOAT32
from ._values import Dequantized, Stored, Value


def _inputs(node: Operation) -> list[Stored]:
    return [node.floats(index).plain() for index, value in enumerate(node.inputs) if value]


def _attributes(node: Operation, *names: str) -> dict[str, Any]:
    return {name: node.attributes[name] for name in names if name in node.attributes}


def _layer_norm(node: Operation) -> list[Value]:
    inputs, axis, epsilon = _inputs(node), node.attributes["axis"], node.attributes["epsilon"]
    results: list[Value] = [
        node.emit("layer_norm", inputs, inputs[0].dtype, axis=axis, epsilon=epsilon)
    ]
    for given in (None, epsilon)[: max(node.outputs - 1, 0)]:
        if not is_float(dtype := element_type(node.attributes["stash_type"])):
            raise ValueError(f"stash_type is {dtype}; it must be a float")
        results.append(node.emit("layer_statistic", inputs[:1], dtype, axis=axis, epsilon=given))
    return results


def _rms_norm(node: Operation) -> Value:
    x, gain = _inputs(node)
    return node.emit("rms_norm", [x, gain], gain.dtype, **_attributes(node, "axis", "epsilon"))


def _group_norm(node: Operation) -> Value:
    inputs, groups = _inputs(node), node.attributes.get("num_groups")
    epsilon = node.attributes["epsilon"]
    return node.emit("group_norm", inputs, inputs[0].dtype, groups=groups, epsilon=epsilon)


def _batch_norm(node: Operation) -> Value:
    if node.attributes.get("training_mode") or node.outputs > 1:
        raise ValueError("it is in training mode")
    x, *weights = _inputs(node)
    scale, bias, mean, variance = (node.cast(value, FLOAT64) for value in weights)
    deviation = node.calculate("sqrt", node.calculate("add", variance, node.attributes["epsilon"]))
    gain = node.calculate("divide", scale, deviation)
    offset = node.calculate("subtract", bias, node.calculate("multiply", mean, gain))
    return folded(node, node.emit("scale_channels", [x, gain, offset], x.dtype))


def _lp_norm(node: Operation) -> Value:
    [x], axis = _inputs(node), node.attributes["axis"]
    return node.emit("unit_length", [x], x.dtype, axis=axis, power=node.choice("p", [1, 2]))


def _softmax(node: Operation) -> Value:
    x, axes = node.floats(0), _attributes(node, "axis", "flatten")
    if isinstance(x, Dequantized):
        return node.emit("softmax", [x.source], FLOAT32, **axes, scale=x.quantization.scale)
    return node.emit("softmax", [x.plain()], x.dtype, **axes, scale=None)


def _log_softmax(node: Operation) -> Value:
    [x] = _inputs(node)
    return node.emit("log_softmax", [x], x.dtype, **_attributes(node, "axis", "flatten"))


LOWERINGS: dict[str, Lowering] = {
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "BatchNormalization": _batch_norm,
    "LpNormalization": _lp_norm,
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
}

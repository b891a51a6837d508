"""A layer's weights as the integer kernels take them: constant codes, scaled by output channel."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._backends.backend import Array
from .._graph.nodes import Node
from .._ops.checks import CODE_RANGES, axis_index
from ._operation import Operation
from ._quantization import FLOAT32, INT8, INT32, Quantization
from ._values import Dequantized, Parameter, Stored

# Each filter or tap may become a group, a phase or a layer, which costs this many weights' work.
_WORK_OF_A_PART = 256
_MOVES = "transpose", "reshape", "flatten", "squeeze", "unsqueeze"
_MOST_MOVES = 8


class Weights(NamedTuple):
    number: int  # of a node that stands for them
    codes: Array
    quantization: Quantization


def weights_of(node: Operation, output_axis: int) -> Weights | None:
    """The node's second input, or None if the integer kernels cannot take it."""
    value = node.input(1)
    if isinstance(value, Dequantized | Parameter):
        weights = _constant(node, value.source, value.quantization)
    else:
        weights = _moved(node, value.plain())
    if weights is None or (axis := weights.quantization.axis) is None:
        return weights
    shape = weights.codes.shape
    depthwise = shape[:2] == (node.attributes.get("group"), 1) and axis == 0
    return weights if len(shape) > 1 and (axis == output_axis % len(shape) or depthwise) else None


def _constant(node: Operation, source: Stored, quantization: Quantization) -> Weights | None:
    if not source.is_constant or source.dtype not in CODE_RANGES or quantization.block:
        return None
    codes = node.view(source, 1, "weights")
    if not codes.ndim or not codes.size:
        return None
    if quantization.axis is not None:
        axis = axis_index("axis", quantization.axis, codes.ndim)
        if quantization.scale.size != codes.shape[axis]:
            raise ValueError(f"its weights need {codes.shape[axis]} scales, or one")
        quantization = replace(quantization, axis=axis)
    return Weights(source.number, codes, quantization)


def _moved(node: Operation, floats: Stored) -> Weights | None:
    """Weights that are transposed or reshaped once dequantized. Their codes go the same way."""
    if not floats.is_constant:
        return None
    draft, moves = node.draft, list[Node]()
    origin = draft.node(floats.number)
    while origin.operator in _MOVES and len(moves) < _MOST_MOVES:
        moves.append(origin)
        origin = draft.node(origin.inputs[0])
    if origin.operator != "dequantize_along":
        return None
    source = Stored(node.label, draft.node(origin.inputs[0]).dtype, draft, origin.inputs[0])
    weights = _constant(node, source, Quantization.from_along(origin.attributes, source.dtype))
    if weights is None:
        return None
    _, codes, quantization = weights
    for move in reversed(moves):
        inputs = source.number, *move.inputs[1:]
        number = draft.add(move.operator, inputs, source.dtype, move.label, **move.attributes)
        source = Stored(move.label, source.dtype, draft, number)
        before, codes = codes.shape, node.view(source, 1, "weights")
        if quantization.axis is not None:
            if (axis := _axis_after(move, quantization.axis, before, codes.shape)) is None:
                return None
            quantization = replace(quantization, axis=axis)
    return Weights(floats.number, codes, quantization) if codes.ndim else None


def _axis_after(
    move: Node, axis: int, before: tuple[int, ...], after: tuple[int, ...]
) -> int | None:
    """None if it is split, or joined with another."""
    if move.operator == "transpose":
        order = move.attributes.get("perm") or range(len(before))[::-1]
        return [old % len(before) for old in order].index(axis)
    wanted = math.prod(before[:axis]), before[axis]
    return next((i for i, n in enumerate(after) if (math.prod(after[:i]), n) == wanted), None)


def filters_of(
    node: Operation, weights: Weights, arranged: Array, shape: tuple[int, ...], outputs: int
) -> dict[str, Any]:
    """The attribute of that name. `arranged` is a view of the codes, in the graph's order."""
    key = weights.number, arranged.shape, arranged.strides, shape
    lowest, _ = CODE_RANGES[arranged.dtype]
    if arranged.size > node.draft.elements:  # so they were made up, as by ConstantOfShape
        node.draft.spend(_WORK_OF_A_PART * math.prod(shape[:-1]))
    if key not in node.filters:
        node.draft.spend(arranged.size)
        codes = np.array(arranged, order="C").reshape(shape).view(INT8)
        codes ^= np.int8(0 if lowest else -128)
        node.filters[key] = codes
    quantization = weights.quantization
    return {
        "weights": node.filters[key],
        "scales": np.resize(np.asarray(quantization.scale, FLOAT32), outputs),
        "zero_points": np.resize(
            np.asarray(quantization.zero_point - lowest - 128, INT32), outputs
        ),
        "bias": None,
        "rounding": "onnx",
        "groups": node.attributes.get("group", 1),
    }

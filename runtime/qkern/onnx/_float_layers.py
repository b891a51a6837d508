"""Layers on plain numbers: for what a file leaves in float, and what the integer kernels lack."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._ops.checks import integer
from ._element_types import is_float
from ._operation import Operation
from ._quantization import INT64
from ._values import Stored, Value
from ._window import output_sizing, stated_window


def move_axis(node: Operation, x: Stored, source: int, destination: int) -> Stored:
    return node.emit("move_axis", [x], x.dtype, source=source, destination=destination)


def reshape(node: Operation, x: Stored, *shape: int) -> Stored:
    """A size of 0 is kept, and one of -1 takes the rest."""
    return node.emit("reshape", [x, node.store(np.array(shape, INT64))], x.dtype)


def times(node: Operation, x: Stored, factor: float) -> Stored:
    if factor == 1:
        return x
    if not is_float(x.dtype) and factor % 1:
        raise ValueError(f"it cannot multiply {x.dtype} by {factor}")
    return node.calculate("multiply", x, node.store(np.array(factor).astype(x.dtype)))


def _operands(node: Operation) -> tuple[Stored, Stored]:
    node.common_type(*(index for index, value in enumerate(node.inputs) if value))
    return node.input(0).plain(), node.input(1).plain()


def _convolution(node: Operation, operator: str, input_axis: int, **attributes: Any) -> Value:
    x, weights = _operands(node)
    groups = integer("groups", node.attributes["group"], 1)
    operands = x, move_axis(node, weights, input_axis, -1)
    y = node.emit(operator, operands, x.dtype, groups=groups, **attributes)
    if (bias := node.optional(2)) is None:
        return y
    pixels = node.calculate("add", move_axis(node, y, 1, -1), reshape(node, bias.plain(), -1))
    return move_axis(node, pixels, -1, 1)


def conv(node: Operation) -> Value:
    return _convolution(node, "convolve", 1, window=stated_window(node)._asdict())


def conv_transpose(node: Operation) -> Value:
    window = stated_window(node)
    sizing = output_sizing(node, window)
    return _convolution(node, "convolve_transposed", 0, window=window._asdict(), **sizing)


def gemm(node: Operation) -> Value:
    a, b = (
        move_axis(node, x, -1, -2) if node.attributes[flag] else x
        for x, flag in zip(_operands(node), ("transA", "transB"), strict=True)
    )
    y = times(node, node.emit("matmul", [a, b], a.dtype), node.attributes["alpha"])
    if (bias := node.optional(2)) is None or not node.attributes["beta"]:
        return y
    return node.calculate("add", y, times(node, bias.plain(), node.attributes["beta"]))


def matmul(node: Operation) -> Value:
    a, b = _operands(node)
    return node.emit("matmul", [a, b], a.dtype)

"""Operators that only move elements, and so work on codes as well as on what those stand for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .._backends.backend import Array
from .._graph.operators.resize import ORIGINS, POLICIES, ROUNDINGS
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, INT64, Quantization
from ._values import UNBOUNDED, Bounds, Deferred, Dequantized, Mapped, Stored, Value, clamped


def moved(
    node: Operation, operator: str, arguments: Sequence[Stored] = (), /, **attributes: Any
) -> Value:
    """The graph's `operator`, applied to codes if there are or will be any."""
    x = node.input(0)

    def move(source: Stored) -> Stored:
        return node.emit(operator, [source, *arguments], source.dtype, **attributes)

    if isinstance(x, Mapped):
        return x.over(move(x.source))
    if x.dtype != FLOAT32 or (isinstance(x, Stored) and x.is_constant):
        return move(x.plain())
    return Deferred(move(x.plain()), lambda output, bounds, codes: move(codes), sources=[x])


def _arguments(node: Operation, *indices: int) -> list[Stored]:
    """Inputs that may be computed as the model runs. One that is left out is empty."""
    return [(node.optional(i) or node.store(np.zeros(0, INT64))).plain() for i in indices]


def _simple(operator: str, count: int, node: Operation) -> Value:
    """`operator` takes the node's first `count` inputs, and its attributes."""
    return moved(node, operator, _arguments(node, *range(1, count)), **node.attributes)


def _split(node: Operation) -> list[Value]:
    part = partial(moved, node, "part", _arguments(node, 1), axis=node.attributes["axis"])
    return [part(count=node.outputs, index=index) for index in range(node.outputs)]


def _concat(node: Operation) -> Value:
    values = [node.input(index) for index in range(len(node.inputs))]
    dtype = node.common_type()

    def join(*parts: Stored) -> Stored:
        return node.emit("concat", parts, parts[0].dtype, axis=node.attributes["axis"])

    plain = join(*(value.plain() for value in values))
    if dtype != FLOAT32:
        return plain
    return Deferred(plain, lambda output, bounds, *codes: join(*codes), sources=values)


def _pad(node: Operation) -> Value:
    x, amounts = node.input(0), _arguments(node, 1, 3)
    mode = node.choice("mode", ["constant", "reflect", "edge", "wrap"])
    if mode != "constant":
        return moved(node, "pad", amounts, mode=mode, fill=np.zeros((), np.uint8))
    given = node.optional_constant(2, "padding value")
    fill = np.array(0 if given is None or not given.size else given.item(), x.dtype)

    def padded(source: Stored, value: Array) -> Stored:
        return node.emit("pad", [source, *amounts], source.dtype, mode=mode, fill=value)

    def make(output: Quantization, bounds: Bounds, codes: Stored) -> Stored:
        return clamped(padded(codes, output.to_codes(fill)), output, bounds)

    if isinstance(x, Dequantized) and fill in x.table:
        return x.over(padded(x.source, x.quantization.to_codes(fill)))
    if x.dtype != FLOAT32:
        return padded(x.plain(), fill)
    return Deferred(padded(x.plain(), fill), make, sources=[x], pass_on=lambda bounds: UNBOUNDED)


def _resize(node: Operation) -> Value:
    node.choice("mode", ["nearest"])
    return moved(
        node,
        "resize",
        _arguments(node, 2, 3),
        origin=node.choice("coordinate_transformation_mode", ORIGINS),
        rounding=node.choice("nearest_mode", [*ROUNDINGS, "by_scale"]),
        policy=node.choice("keep_aspect_ratio_policy", POLICIES),
        axes=node.attributes.get("axes", []),
    )


LOWERINGS: dict[str, Lowering] = {
    "Identity": lambda node: node.input(0),
    "Flatten": partial(_simple, "flatten", 1),
    "Reshape": partial(_simple, "reshape", 2),
    "Transpose": partial(_simple, "transpose", 1),
    "Squeeze": partial(_simple, "squeeze", 2),
    "Unsqueeze": partial(_simple, "unsqueeze", 2),
    "Gather": partial(_simple, "gather", 2),
    "Slice": partial(_simple, "slice", 5),
    "Split": _split,
    "Concat": _concat,
    "Pad": _pad,
    "Resize": _resize,
    "Upsample": _resize,
    "Expand": partial(_simple, "expand", 2),
    "Tile": partial(_simple, "tile", 2),
}

"""Operators that only move elements, and so work on codes as well as on what those stand for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._backends.backend import Array
from .._graph.operators.numbers import BOOL
from .._ops.checks import integer
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, INT64, Quantization
from ._shapes import shape_of
from ._values import (
    UNBOUNDED,
    Bounds,
    Deferred,
    Dequantized,
    Mapped,
    Parameter,
    Stored,
    Value,
    clamped,
)


def moved(
    node: Operation, operator: str, arguments: Sequence[Stored] = (), /, **attributes: Any
) -> Value:
    """The graph's `operator`, applied to codes if there are or will be any."""
    return _moved_by(
        lambda x: node.emit(operator, [x, *arguments], x.dtype, **attributes), node.input(0)
    )


def _moved_by(move: Callable[[Stored], Stored], x: Value) -> Value:
    if isinstance(x, Mapped):
        return x.over(move(x.source))
    if x.dtype != FLOAT32 or (isinstance(x, Stored) and x.is_constant):
        return move(x.plain())
    return Deferred(move(x.plain()), lambda output, bounds, codes: move(codes), sources=[x])


def arguments_of(node: Operation, *indices: int) -> list[Stored]:
    """Inputs that may be computed as the model runs. One that is left out is empty."""
    return [(node.optional(i) or node.store(np.zeros(0, INT64))).plain() for i in indices]


def _simple(operator: str, count: int, node: Operation) -> Value:
    """`operator` takes the node's first `count` inputs, and its attributes."""
    return moved(node, operator, arguments_of(node, *range(1, count)), **node.attributes)


def _split(node: Operation) -> list[Value]:
    part = partial(moved, node, "part", arguments_of(node, 1), axis=node.attributes["axis"])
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
    x, amounts = node.input(0), arguments_of(node, 1, 3)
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


def _gather(node: Operation) -> Value:
    x = node.input(0)
    if isinstance(x, Parameter) and x.quantization.axis is not None and not x.quantization.block:
        scaling = {name: x.quantization.along[name] for name in ("scales", "zero_points", "axis")}
        inputs = [x.source, node.input(1).plain()]
        return node.emit(
            "gather_dequantized", inputs, FLOAT32, at=node.attributes["axis"], **scaling
        )
    return _simple("gather", 2, node)


def _gather_nd(node: Operation) -> Value:
    batch_axes = node.attributes.get("batch_dims", 0)
    return moved(node, "gather_nd", arguments_of(node, 1), batch_axes=batch_axes)


def _scatter_nd(node: Operation) -> Value:
    node.choice("reduction", ["none"])
    inputs = [node.input(index).plain() for index in (0, 2, 1)]
    return node.emit("scatter_nd", inputs, node.common_type(0, 2))


def _blocks(operator: str, node: Operation) -> Value:
    """The graph's operators take channels last."""
    block = integer("blocksize", node.attributes["blocksize"], 1)
    by_channel = node.choice("mode", ["DCR", "CRD"]) == "CRD"

    def move(x: Stored) -> Stored:
        x = node.emit("transpose", [x], x.dtype, perm=[0, 2, 3, 1])
        x = node.emit(operator, [x], x.dtype, block=block, by_channel=by_channel)
        return node.emit("transpose", [x], x.dtype, perm=[0, 3, 1, 2])

    return _moved_by(move, node.input(0))


def _dropout(node: Operation) -> list[Value]:
    x, training = node.input(0), node.optional_constant(2, "training mode")
    if training is not None and training.any():
        ratio = node.optional_constant(1, "ratio")
        if ratio is None or ratio.any():
            raise ValueError("it is in training mode, whose results are random")
    if node.outputs < 2:
        return [x]
    return [x, node.emit("fill", [shape_of(node)], BOOL, value=np.ones((), BOOL))]


LOWERINGS: dict[str, Lowering] = {
    "Identity": lambda node: node.input(0),
    "Flatten": partial(_simple, "flatten", 1),
    "Reshape": partial(_simple, "reshape", 2),
    "Transpose": partial(_simple, "transpose", 1),
    "Squeeze": partial(_simple, "squeeze", 2),
    "Unsqueeze": partial(_simple, "unsqueeze", 2),
    "Gather": _gather,
    "Slice": partial(_simple, "slice", 5),
    "Split": _split,
    "Concat": _concat,
    "Pad": _pad,
    "GatherElements": partial(_simple, "gather_elements", 2),
    "GatherND": _gather_nd,
    "ScatterND": _scatter_nd,
    "DepthToSpace": partial(_blocks, "depth_to_space"),
    "SpaceToDepth": partial(_blocks, "space_to_depth"),
    "Dropout": _dropout,
    "Expand": partial(_simple, "expand", 2),
    "Tile": partial(_simple, "tile", 2),
}

"""The operators that only move elements. But for joins, they copy codes whatever their scales."""

from __future__ import annotations

from collections.abc import Container
from functools import partial
from typing import Any

import numpy as np
from tflite import MirrorPadMode

from .._ops.activations import all_codes
from .._ops.checks import CODE_RANGES
from ._operation import Lowering, Operation, keeping_codes
from ._quantization import FLOAT32, INT32, UINT8, round_away
from ._tables import activated, look_up

_MIRRORS = {MirrorPadMode.REFLECT: "reflect", MirrorPadMode.SYMMETRIC: "symmetric"}

# ---- Shapes ----


def _shape(op: Operation) -> int:
    sizes = op.emit("shape", [op.node()], np.dtype(np.int64), start=None, end=None)
    return op.emit("cast", [sizes], op.output.dtype)


def _reshape(op: Operation) -> int:
    """The shape is the second input, or else an option, or else only the result declares it."""
    if op.has_input(1) and (len(op.input(1).shape) == 1 or op.input(1).data is None):
        shape = op.node(1)
    else:
        sizes = op.options.get("NewShape") or op.output.signature
        shape = op.store([] if sizes == [0] else sizes)  # as old files write a scalar's
    return op.emit("reshape", [op.node(), shape], allowzero=1)


def _squeeze(op: Operation) -> int:
    axes = sorted(set(op.options.get("SqueezeDims", [])))
    return op.emit("squeeze", [op.node(), op.store(axes)])


def _transpose(op: Operation) -> int:
    return op.emit("transpose", [op.node()], perm=tuple(op.integers(1, "permutation")))


def _blocks(operator: str, op: Operation) -> int:
    return op.emit(operator, [op.node()], block=op.sizes("BlockSize")[0])


# ---- Joining and splitting ----


def _parts(op: Operation, rescaled: Container[np.dtype[Any]]) -> list[int]:
    """Codes of those types are brought to the result's scale."""
    indices = range(max(len(op.inputs), 1))
    has_scale = op.progress.has_scale
    rescales = op.common_type(*indices) in rescaled and has_scale(op.output)
    return [
        _rescaled(op, index) if rescales and has_scale(op.input(index)) else op.node(index)
        for index in indices
    ]


def _rescaled(op: Operation, index: int) -> int:
    x, y = op.quantization(index), op.output_quantization
    if x == y:
        return op.node(index)
    ratio = x.scale * (np.float32(1) / y.scale)
    steps = all_codes(x.dtype).astype(FLOAT32) * ratio - np.float32(x.zero_point) * ratio
    return look_up(op, op.node(index), y.codes(round_away(steps)))


def _concatenation(op: Operation) -> int:
    return activated(op, op.emit("concat", _parts(op, CODE_RANGES), axis=op.option("Axis")))


def _pack(op: Operation) -> int:
    axis = op.option("Axis")
    parts = [op.emit("unsqueeze", [part, op.store([axis])]) for part in _parts(op, [UINT8])]
    return op.emit("concat", parts, axis=axis)


def _pieces(op: Operation, x: int, axis: int, sizes: int) -> list[int]:
    count = len(op.outputs)
    op.draft.spend(count * count)  # each piece looks at the sizes of all
    return [op.emit("piece", [x, sizes], axis=axis, count=count, index=i) for i in range(count)]


def _unpack(op: Operation) -> list[int]:
    axis = op.option("Axis")
    pieces = _pieces(op, op.node(), axis, op.store([]))
    return [op.emit("squeeze", [piece, op.store([axis])]) for piece in pieces]


# ---- Picking ----


def _strided_slice(op: Operation) -> int:
    return op.emit(
        "strided_slice",
        [op.node(index) for index in range(4)],
        open_starts=op.option("BeginMask"),
        open_ends=op.option("EndMask"),
        ellipsis=op.option("EllipsisMask"),
        new_axes=op.option("NewAxisMask"),
        dropped=op.option("ShrinkAxisMask"),
        relative=bool(op.option("Offset")),
    )


def _gather(op: Operation) -> int:
    operands, axis = [op.node(0), op.node(1)], op.option("Axis")
    if batch_axes := op.option("BatchDims"):
        return op.emit("gather_batched", operands, axis=axis, batch_axes=batch_axes)
    return op.emit("gather", operands, axis=axis)


# ---- Padding ----


def _padded(op: Operation, mode: str, fill: object) -> int:
    """An image is padded with its channels first, so that a convolution can take the pad over."""
    x, is_image = op.node(), op.input(1).shape == (4, 2)
    amounts = op.emit("transpose", [op.node(1)], perm=(1, 0))
    inputs = [op.channels_first(x) if is_image else x, amounts, op.store([0, 2, 3, 1] * is_image)]
    y = op.emit("pad", inputs, mode=mode, fill=np.array(fill, op.common_type()))
    return op.channels_last(y) if is_image else y


def _pad(op: Operation) -> int:
    if op.has_input(2):
        op.common_type(0, 2)
        if (fill := op.constant(2, "value")).size != 1:
            raise ValueError(f"it has {fill.size} values to pad with; it must have one")
        return _padded(op, "constant", fill.item())
    return _padded(op, "constant", _zero(op))


def _zero(op: Operation) -> int:
    is_quantized = op.output.dtype in CODE_RANGES and op.output.scales.size
    return op.output_quantization.zero_point if is_quantized else 0


def _space_to_batch(op: Operation) -> int:
    fill = np.array(_zero(op), op.common_type())
    return op.emit("space_to_batch", [*map(op.node, range(3))], fill=fill)


def _fill(op: Operation) -> int:
    value = np.array(op.constant(1, "value").reshape(()))
    return op.emit("fill", [op.node(0)], value.dtype, value=value)


_OF_THE_FIRST_INPUT: dict[str, Lowering] = {
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda op: op.emit("unsqueeze", [op.node(0), op.store([op.axis(1)], INT32)]),
    "TRANSPOSE": _transpose,
    "DEPTH_TO_SPACE": partial(_blocks, "depth_to_space"),
    "SPACE_TO_DEPTH": partial(_blocks, "space_to_depth"),
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": lambda op: op.emit("batch_to_space", [*map(op.node, range(3))]),
    "TILE": lambda op: op.emit("tile", [op.node(0), op.node(1)]),
    "BROADCAST_TO": lambda op: op.emit("broadcast", [op.node(0), op.node(1)]),
    "REVERSE_V2": lambda op: op.emit("reverse", [op.node(0), op.node(1)]),
    "CONCATENATION": _concatenation,
    "PACK": _pack,
    "SPLIT_V": lambda op: _pieces(op, op.node(0), op.axis(2), op.node(1)),
    "UNPACK": _unpack,
    "SLICE": lambda op: op.emit("box", [op.node(index) for index in range(3)]),
    "STRIDED_SLICE": _strided_slice,
    "GATHER": _gather,
    "GATHER_ND": lambda op: op.emit("gather_nd", [op.node(0), op.node(1)]),
    "PAD": _pad,
    "PADV2": _pad,
    "MIRROR_PAD": lambda op: _padded(op, op.choice("Mode", _MIRRORS), 0),
}
LOWERINGS = {name: keeping_codes(lowering) for name, lowering in _OF_THE_FIRST_INPUT.items()} | {
    "SPLIT": keeping_codes(lambda op: _pieces(op, op.node(1), op.axis(0), op.store([])), 1),
    "SHAPE": _shape,
    "FILL": _fill,
}

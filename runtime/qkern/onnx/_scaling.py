"""Quantizing and dequantizing, with the scale and the zero point among a node's inputs.

Constant ones for 8-bit codes become attributes, which integer operators can take over. Any others
go through the specification's formula, in plain arithmetic.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._ops.activations import all_codes
from .._ops.checks import CODE_RANGES
from ._operation import Operation
from ._quantization import FLOAT32, INT8, INT32, INT64, UINT8, Quantization, check_scales
from ._values import Missing, Stored, Value, dequantized

# By name, since NumPy has no such types of its own.
_NARROW_RANGES = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}
_CODE_TYPES = {"uint8", "int8", "uint16", "int16", *_NARROW_RANGES}
_SUPPORTED = "integers of 16 bits or fewer are supported"


def _zero_point(node: Operation, index: int, dtype: np.dtype[Any]) -> Stored | None:
    """The one that follows the scale at `index`. A narrow one becomes int8."""
    if (value := node.optional(index + 1)) is None:
        return None
    if value.dtype != dtype:
        raise node.refusal(index + 1, f"a zero point is {value.dtype}, and its tensor is {dtype}")
    return _widened(node, value.plain())


def _widened(node: Operation, codes: Stored) -> Stored:
    return node.cast(codes, INT8) if codes.dtype.name in _NARROW_RANGES else codes


def _fixed(
    node: Operation,
    index: int,
    zero_point: Stored | None,
    x: Value,
    dtype: np.dtype[Any],
    axis: int,
) -> Quantization | None:
    """None if the scale or the zero point comes with the run, or varies along several axes."""
    if not node.input(index).plain().is_constant:
        return None
    scale, block = node.constant(index, "scale"), node.attributes.get("block_size", 0)
    check_scales(scale.astype(FLOAT32), of_weights=x.plain().is_constant)
    if zero_point and not zero_point.is_constant:
        return None
    zeros = node.view(zero_point, index + 1, "zero point") if zero_point else None
    if not block and any(a is not None and a.ndim > 1 and a.size > 1 for a in (scale, zeros)):
        return None
    node.draft.spend(0 if zeros is None else zeros.size)
    return Quantization.checked(scale, zeros, dtype, axis, block)


def _aligned(node: Operation, values: Stored, x: Stored, axis: int, dtype: np.dtype[Any]) -> Stored:
    block = node.attributes.get("block_size", 0)
    return node.emit("align", [node.cast(values, dtype), x], dtype, axis=axis, block=block)


def dequantize(node: Operation, source: Stored, index: int, axis: int) -> Value:
    """To float32. The scale is input `index`, and the zero point follows it."""
    if isinstance(source, Missing):
        given = node.optional(index + 1)
        source = Missing(source.label, given.dtype if given else UINT8, node.draft)
    if source.dtype.name not in _CODE_TYPES and source.dtype != INT32:
        raise ValueError(f"its input is {source.dtype}; int32 and {_SUPPORTED}")
    zero_point, source = _zero_point(node, index, source.dtype), _widened(node, source)
    if quantization := _fixed(node, index, zero_point, source, source.dtype, axis):
        return dequantized(node.label, source, quantization)
    steps = node.cast(source, INT64)
    if zero_point:
        steps = node.calculate("subtract", steps, _aligned(node, zero_point, source, axis, INT64))
    scales = _aligned(node, node.input(index).plain(), source, axis, FLOAT32)
    return node.calculate("multiply", node.cast(steps, FLOAT32), scales)


def quantize(
    node: Operation,
    x: Value,
    index: int,
    dtype: np.dtype[Any],
    axis: int,
    precision: np.dtype[Any] = FLOAT32,
) -> Stored:
    """Likewise. `precision` is the type in which x is divided by the scale."""
    if dtype.name not in _CODE_TYPES:
        raise ValueError(f"its output is {dtype}; {_SUPPORTED}")
    zero_point = _zero_point(node, index, dtype)
    output = _fixed(node, index, zero_point, x, zero_point.dtype if zero_point else dtype, axis)
    if output and dtype in CODE_RANGES and x.dtype == precision == FLOAT32:
        if output.is_simple:
            return x.codes(output)
        return node.emit("quantize_along", [x.plain()], dtype, **output.along)
    floats = node.cast(x.plain(), precision)
    scales = _aligned(node, node.input(index).plain(), floats, axis, precision)
    steps = node.cast(node.calculate("round", node.calculate("divide", floats, scales)), FLOAT32)
    if zero_point:
        steps = node.calculate("add", steps, _aligned(node, zero_point, floats, axis, FLOAT32))
    return _saturated(node, steps, dtype)


def _saturated(node: Operation, whole_numbers: Stored, dtype: np.dtype[Any]) -> Stored:
    if dtype in CODE_RANGES:
        return node.emit("quantize", [whole_numbers], dtype, output=(1.0, 0))
    if dtype.name not in _NARROW_RANGES:
        return node.cast(whole_numbers, dtype)
    table = all_codes(INT8).clip(*_NARROW_RANGES[dtype.name]).astype(dtype)
    return node.emit("look_up_numbers", [_saturated(node, whole_numbers, INT8)], dtype, table=table)

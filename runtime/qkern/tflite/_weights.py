"""The constant operands of a layer, as the graph takes them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._backends.backend import Array
from .._ops.checks import CODE_RANGES
from ._operation import Operation
from ._quantization import FLOAT32, INT8, UINT8, channels_of

_NEXT_TO_NOTHING = 2.0**-126  # a layer takes no scale of 0, and this one gives the same codes


class Weights(NamedTuple):
    """Their first axis is that of the result's channels."""

    values: Array  # float32, or int8 codes
    scales: Array  # for each channel, like the next. Floats have neither.
    zero_points: Array

    def filters(self, bias: Array | None, rounding: str, groups: int = 1) -> dict[str, Any]:
        """The attribute of that name."""
        channels = {"scales": self.scales, "zero_points": self.zero_points, "bias": bias}
        return {"weights": self.values, **channels, "rounding": rounding, "groups": groups}


def weights_of(op: Operation, rank: int, channel_axis: int = 0, reverse: bool = False) -> Weights:
    """Input 1. `reverse` turns each filter upside down and back to front."""
    tensor = op.input(1)
    codes = op.progress.dequantized.get(tensor)
    if codes and (codes.scales.size == 1 or codes.axis == channel_axis):
        tensor, array = codes, op.value(op.progress.node_of(codes), "weights")
    else:
        array = op.constant(1, "weights")
        if array.dtype == UINT8 and op.output.dtype == FLOAT32:
            # TensorFlow 1 wrote a dynamic-range layer's int8 weights with the type uint8.
            tensor = replace(tensor, type="int8", zero_points=np.zeros(0, INT8))
            array = array.view(INT8)
    if array.ndim != rank or not array.size or (channel_axis and len(array) > 1):
        raise ValueError(f"its weights have the shape {array.shape}, which it cannot take")
    array = array.swapaxes(0, channel_axis)
    values = _shared_copy(op, array[:, ::-1, ::-1] if reverse else array)
    if values.dtype == FLOAT32:
        return Weights(values, np.empty(0), np.empty(0))

    (scales, zero_points), count = channels_of(tensor, least_scale=0), len(values)
    if scales.size not in (1, count):
        raise ValueError(f"its weights have {scales.size} scales, and {count} output channels")
    op.draft.spend(count)
    scales = np.where(scales == 0, np.float32(_NEXT_TO_NOTHING), scales)
    zero_points = zero_points - CODE_RANGES[tensor.dtype][0] - 128
    return Weights(values, np.resize(scales, count), np.resize(zero_points, count))


def _shared_copy(op: Operation, view: Array) -> Array:
    """One for all the operators that use the same bytes of the file. uint8 becomes int8."""
    key = view.ctypes.data, view.dtype, view.shape, view.strides
    if key not in op.progress.filters:
        op.draft.spend(view.size)
        copy = np.array(view, order="C")
        op.progress.filters[key] = (copy ^ 128).view(INT8) if copy.dtype == UINT8 else copy
    return op.progress.filters[key]


def bias_of(op: Operation, index: int, count: int, dtype: np.dtype[Any]) -> Array | None:
    """An int32 bias is in the units of the sums. The reference kernels ignore its own scales."""
    if not op.has_input(index):
        return None
    bias = op.constant(index, "bias")
    if bias.dtype != dtype or bias.size != count:
        raise ValueError(f"its bias is {bias.size} of {bias.dtype}; it must be {count} of {dtype}")
    return bias.flatten()

"""The operators with weights."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends.backend import Array
from .._ops.checks import CODE_RANGES
from ._operation import Lowering, Operation
from ._quantization import INT8, INT32, UINT8, channels_of

_WEIGHTS = 1  # their place among the inputs
_NEXT_TO_NOTHING = 2.0**-126  # a layer takes no scale of 0, and this one makes the same codes


class _Form(NamedTuple):
    """How an operator lays out its operands."""

    rank: int  # of the weights
    channel_axis: int = 0  # of the weights: the one with the result's channels
    source: int = 0  # this and the next are places among the inputs
    bias: int = 2


_CONV, _DEPTHWISE, _TRANSPOSED, _DENSE = _Form(4), _Form(4, 3), _Form(4, 0, 2, 3), _Form(2)


def _arranged(op: Operation, form: _Form) -> Array:
    """The weights with the result's channels first, and uint8 as int8. Operators share them."""
    weights = op.constant(_WEIGHTS, "weights")
    if weights.ndim != form.rank or not weights.size or (form.channel_axis and len(weights) > 1):
        raise ValueError(f"its weights have the shape {weights.shape}, which it cannot take")
    view = weights.swapaxes(0, form.channel_axis)
    key = view.ctypes.data, view.dtype, view.shape, view.strides
    if key not in op.progress.filters:
        op.draft.spend(view.size)
        copy = np.array(view, order="C")
        op.progress.filters[key] = (copy ^ 128).view(INT8) if copy.dtype == UINT8 else copy
    op.draft.spend(len(view))
    return op.progress.filters[key]


def _channels(op: Operation, form: _Form, count: int) -> dict[str, Array]:
    """Of the weights that `_arranged` gives."""
    tensor = op.input(_WEIGHTS)
    scales, zero_points = channels_of(tensor, least_scale=0)
    if scales.size not in (1, count):
        raise ValueError(f"its weights have {scales.size} scales, and {count} output channels")
    zero_points = zero_points - CODE_RANGES[tensor.dtype][0] - 128
    return {"scales": np.resize(scales, count), "zero_points": np.resize(zero_points, count)}


def _bias(op: Operation, form: _Form, count: int, dtype: np.dtype[Any]) -> Array | None:
    """An int32 bias is in the units of the sums. The reference kernels ignore its own scales."""
    if not op.has_input(form.bias):
        return None
    bias = op.constant(form.bias, "bias")
    if bias.dtype != dtype or bias.size != count:
        raise ValueError(f"its bias is {bias.size} of {bias.dtype}; it must be {count} of {dtype}")
    return bias.flatten()


def _layer(
    op: Operation, form: _Form, operator: str, inputs: list[int], weights: Array, **attributes: Any
) -> int:
    groups = attributes.pop("groups", 1)
    op.common_type(form.source, _WEIGHTS)
    x, y = op.quantization(form.source), op.output_quantization
    filters: dict[str, Any] = _channels(op, form, len(weights))
    # With one scale for all weights, these kernels round its product with x's to float32 first.
    if op.input(_WEIGHTS).scales.size == 1 and (form is _DENSE or x.dtype == UINT8):
        filters["scales"] *= x.scale
        x = x._replace(scale=np.float32(1))
    filters["scales"][filters["scales"] == 0] = _NEXT_TO_NOTHING
    bias = _bias(op, form, len(weights), INT32)
    filters |= {"weights": weights, "bias": bias, "rounding": "tflite", "groups": groups}
    scaling = {"input": x.pair, "output": y.pair, "bounds": y.code_bounds(op.activation)}
    return op.emit(operator, inputs, filters=filters, **scaling, **attributes)


def _groups(op: Operation, weights: Array) -> int:
    """No option gives them, and some converters leave a depthwise layer's multiplier wrong."""
    shape, (outputs, *_, each) = op.input(0).shape, weights.shape
    if len(shape) != 4 or shape[3] < 1 or shape[3] % each or outputs % (shape[3] // each):
        given = op.input(_WEIGHTS).shape
        raise ValueError(f"its input has the shape {shape}, which does not fit weights of {given}")
    return int(shape[3] // each)


def _conv(form: _Form, op: Operation) -> int:
    weights, x = _arranged(op, form), op.channels_first(op.node())
    geometry = {"window": op.window(weights.shape[1:3]), "groups": _groups(op, weights)}
    return op.channels_last(_layer(op, form, "conv", [x], weights, **geometry))


def _transpose_conv(op: Operation) -> int:
    weights, x = _arranged(op, _TRANSPOSED), op.channels_first(op.node(_TRANSPOSED.source))
    sizes = op.emit("box", [op.node(0), op.store([1]), op.store([2])])
    window = op.window(weights.shape[1:3])
    y = _layer(op, _TRANSPOSED, "conv_transpose_to", [x, sizes], weights, window=window)
    return op.channels_last(y)


def _fully_connected(op: Operation) -> int:
    op.choice("WeightsFormat", {0: "plain"})
    weights, x = _arranged(op, _DENSE), op.node()
    if not op.option("KeepNumDims"):
        x = op.emit("reshape", [x, op.store([-1, weights.shape[1]])])
    return _layer(op, _DENSE, "linear", [x], weights, least_rank=0)


LOWERINGS: dict[str, Lowering] = {
    "CONV_2D": partial(_conv, _CONV),
    "DEPTHWISE_CONV_2D": partial(_conv, _DEPTHWISE),
    "TRANSPOSE_CONV": _transpose_conv,
    "FULLY_CONNECTED": _fully_connected,
}

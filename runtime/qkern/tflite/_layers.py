"""The operators with weights. Each takes codes, or else floats, as in a dynamic-range file."""

from __future__ import annotations

from functools import partial
from typing import Any

from .._graph.window import Window
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, INT8, INT32
from ._tables import activated
from ._weights import Weights, bias_of, weights_of


def _of_codes(
    op: Operation,
    operator: str,
    inputs: list[int],
    weights: Weights,
    source: int = 0,
    bias: int = 2,
    groups: int = 1,
    **attributes: Any,
) -> int:
    """`source` and `bias` are places among the operator's inputs."""
    op.common_type(source, 1)
    x, y = op.quantization(source), op.output_quantization
    filters = weights.filters(bias_of(op, bias, len(weights.values), INT32), "tflite", groups)
    scaling = {"input": x.pair, "output": y.pair, "bounds": y.code_bounds(op.activation)}
    return op.emit(operator, inputs, filters=filters, **scaling, **attributes)


def _of_floats(op: Operation, rows: int, weights: Weights, bias: int = 2, groups: int = 1) -> int:
    """From (..., groups, a filter's inputs) to (..., groups, a group's outputs)."""
    if op.output.dtype != FLOAT32:
        raise ValueError(f"it is not supported for {op.output.dtype}")
    count = len(weights.values)
    matrix, offsets = weights.values.reshape(count, -1), bias_of(op, bias, count, FLOAT32)
    if matrix.dtype == INT8 and groups == 1:
        filters = weights._replace(values=matrix).filters(offsets, "pytorch")
        return op.emit("dynamic_linear", [rows], filters=filters, bounds=op.activation)

    op.draft.spend(matrix.size)
    if matrix.dtype == INT8:
        matrix = (matrix - weights.zero_points[:, None]).astype(FLOAT32) * weights.scales[:, None]
    # The C loop runs across the outputs, so their weights are stored side by side.
    stored = op.store(matrix.T.reshape(-1, groups, count // groups), FLOAT32)
    operands = [
        op.emit("unsqueeze", [rows, op.store([-2])]),
        op.emit("transpose", [stored], perm=(1, 2, 0)),
    ]
    y = op.emit("dot", operands)
    if offsets is not None:
        y = op.calculate("add", y, op.store(offsets.reshape(groups, -1), FLOAT32))
    return activated(op, y)


def _convolve_floats(
    op: Operation, x: int, weights: Weights, window: Any, bias: int = 2, groups: int = 1
) -> int:
    rows = op.emit("windows", [x], window=window, groups=groups)
    y = _of_floats(op, rows, weights, bias, groups)
    return op.emit("reshape", [y, op.store([0, 0, 0, len(weights.values)])])


def _groups(op: Operation, weights: Weights, is_depthwise: bool) -> int:
    """No option gives them, and some converters leave a depthwise layer's multiplier wrong.

    So the input's channels decide, unless the file leaves them to be worked out.
    """
    shape, (outputs, *_, each) = op.input(0).signature, weights.values.shape
    if len(shape) == 4 and shape[3] > 0:
        channels = shape[3]
    else:
        channels = outputs // max(op.option("DepthMultiplier"), 1) if is_depthwise else each
    if not channels or channels % each or outputs % (channels // each):
        given = op.input(1).shape
        raise ValueError(f"its input has {channels} channels, which do not fit weights of {given}")
    return int(channels // each)


def _conv(channel_axis: int, op: Operation) -> int:
    has_floats = op.takes_floats()
    weights, x = weights_of(op, 4, channel_axis), op.channels_first(op.node())
    window, groups = op.window(weights.values.shape[1:3]), _groups(op, weights, channel_axis == 3)
    if has_floats:
        return _convolve_floats(op, x, weights, window, groups=groups)
    return op.channels_last(_of_codes(op, "conv", [x], weights, groups=groups, window=window))


def _transpose_conv(op: Operation) -> int:
    """Its inputs are the result's shape, the weights, the image and the bias."""
    has_floats = op.takes_floats(2)
    weights, x = weights_of(op, 4, reverse=has_floats), op.channels_first(op.node(2))
    sizes = op.emit("box", [op.node(0), op.store([1]), op.store([2])])
    window = op.window(weights.values.shape[1:3])
    if has_floats:
        plain = Window(**window)._replace(strides=(1, 1), same=None)._asdict()
        return _convolve_floats(op, op.emit("spread", [x, sizes], window=window), weights, plain, 3)
    y = _of_codes(op, "conv_transpose_to", [x, sizes], weights, source=2, bias=3, window=window)
    return op.channels_last(y)


def _fully_connected(op: Operation) -> int:
    op.choice("WeightsFormat", {0: "plain"})
    has_floats = op.takes_floats()
    weights, x = weights_of(op, 2), op.node()
    if not op.option("KeepNumDims"):
        x = op.emit("reshape", [x, op.store([-1, weights.values.shape[1]])])
    if not has_floats:
        return _of_codes(op, "linear", [x], weights, least_rank=0)
    group = op.store([-2])
    y = _of_floats(op, op.emit("unsqueeze", [x, group]), weights)
    return op.emit("squeeze", [y, group])


def _batch_matmul(op: Operation) -> int:
    """Neither operand need be constant."""
    if not op.takes_codes(0, 1):
        raise ValueError(f"it is not supported for {op.output.dtype}")
    operands = [
        _last_axes_swapped(op, index) if op.option(adjoint) else op.node(index)
        for index, adjoint in enumerate(("AdjX", "AdjY"))
    ]
    inputs, output = (op.quantization(0).pair, op.quantization(1).pair), op.output_quantization.pair
    return op.emit(
        "matmul_codes", operands, inputs=inputs, output=output, bounds=None, rounding="tflite"
    )


def _last_axes_swapped(op: Operation, index: int) -> int:
    if (rank := len(op.input(index).signature)) < 2:
        raise ValueError(f"input {index} must have two dimensions at least, to be transposed")
    return op.emit("transpose", [op.node(index)], perm=(*range(rank - 2), rank - 1, rank - 2))


LOWERINGS: dict[str, Lowering] = {
    "CONV_2D": partial(_conv, 0),
    "DEPTHWISE_CONV_2D": partial(_conv, 3),
    "TRANSPOSE_CONV": _transpose_conv,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
}

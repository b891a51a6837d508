"""The pools, the resizes, and the operators that work along an axis."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ._operation import Lowering, Operation
from ._quantization import INT32, INT64
from ._tables import activated


def _pool(function: Callable[..., int], op: Operation) -> int:
    window = op.window(op.sizes("FilterHeight", "FilterWidth"))
    result = function(op, op.channels_first(op.node()), window=window, ceil_mode=False)
    return op.channels_last(activated(op, result))


def _maximum(op: Operation, x: int, **geometry: Any) -> int:
    op.takes_codes()
    return op.emit("max_pool", [x], **geometry)


def _average(op: Operation, x: int, **geometry: Any) -> int:
    """TFLite averages the codes as they are, whatever their scales."""
    scaling = {}
    if not op.takes_floats():
        same = op.output_quantization.pair
        scaling = {"input": same, "output": same, "rounding": "tflite"}
    return op.emit("average_pool", [x], counts_padding=False, **geometry, **scaling)


def _root_mean_square(op: Operation, x: int, **geometry: Any) -> int:
    if not op.takes_floats():
        raise ValueError(f"it is not supported for {op.output.dtype}")
    return op.calculate("sqrt", _average(op, op.calculate("multiply", x, x), **geometry))


def _reduce(operator: str, op: Operation, **scaling: Any) -> int:
    """A file may name an axis twice, from either end."""
    rank = len(op.input(0).shape)
    axes = {axis + rank if -rank <= axis < 0 else axis for axis in op.integers(1, "axes")}
    if not axes:
        return op.node()
    keep = bool(op.option("KeepDims"))
    return op.emit(operator, [op.node()], axes=sorted(axes), keep=keep, **scaling)


def _mean(op: Operation) -> int:
    if op.takes_floats():
        return _reduce("mean", op)
    x, y = op.quantization().pair, op.output_quantization.pair
    return _reduce("mean", op, input=x, output=y, rounding="tflite")


def _softmax(op: Operation) -> int:
    beta, dtype = float(op.option("Beta")), op.input(0).dtype
    if dtype.kind == "f":
        scaled = op.calculate("multiply", op.node(), op.store(beta, dtype))
        return op.emit("softmax", [op.node() if beta == 1 else scaled], axis=-1, scale=None)
    x, y = op.quantization(), op.output_quantization
    scaling = {"input": x.pair, "output": y.pair}
    return op.emit("softmax_codes", [op.node()], y.dtype, axis=-1, beta=beta, **scaling)


def _arg_max(op: Operation) -> int:
    if op.output.dtype not in (INT32, INT64):
        raise ValueError(f"its result is {op.output.dtype}; it must be int32 or int64")
    return op.emit("arg_max", [op.node()], op.output.dtype, axis=op.axis(1))


def _resize(operator: str, op: Operation) -> int:
    op.takes_floats()
    return op.emit(
        operator,
        [op.node(0), op.node(1)],
        axes=(1, 2),
        align_corners=bool(op.option("AlignCorners")),
        half_pixel=bool(op.option("HalfPixelCenters")),
    )


LOWERINGS: dict[str, Lowering] = {
    "MAX_POOL_2D": partial(_pool, _maximum),
    "AVERAGE_POOL_2D": partial(_pool, _average),
    "L2_POOL_2D": partial(_pool, _root_mean_square),
    "MEAN": _mean,
    "SOFTMAX": _softmax,
    "ARG_MAX": _arg_max,
    "RESIZE_BILINEAR": partial(_resize, "resize_bilinear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, "resize_nearest"),
}

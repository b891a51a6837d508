"""The pools, the resizes, and the operators that work along an axis."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .._ops.elementwise import UNQUANTIZED
from ._operation import Lowering, Operation, keeping_codes
from ._quantization import INT32, INT64
from ._tables import activated

_INT16_PROBABILITIES = 2.0**-16, -(2**15)  # the only scale and zero point that TFLite allows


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
        scaling = {"input": UNQUANTIZED, "output": UNQUANTIZED, "rounding": "tflite"}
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


def _sum(op: Operation) -> int:
    if not op.takes_codes():
        return _reduce("reduce", op, function="add")
    return _reduce(
        "sum_codes", op, input=op.quantization().pair, output=op.output_quantization.pair
    )


def _extreme(function: str, op: Operation) -> int:
    """It compares codes as they are."""
    op.takes_codes()
    return _reduce("reduce", op, function=function)


def _product(op: Operation) -> int:
    if op.takes_codes() or op.output.dtype.kind == "f":
        raise ValueError(f"it is not supported for {op.output.dtype}")
    return _reduce("size_product", op)


def _softmax(op: Operation) -> int:
    beta, dtype = float(op.option("Beta")), op.input(0).dtype
    if dtype.kind == "f":
        scaled = op.calculate("multiply", op.node(), op.store(beta, dtype))
        return op.emit("softmax", [op.node() if beta == 1 else scaled], axis=-1, scale=None)
    output = _INT16_PROBABILITIES if op.output.dtype == "int16" else op.output_quantization.pair
    scaling = {"input": op.quantization().pair, "output": output}
    return op.emit("softmax_codes", [op.node()], op.output.dtype, axis=-1, beta=beta, **scaling)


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
    "MAX_POOL_2D": keeping_codes(partial(_pool, _maximum)),
    "AVERAGE_POOL_2D": keeping_codes(partial(_pool, _average)),
    "L2_POOL_2D": partial(_pool, _root_mean_square),
    "MEAN": _mean,
    "SUM": _sum,
    "REDUCE_MAX": keeping_codes(partial(_extreme, "maximum")),
    "REDUCE_MIN": keeping_codes(partial(_extreme, "minimum")),
    "REDUCE_PROD": _product,
    "SOFTMAX": _softmax,
    "ARG_MAX": _arg_max,
    "RESIZE_BILINEAR": keeping_codes(partial(_resize, "resize_bilinear")),
    "RESIZE_NEAREST_NEIGHBOR": keeping_codes(partial(_resize, "resize_nearest")),
}

"""From one type to another."""

from __future__ import annotations

from .._ops.checks import CODE_RANGES
from ._fixed_point import rescale
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, channels_of
from ._tables import look_up, map_floats


def _quantize(op: Operation) -> int:
    y = op.output_quantization
    if op.input(0).dtype == FLOAT32:
        scaling = {"output": y.pair, "rounding": "tflite"}
        return map_floats(op, lambda x: op.emit("quantize", [x], y.dtype, **scaling))
    x = op.quantization()
    return look_up(op, op.node(), y.codes(rescale(x.all_steps, x.over(y))))


def _dequantize(op: Operation) -> int:
    x = op.input(0)
    if x.dtype.kind == "f":
        return op.emit("cast", [op.node()], FLOAT32)
    if x.data is not None:
        op.progress.dequantized[op.output] = x
    if x.dtype in CODE_RANGES and x.scales.size > 1:
        scales, zero_points = channels_of(x, least_scale=0)
        along = {"scales": scales, "zero_points": zero_points, "axis": x.axis, "block": 0}
        return op.emit("dequantize_along", [op.node()], FLOAT32, **along)
    return op.emit("dequantize", [op.node()], FLOAT32, input=op.quantization().pair)


LOWERINGS: dict[str, Lowering] = {
    "QUANTIZE": _quantize,
    "DEQUANTIZE": _dequantize,
    "CAST": lambda op: op.emit("cast", [op.node()], op.output.dtype),
}

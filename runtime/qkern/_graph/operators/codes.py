"""Elementwise operators on codes, and the ways between codes and floats."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..._backends.backend import Array
from ..._build.abi import CONSTANTS
from ..._ops.activations import all_codes
from ..._ops.checks import axis_index
from ..._ops.elementwise import UNQUANTIZED, Quantization
from ..._ops.layer import ROUNDINGS
from ..emitter import Emitter, leader
from ..steps import CodeBounds
from ..tensors import Tensor
from .alignment import align
from .arithmetic import paired
from .movement import gather
from .numbers import FLOAT32, INT64, calculate
from .operator import Operator

_QUANTIZING_STEPS = {"onnx": "quantize_dividing", "tflite": "quantize_away"}


def _map(
    e: Emitter,
    kind: str,
    x: Tensor,
    input: Quantization = UNQUANTIZED,
    output: Quantization = UNQUANTIZED,
    **params: Any,
) -> Tensor:
    # An output ends in C's order, and codes are cheaper to rearrange than floats.
    order = range(x.rank) if e.is_output and x.dtype.itemsize == 1 else x.order
    y, row = e.empty(x.shape, e.dtype, order), (1, 1, 1, x.size)
    source = e.dense(x, order).stored_as(row).quantized(input)
    e.emit(e.step(kind, y.stored_as(row).quantized(output), source, **params))
    return y


def _quantize(e: Emitter, x: Tensor, *, output: Quantization, rounding: str = "onnx") -> Tensor:
    """It divides by the scale, which rounds some ties otherwise than multiplying by 1 / scale."""
    return _map(e, _QUANTIZING_STEPS[rounding], x, output=output)


def _dequantize(e: Emitter, x: Tensor, *, input: Quantization) -> Tensor:
    return _map(e, "dequantize", x, input)


def _look_up(e: Emitter, x: Tensor, *, table: Array) -> Tensor:
    bounds = int(table.min()), int(table.max())
    if table.dtype == x.dtype and (table == all_codes(x.dtype).clip(*bounds)).all():
        return _map(e, "clamp", x, bounds=bounds)
    return _map(e, "lookup", x, table=table)


def _combine(
    kind: str,
    e: Emitter,
    *operands: Tensor,
    inputs: tuple[Quantization, Quantization],
    output: Quantization,
    bounds: CodeBounds,
    rounding: str | None = None,
    subtracts: bool = False,
) -> Tensor:
    """Without a `rounding` it has that of qkern.add or qkern.mul, and cannot subtract."""
    pairs = list(zip(operands, inputs, strict=True))
    params: dict[str, Any] = {"bounds": bounds}
    if leader(*operands) is not operands[0] and not subtracts:  # the result has the first's layout
        pairs.reverse()
    if rounding is not None:
        kind += "_tflite"
        params |= {"flags": ROUNDINGS[rounding] | CONSTANTS["QK_SUBTRACT"] * subtracts}
    y, (result, *sources) = paired(e, *(x.quantized(scaling) for x, scaling in pairs))
    e.emit(e.step(kind, result.quantized(output), *sources, **params))
    return y


# ---- With a scale for each index of an axis, or for each block of `block` indices ----


def _aligned(e: Emitter, values: Array, x: Tensor, axis: int | None, block: int = 0) -> Tensor:
    """Without an axis there is one value."""
    return align(e, e.constant(values), x, axis=axis or 0, block=block)


def _quantize_along(
    e: Emitter, x: Tensor, *, scales: Array, zero_points: Array, axis: int | None, block: int
) -> Tensor:
    steps = calculate(e, x, _aligned(e, scales, x, axis, block), function="divide")
    offsets = _aligned(e, zero_points.astype(FLOAT32), x, axis, block)
    codes = calculate(e, calculate(e, steps, function="round"), offsets, function="add")
    return _map(e, "quantize", codes)


def _to_floats(e: Emitter, x: Tensor, scales: Tensor, zero_points: Tensor | None) -> Tensor:
    if zero_points:
        x = calculate(e, x, zero_points, function="subtract", dtype=INT64)
    return calculate(
        e, calculate(e, x, function="cast", dtype=FLOAT32), scales, function="multiply"
    )


def _dequantize_along(
    e: Emitter, x: Tensor, *, scales: Array, zero_points: Array, axis: int | None, block: int
) -> Tensor:
    offsets = (
        _aligned(e, zero_points.astype(x.dtype), x, axis, block) if zero_points.any() else None
    )
    return _to_floats(e, x, _aligned(e, scales, x, axis, block), offsets)


def _gather_dequantized(
    e: Emitter, x: Tensor, indices: Tensor, *, at: int, scales: Array, zero_points: Array, axis: int
) -> Tensor:
    """Dequantizes only what it gathers along the axis `at`, so that a table stays codes."""
    at = axis_index("axis", at, x.rank)

    def picked(values: Array) -> Tensor:
        aligned = _aligned(e, values, x, axis)
        shape = (*[1] * (x.rank - aligned.rank), *aligned.shape)
        if shape[at] > 1:
            return gather(e, e.reshape(aligned, shape), indices, axis=at)
        return e.reshape(aligned, (*shape[:at], *[1] * indices.rank, *shape[at + 1 :]))

    offsets = picked(zero_points) if zero_points.any() else None
    return _to_floats(e, gather(e, x, indices, axis=at), picked(scales), offsets)


OPERATORS = {
    "quantize": Operator(_quantize),
    "dequantize": Operator(_dequantize),
    "quantize_along": Operator(_quantize_along),
    "dequantize_along": Operator(_dequantize_along),
    "gather_dequantized": Operator(_gather_dequantized),
    "look_up": Operator(_look_up),
    "add": Operator(partial(_combine, "add")),
    "sub": Operator(partial(_combine, "add", rounding="tflite", subtracts=True)),
    "mul": Operator(partial(_combine, "mul")),
}

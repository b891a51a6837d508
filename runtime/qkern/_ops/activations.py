"""Activations. Each is a table of 256 codes, but for relu, which is a clamp."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from .._backends.backend import DTYPES, Array, Backend
from .._backends.float_mode import in_default_float_mode
from .._build.abi import CONSTANTS
from .checks import CODE_RANGES, floats, real, scale_value, zero_point_value
from .context import current_backend
from .elementwise import Quantization, bounds_struct, map_array
from .purity import dependencies
from .quantize import quantize
from .tensor import QTensor, per_tensor, wrap

Function = Callable[[Any], Any]

_CACHED_TABLES = 1024


def relu(x: QTensor) -> QTensor:
    """max(x, 0), with the scale and zero point of `x`."""
    return clamp(x, (0.0, math.inf))


@in_default_float_mode
def sigmoid(x: QTensor) -> QTensor:
    """The result has a scale of 1/256, and the smallest code as its zero point."""
    return _activate("SIGMOID", x, 1 / 256, _smallest_code(x))


@in_default_float_mode
def hardsigmoid(x: QTensor) -> QTensor:
    """clamp(x + 3, 0, 6) / 6, quantized like `sigmoid`."""
    return _activate("HARDSIGMOID", x, 1 / 256, _smallest_code(x))


@in_default_float_mode
def tanh(x: QTensor) -> QTensor:
    """The result has a scale of 1/128, and a zero point of 128 for uint8 or 0 for int8."""
    return _activate("TANH", x, 1 / 128, _smallest_code(x) + 128)


@in_default_float_mode
def hardswish(x: QTensor, scale: float, zero_point: int) -> QTensor:
    """x * clamp(x + 3, 0, 6) / 6."""
    return _activate("HARDSWISH", x, *_checked(x, scale, zero_point))


@in_default_float_mode
def silu(x: QTensor, scale: float, zero_point: int) -> QTensor:
    """x * sigmoid(x)."""
    return _activate("SILU", x, *_checked(x, scale, zero_point))


@in_default_float_mode
def gelu(x: QTensor, scale: float, zero_point: int) -> QTensor:
    """x times the standard normal distribution at x: the exact form, not the one with tanh."""
    return _activate("GELU", x, *_checked(x, scale, zero_point))


@in_default_float_mode
def leaky_relu(
    x: QTensor,
    negative_slope: float = 0.01,
    scale: float | None = None,
    zero_point: int | None = None,
) -> QTensor:
    """x, times `negative_slope` where it is negative. The quantization defaults to that of `x`."""
    x, slope = per_tensor("x", x), real("negative_slope", negative_slope)
    if not abs(slope) < 2.0**128 - 2.0**103:
        raise ValueError(f"negative_slope is {slope}; it must be finite as a float32")
    scale = x._scale if scale is None else scale
    zero_point = x._zero_point if zero_point is None else zero_point
    return _activate("LEAKY_RELU", x, *_checked(x, scale, zero_point), slope)


@in_default_float_mode
def elementwise(function: Function, x: QTensor, scale: float, zero_point: int) -> QTensor:
    """`quantize(function(x.dequantize()), scale, zero_point)`, by way of a table.

    `function` takes a float32 array, or else one float at a time. Its table is cached until a value
    that it depends on is replaced. If one could change in place, it runs in every call.
    """
    if not callable(function):
        raise TypeError(f"function must be callable, not {type(function).__name__}")
    result = _checked(x, scale, zero_point)
    key = x._codes.dtype, (x._scale, x._zero_point), result
    if (values := dependencies(function)) is None:
        return look_up(x, function_table(function, *key), *result)
    slot = _table_slot(function, *key)
    table, earlier = slot[0]
    if table is None or list(map(id, earlier)) != list(map(id, values)):
        table = function_table(function, *key)
        slot[0] = table, values
    return look_up(x, table, *result)


# For the importers, whose arguments have been checked.


@in_default_float_mode
def clamp(x: QTensor, bounds: tuple[float, float]) -> QTensor:
    """Between real bounds, as `activation_bounds` gives them."""
    codes, same = per_tensor("x", x)._codes, (x._scale, x._zero_point)
    result = map_array(
        "qkern_clamp", codes, same, codes.dtype, same, lambda c: bounds_struct(c.backend, bounds)
    )
    return wrap(result, *same)


def all_codes(dtype: np.dtype[Any]) -> Array:
    """In the order of a table's entries."""
    return np.arange(256, dtype=np.uint8).view(dtype)


def function_table(
    function: Function, dtype: np.dtype[Any], source: Quantization, result: Quantization
) -> Array:
    values = _evaluate(function, wrap(all_codes(dtype), *source).dequantize())
    return quantize(values, *result, dtype).codes


def look_up(x: QTensor, table: Array, scale: float, zero_point: int) -> QTensor:
    """`table` is C-contiguous and has a code for each of `all_codes`. The result has its dtype."""
    source, result = (x._scale, x._zero_point), (scale, zero_point)
    codes = map_array(
        "qkern_lookup", x._codes, source, table.dtype, result, lambda call: call.address(table)
    )
    return wrap(codes, scale, zero_point)


def _smallest_code(x: QTensor) -> int:
    return CODE_RANGES[per_tensor("x", x)._codes.dtype][0]


def _checked(x: QTensor, scale: Any, zero_point: Any) -> Quantization:
    dtype = per_tensor("x", x)._codes.dtype
    return scale_value("scale", scale), zero_point_value("zero_point", zero_point, dtype)


def _activate(name: str, x: QTensor, scale: float, zero_point: int, slope: float = 0.0) -> QTensor:
    source, result = (x._scale, x._zero_point), (scale, zero_point)
    table = _named_table(current_backend(), name, slope, x._codes.dtype, source, result)
    return look_up(x, table, scale, zero_point)


@lru_cache(maxsize=_CACHED_TABLES)
def _named_table(
    backend: Backend,
    name: str,
    slope: float,
    dtype: np.dtype[Any],
    source: Quantization,
    result: Quantization,
) -> Array:
    table, call = np.empty(256, dtype), backend.call()
    call.run(
        "qkern_activation_table",
        call.struct("qkern_activation", function=CONSTANTS[f"QKERN_{name}"], negative_slope=slope),
        *(
            call.struct("qkern_tensor", dtype=DTYPES[dtype], scale=scale, zero_point=zero_point)
            for scale, zero_point in (source, result)
        ),
        call.address(table, writes=True),
    )
    return table


@lru_cache(maxsize=_CACHED_TABLES // 4)
def _table_slot(*key: object) -> list[tuple[Array | None, list[object]]]:
    """Holds a function's table, with the values that it depended on when that was made."""
    return [(None, [])]


def _evaluate(function: Function, inputs: Array) -> Array:
    # The table has codes that x may never hold, so log(-1) and its like are no cause for a warning.
    with np.errstate(all="ignore"):
        try:
            outputs = np.asarray(function(inputs.copy()))
        except (TypeError, ValueError, AttributeError):
            outputs = np.asarray(None)
        if outputs.ndim == 0:  # it takes one float at a time, or is a constant
            outputs = np.asarray([_evaluate_one(function, value) for value in inputs.tolist()])
    if outputs.shape != inputs.shape:
        raise ValueError(
            f"function gave shape {outputs.shape} for shape {inputs.shape}; it must keep the shape"
        )
    return floats("the function's result", outputs * 1 if outputs.dtype == bool else outputs)


def _evaluate_one(function: Function, value: float) -> Any:
    try:
        return function(value)
    except (ArithmeticError, ValueError) as error:
        raise ValueError(
            f"function failed at {value}: {error}; it must take every value that x could hold"
        ) from error

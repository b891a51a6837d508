"""Between floats and codes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._backend import Array
from ._checks import CODE_RANGES, axis_index, code_dtype, floats, scale_value, zero_point_value
from ._context import current_backend
from ._elementwise import UNQUANTIZED, as_stored, map_array
from ._float_mode import in_default_float_mode
from ._tensor import QTensor, parameters, wrap

_SMALLEST_SCALE = 6.1e-5
_FLOAT32 = np.dtype(np.float32)
_AXIS = 2


@in_default_float_mode
def quantize(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike | None = None,
    dtype: DTypeLike = np.uint8,
    axis: int | None = None,
) -> QTensor:
    """Round `x` to codes, per index of `axis` if one is given.

    Without a scale, one is chosen to cover the data: around `zero_point` if that is given (0 makes
    int8 weights symmetric), and else together with a zero point.
    """
    values, dtype = floats("x", x), code_dtype(dtype)
    axis = None if axis is None else axis_index("axis", axis, values.ndim)
    count = None if axis is None else values.shape[axis]
    if scale is None:
        fixed = None if zero_point is None else parameters(1.0, zero_point, dtype, count)[1]
        scale, zero_point = _cover(values, fixed, dtype, axis)
    zero_point = 0 if zero_point is None else zero_point
    if axis is None and type(scale) is float and type(zero_point) is int:  # the quick way
        scale = scale_value("scale", scale)
        zero_point = zero_point_value("zero_point", zero_point, dtype)
    else:
        scale, zero_point = parameters(scale, zero_point, dtype, count)
    if axis is None:
        codes = map_array("qkern_quantize", values, UNQUANTIZED, dtype, (scale, zero_point))
    else:
        codes = _map_along("qkern_quantize", values, dtype, axis, scale, zero_point)
    return wrap(codes, scale, zero_point, axis)


@in_default_float_mode
def dequantize(x: QTensor) -> Array:
    if x._axis is None:
        source = x._scale, x._zero_point
        return map_array("qkern_dequantize", x._codes, source, _FLOAT32, UNQUANTIZED)
    return _map_along("qkern_dequantize", x._codes, _FLOAT32, x._axis, x._scale, x._zero_point)


def _around(stored: Array, position: int) -> tuple[int, ...]:
    """The shape of a C tensor whose dimension `_AXIS` is the one at `position`."""
    shape = stored.shape
    return 1, math.prod(shape[:position]), shape[position], math.prod(shape[position + 1 :])


def _map_along(
    function: str, x: Array, dtype: np.dtype[Any], axis: int, scales: Any, zero_points: Any
) -> Array:
    backend = current_backend()
    backend.require_room("the result", x.size * dtype.itemsize)
    stored, back = as_stored(backend, x)
    y, shape, call = np.empty(stored.shape, dtype), _around(stored, back[axis]), backend.call()
    addresses = {"scales": call.address(scales), "zero_points": call.address(zero_points)}
    call.run(
        function,
        backend.context,
        call.tensor(stored, shape),
        call.tensor(y, shape, writes=True),
        call.struct("qkern_per_axis", dimension=_AXIS, **addresses),
    )
    return y.transpose(back)


def _range(values: Array, axis: int | None) -> tuple[Array, Array]:
    """The least and the greatest of zero and the values, as float64."""
    backend = current_backend()
    stored, back = as_stored(backend, values)
    shape = (1, 1, 1, stored.size) if axis is None else _around(stored, back[axis])
    low, high = (np.empty(shape[_AXIS], np.float32) for _ in range(2))
    call = backend.call()
    call.run(
        "qkern_range",
        backend.context,
        call.tensor(stored, shape),
        0 if axis is None else call.struct("qkern_per_axis", dimension=_AXIS),
        call.address(low, writes=True),
        call.address(high, writes=True),
    )
    return low.astype(np.float64), high.astype(np.float64)


def _cover(
    values: Array, zero_point: Any, dtype: np.dtype[Any], axis: int | None
) -> tuple[Any, Any]:
    low, high = _range(values, axis)
    least, most = CODE_RANGES[dtype]
    if zero_point is None:
        scale = (high - low) / 255
    else:
        # No scale covers a side that has no codes, so its values must not coarsen the other's.
        above, below = (np.where(n, n, np.inf) for n in (most - zero_point, zero_point - least))
        scale = np.maximum(high / above, -low / below)
    with np.errstate(divide="ignore", over="ignore"):
        scale = np.where(np.isinf(1 / scale.astype(np.float32)), 0.1, scale)
    if zero_point is not None:
        return scale, zero_point
    low = np.where(scale < _SMALLEST_SCALE, low * (_SMALLEST_SCALE / scale), low)
    scale = np.maximum(scale, _SMALLEST_SCALE)
    return scale, np.rint(-low / scale).astype(np.int32) + least

"""Between floats and codes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._backend import Array
from ._checks import CODE_RANGES, axis_index, code_dtype, floats
from ._tensor import QTensor, parameters, wrap

__all__ = ["quantize"]

_SMALLEST_SCALE = 6.1e-5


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
    scale, zero_point = parameters(scale, 0 if zero_point is None else zero_point, dtype, count)
    low, high = CODE_RANGES[dtype]
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.rint(values * (1 / _spread(scale, values.ndim, axis).astype(np.float32)))
    codes = np.maximum(np.fmin(steps + _spread(zero_point, values.ndim, axis), high), low)
    return wrap(np.asarray(codes).astype(dtype), scale, zero_point, axis)


def dequantize(x: QTensor) -> Array:
    scale, zero_point = (_spread(v, x.codes.ndim, x.axis) for v in (x.scale, x.zero_point))
    return np.asarray((x.codes - zero_point).astype(np.float32) * scale.astype(np.float32))


def _spread(values: Any, rank: int, axis: int | None) -> Array:
    return np.reshape(values, [-1 if i == axis else 1 for i in range(rank)])


def _cover(
    values: Array, zero_point: Any, dtype: np.dtype[Any], axis: int | None
) -> tuple[Any, Any]:
    others = tuple(i for i in range(values.ndim) if i != axis)
    low = values.min(others, initial=0).astype(np.float64)
    high = values.max(others, initial=0).astype(np.float64)
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise ValueError("x holds NaN or infinity, so no scale can be chosen for it")
    least, most = CODE_RANGES[dtype]
    if zero_point is None:
        scale = (high - low) / 255
    else:
        above, below = np.maximum(most - zero_point, 1), np.maximum(zero_point - least, 1)
        scale = np.maximum(high / above, -low / below)
    with np.errstate(divide="ignore", over="ignore"):
        scale = np.where(np.isinf(1 / scale.astype(np.float32)), 0.1, scale)
    if zero_point is not None:
        return scale, zero_point
    return np.maximum(scale, _SMALLEST_SCALE), np.rint(-low / scale).astype(np.int32) + least

"""Quantizing floats, and choosing a scale for them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._backends.backend import Array
from .._backends.float_mode import in_default_float_mode
from .checks import CODE_RANGES, axis_index, code_dtype, floats, scale_value, zero_point_value
from .conversion import to_codes, value_range
from .tensor import QTensor, parameters, wrap

_SMALLEST_SCALE = 6.1e-5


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
    return wrap(to_codes(values, dtype, scale, zero_point, axis), scale, zero_point, axis)


def _cover(
    values: Array, zero_point: Any, dtype: np.dtype[Any], axis: int | None
) -> tuple[Any, Any]:
    low, high = value_range(values, axis)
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

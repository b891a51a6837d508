"""The C library's conversions between floats and codes, on plain arrays in any layout."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._backends.backend import Array
from .context import current_backend
from .elementwise import UNQUANTIZED, as_stored, map_array

_FLOAT32 = np.dtype(np.float32)
_AXIS = 2


def to_codes(
    values: Array, dtype: np.dtype[Any], scale: Any, zero_point: Any, axis: int | None
) -> Array:
    if axis is None:
        return map_array("qkern_quantize", values, UNQUANTIZED, dtype, (scale, zero_point))
    return _map_along("qkern_quantize", values, dtype, axis, scale, zero_point)


def to_floats(codes: Array, scale: Any, zero_point: Any, axis: int | None) -> Array:
    if axis is None:
        return map_array("qkern_dequantize", codes, (scale, zero_point), _FLOAT32, UNQUANTIZED)
    return _map_along("qkern_dequantize", codes, _FLOAT32, axis, scale, zero_point)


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


def value_range(values: Array, axis: int | None) -> tuple[Array, Array]:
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

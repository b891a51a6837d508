"""Running an elementwise C function on an array in any layout, which its result keeps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends.backend import Argument, Array, Backend, Call
from .._build.abi import record
from .context import current_backend
from .layout import Axes, dense, order_and_back

Quantization = tuple[float, int]  # a scale and a zero point

UNQUANTIZED = (1.0, 0)


def as_stored(backend: Backend, array: Array) -> tuple[Array, Axes]:
    """A C-contiguous array, a view if `array` is dense, and the transposition that restores it."""
    order, back = order_and_back(array.shape, array.strides)
    return dense(backend, array.transpose(order)), back


def bounds_struct(backend: Backend, bounds: tuple[float, float]) -> bytes:
    return record("qkern_bounds", backend.word).layout.pack(*bounds)


def map_array(
    function: str,
    x: Array,
    source: Quantization,
    dtype: np.dtype[Any],
    result: Quantization,
    last: Callable[[Call], Argument] = lambda call: 0,
) -> Array:
    """Calls `function(context, x, y, last)`."""
    backend = current_backend()
    backend.require_room("the result", x.size * dtype.itemsize)
    stored, back = as_stored(backend, x)
    y, shape, call = np.empty(stored.shape, dtype), (1, 1, 1, x.size), backend.call()
    call.run(
        function,
        backend.context,
        call.tensor(stored, shape, *source),
        call.tensor(y, shape, *result, True),
        last(call),
    )
    return y.transpose(back)

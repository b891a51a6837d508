"""Memory formats. Shapes are logically channels-first; the layout is in the strides."""

from __future__ import annotations

import numpy as np

from ._backend import Array, Backend


def dense(backend: Backend, array: Array) -> Array:
    """The array itself if it is C-contiguous, and else a copy that is."""
    if array.flags.c_contiguous:
        return array
    backend.require_room("x", array.nbytes)
    return np.ascontiguousarray(array)

"""Keeps the caller's rounding mode and flush-to-zero from reaching our Python's arithmetic.

The C library guards itself. But scales are converted and chosen here, and tables are computed.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from .native import NativeBackend

P = ParamSpec("P")
T = TypeVar("T")

# From their bits, since this module may be imported in any mode.
_DENORMAL, _NUDGE = struct.unpack("2d", struct.pack("2Q", 1, (1023 - 60) << 52))


def in_default_float_mode(function: Callable[P, T]) -> Callable[P, T]:
    """A decorator. The caller's mode is put back afterwards."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        # These sums tell the mode in a tenth of the time of a foreign call.
        if _DENORMAL + _DENORMAL and 1.0 + _NUDGE == 1.0 - _NUDGE:
            return function(*args, **kwargs)
        mode, call = ctypes.c_uint32(0), NativeBackend("portable").call()
        call.run("qkern_swap_float_mode", ctypes.addressof(mode))
        try:
            return function(*args, **kwargs)
        finally:
            call.run("qkern_swap_float_mode", ctypes.addressof(mode))

    return guarded

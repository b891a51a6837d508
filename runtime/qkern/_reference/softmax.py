"""Softmax in TFLite's fixed point. Every number is an int64 that stands for an int32."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_LARGEST = 2**31 - 1


def _fixed(real: float, fraction_bits: int = 31) -> int:
    return round(real * 2.0**fraction_bits)


def _times(a: Any, b: Any) -> Any:
    return (a * b + 2**30) >> 31


def _halved(value: Any, times: Any) -> Any:
    """Of values that are not negative."""
    return (value + (1 << times >> 1)) >> times


def _exp(x: Array) -> Array:
    """From 26 fraction bits to 31, for x up to 0: a polynomial, and a factor for each high bit."""
    quarter = 2**24
    rest = x % quarter - quarter
    t = rest * 32 + 2**28  # the distance from -1/8
    t2 = _times(t, t)
    tail = _halved(_times(_halved(_times(t2, t2), 2) + _times(t2, t), _fixed(1 / 3)) + t2, 1)
    middle = _fixed(math.exp(-1 / 8))
    result = middle + _times(middle, t + tail)
    for bit in range(7):
        factor = _fixed(math.exp(-(2**bit) / 4))
        result = np.where((rest - x) // quarter >> bit & 1, _times(result, factor), result)
    return np.where(x == 0, _LARGEST, result)


def powers(rate: float) -> Array:
    """exp(-rate * distance) for the 256 distances, with 31 fraction bits."""
    fraction, exponent = math.frexp(min(rate * 2**26, _LARGEST))
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    if rate * 2**26 <= 1:
        multiplier = exponent = 0
    stretched = np.arange(256, dtype=np.int64) << exponent
    counts = stretched <= 31 * 2**26
    return np.where(counts, _exp(_times(-stretched * counts, multiplier)), 0)


def reciprocal(total: Array) -> tuple[Array, Array]:
    """For sums with 19 fraction bits: 2^n / sum with 31, and the n that puts it in (1/2, 1]."""
    above_one = np.frexp(total.astype(np.float64))[1].astype(np.int64) - 20
    half = total << 11 - above_one
    guess = _fixed(48 / 17, 29) + _times(half, _fixed(-32 / 17, 29))
    for _ in range(3):
        guess = guess + 4 * _times(guess, 2**29 - _times(half, guess))
    return np.minimum(2 * guess, _LARGEST), above_one


def softmax(codes: Array, axis: int, rate: float, dtype: Any = None) -> Array:
    """`rate` is beta times the scale. The result has the dtype of the codes, or the one given."""
    limits = np.iinfo(dtype or codes.dtype)
    wide = codes.astype(np.int64)
    terms = powers(rate)[wide.max(axis, keepdims=True, initial=-128) - wide]
    total = _halved(terms, 12).sum(axis, keepdims=True).clip(2**19, _LARGEST)
    factor, above_one = reciprocal(total)
    steps = _halved(_times(terms, factor), above_one + 31 - limits.bits)
    return np.asarray(np.minimum(steps + limits.min, limits.max), limits.dtype)

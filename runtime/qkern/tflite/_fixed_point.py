"""The integer arithmetic with which TFLite computes functions of codes. Tables are made with it.

A number with `n` integer bits is an int32 that stands for itself over 2^(31 - n). Here the numbers
are kept in int64 arrays, so that a result is seen to overflow, and saturates.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._backends.backend import Array

_ONE = 2**31 - 1  # as near as a number without integer bits comes
# exp(-1/8), and exp(-2^i) for i from -2 to 4, without integer bits.
_EXP_OF_EIGHTH = 1895147668
_EXP_OF_POWERS = 1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242


def split_multiplier(real: float) -> tuple[int, int]:
    """A fraction of 31 bits, and the power of two to multiply it by."""
    if not math.isfinite(real):
        raise ValueError("the ratio of its scales is not finite")
    fraction, exponent = math.frexp(real)
    whole = math.floor(fraction * 2**31 + 0.5)
    if whole == 2**31:
        whole, exponent = 2**30, exponent + 1
    return (whole, exponent) if exponent >= -31 else (0, 0)


def saturate(x: Any, bits: int = 32) -> Array:
    return np.asarray(np.clip(x, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1))


def multiply(a: Any, b: Any, bits: int = 32) -> Array:
    """The integer bits of the two add up. Halves round up."""
    return saturate((a * b + 2 ** (bits - 2)) >> (bits - 1), bits)


def shift_left(x: Array, count: int, bits: int = 32) -> Array:
    return saturate(x << min(count, bits - 1), bits)


def shift_right(x: Array, count: int) -> Array:
    """Halves round away from zero."""
    return np.asarray(np.sign(x) * ((abs(x) + (1 << count >> 1)) >> count))


def rescale(x: Array, real: float) -> Array:
    """x * real, rounded twice."""
    fraction, exponent = split_multiplier(abs(real))
    result = shift_right(multiply(shift_left(x, max(exponent, 0)), fraction), max(-exponent, 0))
    return -result if real < 0 else result


def _exp_of_negative(x: Array, integer_bits: int) -> Array:
    """A series for the part above -1/4, times a constant for each higher bit."""
    quarter = 1 << (29 - integer_bits)
    small = (x & (quarter - 1)) - quarter
    t = shift_left(small, integer_bits) + 2**28  # the series is about -1/8
    square = multiply(t, t)
    higher = shift_right(multiply(square, square), 2) + multiply(square, t)
    terms = shift_right(multiply(higher, round(2**31 / 3)) + square, 1)
    result = _EXP_OF_EIGHTH + multiply(_EXP_OF_EIGHTH, t + terms)
    for i, factor in enumerate(_EXP_OF_POWERS[: integer_bits + 2]):
        result = np.where((small - x) & (quarter << i), multiply(result, factor), result)
    return np.where(x == 0, _ONE, result)


def _two_over_one_plus(x: Array) -> Array:
    """With two integer bits, by three steps of Newton's method."""
    half = (x + _ONE + 1) >> 1
    guess = round(48 / 17 * 2**29) + multiply(half, round(-32 / 17 * 2**29))
    for _ in range(3):
        guess = guess + shift_left(multiply(guess, 2**29 - multiply(half, guess)), 2)
    return np.asarray(guess)


def logistic(x: Array) -> Array:
    """From four integer bits to none."""
    upper = shift_left(_two_over_one_plus(_exp_of_negative(-abs(x), 4)), 1)
    return np.select([x > 0, x < 0], [upper, _ONE - upper], 2**30)


def tanh(x: Array) -> Array:
    """From four integer bits to none. Read with five, the same bits are twice as much."""
    size = shift_left(_two_over_one_plus(_exp_of_negative(-abs(x), 5)) - 2**29, 2)
    return np.asarray(np.sign(x) * size)

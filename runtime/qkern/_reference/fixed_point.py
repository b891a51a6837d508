"""TFLite's arithmetic on codes. Where its int32 would wrap, this saturates."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .basics import Array, f32, saturate

Operand = tuple[Array, float, int]  # codes, scale and zero point
Bounds = tuple[float, float]


def _round_away(values: ArrayLike) -> Array:
    whole = np.trunc(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(whole + np.sign(values) * (np.abs(values - whole) >= 0.5))


def _divide_toward_zero(dividend: Array, divisor: ArrayLike) -> Array:
    return np.asarray(np.sign(dividend) * (np.abs(dividend) // divisor))


def _int32(values: ArrayLike) -> Array:
    return np.asarray(np.clip(values, -(2**31), 2**31 - 1), np.int64)


def quantized_multiplier(real: ArrayLike) -> tuple[Array, Array]:
    """A fraction of 2^31, and an exponent."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    whole = _round_away(fraction * 2**31).astype(np.int64)
    whole, exponent = np.where(whole == 2**31, 2**30, whole), exponent + (whole == 2**31)
    return np.where(exponent < -31, 0, whole), np.where(exponent < -31, 0, exponent).astype(
        np.int64
    )


def multiply(values: ArrayLike, fraction: ArrayLike, exponent: ArrayLike) -> Array:
    left, right = np.clip(exponent, 0, 31), np.maximum(np.negative(exponent), 0)
    product = _int32(_int32(values) << left) * fraction
    high = _divide_toward_zero(product + np.where(product >= 0, 2**30, 1 - 2**30), 2**31)
    quotient, remainder = np.divmod(np.abs(high), 1 << right)
    return np.asarray(np.sign(high) * (quotient + (2 * remainder >= 1 << right)))


def scale_by(values: ArrayLike, real: ArrayLike) -> Array:
    return multiply(values, *quantized_multiplier(real))


def to_codes(
    steps: Array, dtype: np.dtype[Any], scale: float, zero_point: int, bounds: Bounds
) -> Array:
    with np.errstate(over="ignore"):
        low, high = _round_away(f32(f32(bounds) / f32(scale)))
    return saturate(np.clip(steps, low, high) + zero_point, dtype)


def layer_steps(
    sums: Array, bias: Array | None, x_scale: float, weight_scale: ArrayLike, scale: float
) -> Array:
    """Channels lie on axis 1."""
    unit = f32(weight_scale).astype(np.float64) * float(f32(x_scale))
    if bias is None or bias.dtype == np.int32:
        whole = 0 if bias is None else bias.astype(np.int64)
    else:
        whole = _int32(_round_away(f32(bias).astype(np.float64) / unit))
    steps = scale_by(np.moveaxis(sums, 1, -1) + whole, unit / float(f32(scale)))
    return np.moveaxis(steps, -1, 1)


def _centered(x: Operand) -> Array:
    return x[0].astype(np.int64) - x[2]


def add_steps(a: Operand, b: Operand, scale: float, sign: int = 1) -> Array:
    common = 2 * max(a[1], b[1])
    first, second = (scale_by(_centered(x) << 20, x[1] / common) for x in (a, b))
    return scale_by(first + sign * second, common / (2**20 * scale))


def mul_steps(a: Operand, b: Operand, scale: float) -> Array:
    return scale_by(_centered(a) * _centered(b), a[1] * b[1] / scale)


def pooled_codes(totals: Array, counts: ArrayLike) -> Array:
    """AVERAGE_POOL_2D, from the sums of the codes themselves."""
    return _divide_toward_zero(totals + np.sign(totals) * np.floor_divide(counts, 2), counts)


def mean_steps(totals: Array, counts: Array, x_scale: float, scale: float) -> Array:
    """MEAN, from the sums of the codes less their zero point."""
    fraction, exponent = quantized_multiplier(x_scale / scale)
    # NumPy 1 would shift the lone fraction in frexp's int32, which wraps.
    shift = np.minimum(np.frexp(counts)[1].astype(np.int64) - 1, 31 + exponent)
    return multiply(totals, (fraction << shift) // counts, exponent - shift)

"""Real functions from IEEE arithmetic alone. NumPy's own exp and sum vary with the CPU."""

from __future__ import annotations

import math

import numpy as np

from .._backends.backend import Array

_LN2 = 0.6931471805599453


def exp(x: Array) -> Array:
    """In float64, to about 1e-13: a Taylor series, after taking out a power of two."""
    x = np.clip(np.asarray(x, np.float64), -700, 700)
    twos = np.rint(x / _LN2)
    rest, series = x - twos * _LN2, np.ones_like(x)
    for n in range(12, 0, -1):
        series = 1 + series * rest / n
    return np.asarray(np.ldexp(series, twos.astype(np.int32)))


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + exp(-x)))


def tanh(x: Array) -> Array:
    return np.where(abs(x) < 1e-4, x, 1 - 2 / (1 + exp(2 * x)))


def erf(x: Array) -> Array:
    """By the series whose terms are all positive. Beyond 6 it is 1 in float64."""
    x = np.clip(np.asarray(x, np.float64), -6, 6)
    ratio, series = 2 * x * x, np.ones_like(x)
    for n in range(110, 0, -1):
        series = 1 + series * ratio / (2 * n + 1)
    return np.asarray(2 / math.sqrt(math.pi) * x * series * exp(-x * x))


def gelu(x: Array, approximate: str) -> Array:
    x = x.astype(np.float64)
    if approximate == "tanh":
        curve = tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    else:
        curve = erf(x / math.sqrt(2))
    return np.asarray(x / 2 * (1 + curve))


def total(x: Array, axis: int) -> Array:
    """A float64 sum that keeps its axis. A running total has only one order."""
    return np.cumsum(x, axis, np.float64).take([-1], axis)

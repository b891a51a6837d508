"""Activations, add and mul, and dynamic linear layers."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from .basics import Array, dequantize, f32, quantize, saturate

Operand = tuple[Array, float, int]  # codes, scale and zero point


def _gate(x: Array) -> Array:
    return np.asarray(np.clip(f32(x + f32(3)), 0, 6))


def _in_doubles(function: Callable[[float], float], x: Array) -> Array:
    return f32(np.vectorize(function, otypes=[np.float64])(x.astype(np.float64)))


def _exp(x: float) -> float:
    return math.exp(min(x, 700))


def _times(a: ArrayLike, b: ArrayLike) -> Array:
    """Zero times a value that overflowed is zero."""
    return f32(np.where((f32(a) == 0) | (f32(b) == 0), 0, f32(a) * f32(b)))


def activation(name: str, x: Operand, scale: float, zero_point: int, slope: float = 0) -> Array:
    dtype, real = x[0].dtype, dequantize(*x)
    with np.errstate(all="ignore"):
        if name == "sigmoid":
            steps = f32(f32(256) / f32(f32(1) + _in_doubles(_exp, -real)))
            return saturate(np.rint(steps) + zero_point, dtype)
        if name == "hardsigmoid":
            return saturate(np.rint(f32(_gate(real) / f32(6)) * 256) + zero_point, dtype)
        if name == "tanh":
            steps = f32(128 * _in_doubles(math.tanh, real))
            return saturate(np.rint(f32(steps + f32(zero_point))), dtype)
        if name == "hardswish":
            steps = _times(f32(_times(real, _gate(real)) / f32(6)), f32(1) / f32(scale))
            return saturate(np.rint(f32(steps + f32(zero_point))), dtype)
        if name == "leaky_relu":
            return quantize(np.where(real > 0, real, _times(real, slope)), scale, zero_point, dtype)
        function: Callable[[float], float] = {
            "silu": lambda v: v / (1 + _exp(-v)),
            "gelu": lambda v: v * math.erfc(-v / math.sqrt(2)) / 2,
        }[name]
        values = np.where(real == -np.inf, 0, _in_doubles(function, real))
        return quantize(values, scale, zero_point, dtype)


def _centered(x: Operand) -> Array:
    return np.asarray(x[0].astype(np.int64) - x[2])


def add(a: Operand, b: Operand, scale: float, zero_point: int) -> Array:
    ra, rb = (float(f32(x[1]) / f32(scale)) for x in (a, b))
    shift = 21 - (math.frexp(max(ra, rb))[1] - 1)
    total = _centered(a) * round(ra * 2.0**shift) + _centered(b) * round(rb * 2.0**shift)
    shift = min(shift, 40)  # the same zeros, inside int64
    return saturate(((total + 2 ** (shift - 1) - (total < 0)) >> shift) + zero_point, a[0].dtype)


def mul(a: Operand, b: Operand, scale: float, zero_point: int) -> Array:
    with np.errstate(over="ignore"):
        multiplier = f32(f32(f32(a[1]) * f32(b[1])) * f32(f32(1) / f32(scale)))
        steps = f32(f32(_centered(a) * _centered(b)) * multiplier)
    return saturate(np.rint(steps).astype(np.float64) + zero_point, a[0].dtype)


def dynamic_parameters(x: Array) -> tuple[float, int]:
    """The uint8 scale and zero point that cover x."""
    low, high = float(x.min(initial=0)), float(x.max(initial=0))
    scale = (high - low) / 255
    with np.errstate(divide="ignore", over="ignore"):
        scale = 0.1 if np.isinf(f32(1) / f32(scale)) else scale
    if scale < 6.1e-5:
        low, scale = low * (6.1e-5 / scale), 6.1e-5
    return float(f32(scale)), round(-low / scale)


def dynamic_linear(
    x: Array,
    filters: Array,
    weight_scale: ArrayLike,
    bias: ArrayLike | None = None,
    bounds: tuple[float, float] = (-math.inf, math.inf),
    per_row: bool = False,
) -> Array:
    """x is (rows, in), and the centered `filters` are (out, in)."""
    result = np.empty((len(x), len(filters)), np.float32)
    low, high = f32(bounds) + f32(0)
    whole = dynamic_parameters(x)
    for i, row in enumerate(x):
        scale, zero_point = dynamic_parameters(row) if per_row else whole
        sums = filters @ (quantize(row, scale, zero_point, np.uint8).astype(np.int64) - zero_point)
        with np.errstate(all="ignore"):
            products = np.where(sums == 0, 0, f32(sums) * f32(f32(weight_scale) * f32(scale)))
            values = f32(products) + f32(0 if bias is None else bias)
        result[i] = np.where(values < low, low, np.where(values > high, high, values))
    return result

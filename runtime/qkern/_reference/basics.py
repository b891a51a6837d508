"""Quantizing and dequantizing."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]


def f32(values: ArrayLike) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(np.float32)


def saturate(values: ArrayLike, dtype: DTypeLike) -> Array:
    """NaN gives the largest code."""
    limits = np.iinfo(np.dtype(dtype).name)
    return np.asarray(np.maximum(np.fmin(values, limits.max), limits.min)).astype(dtype)


def quantize(x: ArrayLike, scale: ArrayLike, zero_point: ArrayLike, dtype: DTypeLike) -> Array:
    with np.errstate(all="ignore"):
        steps = np.where(f32(x) == 0, 0, f32(f32(x) * f32(f32(1) / f32(scale))))
    return saturate(np.rint(steps).astype(np.float64) + np.asarray(zero_point), dtype)


def quantize_dividing(
    x: ArrayLike, scale: ArrayLike, zero_point: ArrayLike, dtype: DTypeLike
) -> Array:
    """ONNX's QuantizeLinear."""
    with np.errstate(all="ignore"):
        steps = f32(f32(x) / f32(scale))
    return saturate(np.rint(steps).astype(np.float64) + np.asarray(zero_point), dtype)


def quantize_away(x: ArrayLike, scale: ArrayLike, zero_point: ArrayLike, dtype: DTypeLike) -> Array:
    """TFLite's QUANTIZE."""
    with np.errstate(all="ignore"):
        steps = f32(f32(x) / f32(scale)).astype(np.float64)
    return saturate(np.sign(steps) * np.floor(abs(steps) + 0.5) + np.asarray(zero_point), dtype)


def dequantize(codes: Array, scale: ArrayLike, zero_point: ArrayLike) -> Array:
    with np.errstate(over="ignore"):
        return f32(f32(codes.astype(np.int32) - np.asarray(zero_point)) * f32(scale))


def clamp(codes: Array, bounds: tuple[float, float], scale: float, zero_point: int) -> Array:
    """A fused activation, from its real bounds."""
    low, high = quantize(bounds, scale, zero_point, codes.dtype)
    return np.asarray(np.clip(codes, low, high))

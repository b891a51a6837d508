"""The matrix product of two tensors of codes."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from . import fixed_point
from .basics import Array, clamp, f32, saturate
from .fixed_point import Bounds, Operand


def sums(a: Operand, b: Operand) -> Array:
    """Doubles hold every such sum exactly."""
    left, right = (codes.astype(np.float64) - zero_point for codes, _, zero_point in (a, b))
    return np.asarray(left @ right).astype(np.int64)


def matmul(
    a: Operand,
    b: Operand,
    dtype: DTypeLike,
    scale: float,
    zero_point: int,
    bounds: Bounds = (-np.inf, np.inf),
    rounding: str = "pytorch",
) -> Array:
    if rounding == "tflite":
        steps = fixed_point.scale_by(sums(a, b), a[1] * b[1] / float(f32(scale)))
        return fixed_point.to_codes(steps, np.dtype(dtype), scale, zero_point, bounds)
    with np.errstate(over="ignore", under="ignore"):
        unit = f32(f32(a[1]) * f32(b[1]))
        multiplier = f32(unit / f32(scale) if rounding == "onnx" else unit * (f32(1) / f32(scale)))
        steps = np.rint(f32(f32(sums(a, b)) * multiplier)).astype(np.float64)
    return clamp(saturate(steps + zero_point, dtype), bounds, scale, zero_point)

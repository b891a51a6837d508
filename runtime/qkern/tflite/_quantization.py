"""A tensor's scale and zero point, and what a fused activation means for its codes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .._backends.backend import Array
from .._graph.steps import CodeBounds
from .._ops.activations import all_codes
from .._ops.checks import CODE_RANGES
from ._file import Tensor

UINT8, INT8, INT32, INT64, FLOAT32, FLOAT64 = map(np.dtype, ("u1", "i1", "i4", "i8", "f4", "f8"))

Bounds = tuple[float, float]


def round_away(x: Any) -> Array:
    """To the nearest whole number, and halves away from zero. x is float32, so the sum is exact."""
    x = np.asarray(x, FLOAT64)
    return np.asarray(np.trunc(x + np.copysign(0.5, x)))


class Quantization(NamedTuple):
    """With one scale."""

    scale: np.float32
    zero_point: int
    dtype: np.dtype[Any]

    @property
    def pair(self) -> tuple[float, int]:
        """As the graph's nodes have it."""
        return float(self.scale), self.zero_point

    @property
    def all_steps(self) -> Array:
        """Every code less the zero point, in the order of a table's entries."""
        return np.asarray(all_codes(self.dtype).astype(INT64) - self.zero_point)

    @property
    def all_floats(self) -> Array:
        return np.asarray(self.all_steps.astype(FLOAT32) * self.scale)

    def over(self, other: Quantization) -> float:
        """The ratio of the scales, in float64."""
        return float(self.scale) / float(other.scale)

    def codes(self, steps: Array) -> Array:
        """Whole numbers of steps from zero, as codes. They saturate."""
        return np.asarray(np.clip(steps + self.zero_point, *CODE_RANGES[self.dtype]), self.dtype)

    def code_bounds(self, bounds: Bounds) -> CodeBounds:
        low, high = self.codes(round_away(np.array(bounds, FLOAT32) / self.scale)).tolist()
        return low, high


def channels_of(tensor: Tensor, least_scale: float = math.ulp(0)) -> tuple[Array, Array]:
    """The scales of 8-bit codes, and as many zero points."""
    scales, zero_points = tensor.scales, tensor.zero_points
    if tensor.dtype not in CODE_RANGES:
        raise ValueError(f"it takes int8 or uint8 where it is given {tensor.dtype}")
    if not scales.size or zero_points.size not in (0, 1, scales.size):
        raise ValueError(
            f"{tensor.name!r} has {scales.size} scales and {zero_points.size} zero points"
        )
    if (bad := scales[~(np.isfinite(scales) & (scales.astype(FLOAT64) >= least_scale))]).size:
        raise ValueError(f"{tensor.name!r} has the scale {bad[0]}; it must be positive and finite")
    low, high = CODE_RANGES[tensor.dtype]
    if (bad := zero_points[(zero_points < low) | (zero_points > high)]).size:
        raise ValueError(f"{tensor.name!r} is {tensor.dtype}, and has the zero point {bad[0]}")
    return scales, np.resize(zero_points, scales.size).astype(INT32)


def quantization_of(tensor: Tensor) -> Quantization:
    scales, zero_points = channels_of(tensor)
    if scales.size > 1:
        raise ValueError(f"{tensor.name!r} has {scales.size} scales, where only one is supported")
    return Quantization(scales[0], int(zero_points[0]), tensor.dtype)

"""A scale and a zero point, with ONNX's arithmetic: it divides by the scale."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends.backend import Array
from .._ops.checks import CODE_RANGES

UINT8, INT8, INT32, INT64, FLOAT32 = map(np.dtype, ("u1", "i1", "i4", "i8", "f4"))


def check_scales(scales: Array, of_weights: bool) -> None:
    """A dead channel has a scale of 0, and blocks of 4-bit weights often have negative ones."""
    any_sign = of_weights or scales.size > 1
    if (bad := scales[~(np.isfinite(scales) & ((scales > 0) | any_sign))]).size:
        raise ValueError(
            f"a scale is {bad[0]}; it must be {'positive and ' * (not any_sign)}finite"
        )


@dataclass(frozen=True)
class Quantization:
    scale: Any  # a float, or a float32 array if there is an axis
    zero_point: Any  # an int, or an int32 array
    dtype: np.dtype[Any]
    axis: int | None = None
    block: int = 0  # how many indices along the axis share a value, if they vary on other axes too

    @staticmethod
    def checked(
        scale: Array, zero_point: Array | None, dtype: np.dtype[Any], axis: int, block: int = 0
    ) -> Quantization:
        if zero_point is None:
            zero_point = np.zeros((), INT32)
        scale = scale.astype(FLOAT32)
        if scale.size == zero_point.size == 1:
            return Quantization(scale.item(), zero_point.item(), dtype)
        if 1 not in (scale.size, zero_point.size) and scale.shape != zero_point.shape:
            raise ValueError(f"a scale has shape {scale.shape}, its zero point {zero_point.shape}")
        scale, zero_point = np.broadcast_arrays(scale, zero_point.astype(INT32))
        if scale.ndim != 1 and not block:
            raise ValueError(f"a scale has shape {scale.shape}; it must have one dimension or none")
        return Quantization(scale, zero_point, dtype, axis, block)

    @staticmethod
    def from_along(attributes: dict[str, Any], dtype: np.dtype[Any]) -> Quantization:
        scales, zero_points = attributes["scales"], attributes["zero_points"]
        return Quantization(scales, zero_points, dtype, attributes["axis"], attributes["block"])

    @property
    def is_simple(self) -> bool:
        """Whether the integer operators take such codes as activations."""
        return self.axis is None and self.dtype in CODE_RANGES and self.scale > 0

    def stored_as(self, dtype: np.dtype[Any]) -> Quantization:
        """The same real values in codes of either 8-bit type."""
        shift = CODE_RANGES[dtype][0] - CODE_RANGES[self.dtype][0]
        return Quantization(self.scale, self.zero_point + shift, dtype)

    @property
    def pair(self) -> tuple[float, int]:
        """As the graph's nodes have one scale."""
        return self.scale, self.zero_point

    @property
    def along(self) -> dict[str, Any]:
        """And as they have many."""
        scales, zero_points = np.array(self.scale, FLOAT32), np.array(self.zero_point, INT32)
        return {
            "scales": scales,
            "zero_points": zero_points,
            "axis": self.axis,
            "block": self.block,
        }

    def to_codes(self, x: Array) -> Array:
        """With one scale, like `to_floats`: for tables and bounds."""
        low, high = CODE_RANGES[self.dtype]
        steps = np.rint(x / np.float32(self.scale)) + self.zero_point
        return np.asarray(np.maximum(np.fmin(steps, high), low)).astype(self.dtype)

    def to_floats(self, codes: Array) -> Array:
        steps = codes.astype(INT32) - self.zero_point
        return np.asarray(steps.astype(FLOAT32) * np.float32(self.scale))

"""A scale and a zero point, with ONNX's arithmetic: it divides by the scale."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends.backend import Array
from .._ops.checks import CODE_RANGES
from .._ops.quantize import quantize
from .._ops.tensor import QTensor, wrap

UINT8, INT8, INT32, INT64, FLOAT32 = map(np.dtype, ("u1", "i1", "i4", "i8", "f4"))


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
            zero_point = np.zeros((), dtype)
        if zero_point.dtype != dtype:
            raise ValueError(f"a zero point is {zero_point.dtype}, and its tensor is {dtype}")
        scale = scale.astype(FLOAT32)
        if (bad := scale[~(np.isfinite(scale) & (scale > 0))]).size:
            raise ValueError(f"a scale is {bad[0]}; it must be positive and finite")
        if scale.size == zero_point.size == 1:
            return Quantization(scale.item(), zero_point.item(), dtype)
        if 1 not in (scale.size, zero_point.size) and scale.shape != zero_point.shape:
            raise ValueError(f"a scale has shape {scale.shape}, its zero point {zero_point.shape}")
        scale, zero_point = np.broadcast_arrays(scale, zero_point.astype(INT32))
        if scale.ndim != 1 and not block:
            raise ValueError(f"a scale has shape {scale.shape}; it must have one dimension or none")
        return Quantization(scale, zero_point, dtype, axis, block)

    def stored_as(self, dtype: np.dtype[Any]) -> Quantization:
        """The same real values in codes of either 8-bit type."""
        shift = CODE_RANGES[dtype][0] - CODE_RANGES[self.dtype][0]
        return Quantization(self.scale, self.zero_point + shift, dtype)

    def attach(self, codes: Array) -> QTensor:
        return wrap(codes, self.scale, self.zero_point)

    def quantize(self, x: Array) -> Array:
        """With one scale. The kernel multiplies by 1 / scale, which rounds some ties otherwise."""
        return quantize(x / np.float32(self.scale), 1.0, self.zero_point, self.dtype).codes

    def dequantize(self, codes: Array) -> Array:
        return self.attach(codes).dequantize()

    def to_codes(self, x: Array) -> Array:
        """In NumPy, like `to_floats`: for tables and constants, and for many scales."""
        scale, zero_point = self._spread(x.shape)
        low, high = CODE_RANGES[self.dtype]
        steps = np.rint(x / scale) + zero_point
        return np.asarray(np.maximum(np.fmin(steps, high), low)).astype(self.dtype)

    def to_floats(self, codes: Array) -> Array:
        scale, zero_point = self._spread(codes.shape)
        return np.asarray((codes.astype(INT64) - zero_point).astype(FLOAT32) * scale)

    def _spread(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        scale, zero_point = np.asarray(self.scale, FLOAT32), np.asarray(self.zero_point, INT32)
        if self.axis is None:
            return scale, zero_point
        mismatch = f"scales of shape {scale.shape} do not fit axis {self.axis} of shape {shape}"
        if not -len(shape) <= self.axis < len(shape):
            raise ValueError(mismatch)
        axis = self.axis % len(shape)
        if self.block:
            blocks = np.arange(shape[axis]) // self.block
            if scale.shape != (*shape[:axis], -(-shape[axis] // self.block), *shape[axis + 1 :]):
                raise ValueError(mismatch)
            return scale.take(blocks, axis), zero_point.take(blocks, axis)
        if scale.size != shape[axis]:
            raise ValueError(mismatch)
        along = [-1 if i == axis else 1 for i in range(len(shape))]
        return scale.reshape(along), zero_point.reshape(along)

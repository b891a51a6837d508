"""Padding and concatenation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .basics import Array, dequantize, quantize

Source = tuple[Array, float, int]  # codes, scale and zero point


def pad(source: Source, amounts: Sequence[int], mode: str, value: float) -> Array:
    """Pads the whole of x first, and crops afterwards."""
    codes, scale, zero_point = source
    pairs = [(0, 0)] * codes.ndim
    for i in range(len(amounts) // 2):
        pairs[-1 - i] = amounts[2 * i], amounts[2 * i + 1]
    options: dict[str, Any] = {"mode": "edge" if mode == "replicate" else mode}
    if mode == "constant":
        options["constant_values"] = quantize(value, scale, zero_point, codes.dtype)
    padded = np.pad(codes, np.maximum(pairs, 0), **options)
    kept = [
        slice(max(-before, 0), size - max(-after, 0))
        for size, (before, after) in zip(padded.shape, pairs, strict=True)
    ]
    return np.asarray(padded[tuple(kept)])


def concat(sources: Sequence[Source], axis: int, scale: float, zero_point: int) -> Array:
    parts = [
        codes
        if (np.float32(old_scale), old_zero_point) == (np.float32(scale), zero_point)
        else quantize(dequantize(codes, old_scale, old_zero_point), scale, zero_point, codes.dtype)
        for codes, old_scale, old_zero_point in sources
    ]
    return np.concatenate(parts, axis)

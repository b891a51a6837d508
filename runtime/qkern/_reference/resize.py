"""Resizing the last two axes. A step is the pixels of x to one of y, or 0 to work that out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Taps = tuple[Array, Array, Array]  # the two neighbours of each position, and the second's weight

_HALF = np.float32(0.5)


def _spans(old: int, new: int, align_corners: bool) -> tuple[int, int]:
    return (old - 1, new - 1) if align_corners and new > 1 else (old, new)


def _centres(old: int, new: int, step: float, align_corners: bool, half_pixel: bool) -> Array:
    top, bottom = map(np.float32, _spans(old, new, align_corners))
    ratio = np.float32(step) if step and not align_corners else top / bottom
    return np.asarray((np.arange(new, dtype=np.float32) + _HALF * half_pixel) * ratio, np.float32)


def nearest(
    x: Array,
    size: Sequence[int],
    align_corners: bool = False,
    half_pixel: bool = False,
    steps: Sequence[float] = (0, 0),
) -> Array:
    for axis, new, step in zip((-2, -1), size, steps, strict=True):
        at = _centres(x.shape[axis], new, step, align_corners, half_pixel).astype(np.float64)
        x = x.take(np.floor(at + 0.5 * align_corners).astype(int), axis, mode="clip")
    return x


def _real_taps(old: int, new: int, step: float, align_corners: bool, half_pixel: bool) -> Taps:
    at = _centres(old, new, step, align_corners, half_pixel) - _HALF * half_pixel
    low, high = (whole(at).astype(int).clip(0, old - 1) for whole in (np.floor, np.ceil))
    return low, high, at - low.astype(np.float32)


def _stepped_taps(old: int, new: int, align_corners: bool, half_pixel: bool) -> Taps:
    """The step itself is rounded to 1024ths, so positions drift."""
    top, bottom = _spans(old, new, align_corners)
    step = (1024 * top + bottom // 2) // bottom
    at = (np.arange(new) * step + (step // 2 - 512) * half_pixel).clip(0, 1024 * (old - 1))
    return at // 1024, -(-at // 1024), at % 1024


def _corners(x: Array, rows: Taps, columns: Taps, whole: Any) -> list[Array]:
    """The four weighted neighbours, in the order in which floats are added."""
    down, across = rows[2][:, None], columns[2]
    return [
        x.take(row, -2).take(column, -1) * row_weight * column_weight
        for column, column_weight in ((columns[0], whole - across), (columns[1], across))
        for row, row_weight in ((rows[0], whole - down), (rows[1], down))
    ]


def _in_integers(x: Array, rows: Taps, columns: Taps) -> Array:
    total = np.sum(_corners(x.astype(np.int64), rows, columns, 1024), 0)
    return np.asarray(np.sign(total) * ((abs(total) + 2**19) >> 20), x.dtype)


def bilinear(
    x: Array,
    size: Sequence[int],
    align_corners: bool = False,
    half_pixel: bool = False,
    steps: Sequence[float] = (0, 0),
) -> Array:
    """qkern's own: each weight is rounded to 1024ths."""
    axes = zip(x.shape[-2:], size, steps, strict=True)
    rows, columns = (
        (low, high, np.rint(weight.clip(0, 1) * 1024).astype(np.int64))
        for low, high, weight in (_real_taps(*axis, align_corners, half_pixel) for axis in axes)
    )
    return _in_integers(x, rows, columns)


def tflite_bilinear(
    x: Array, size: Sequence[int], align_corners: bool = False, half_pixel: bool = False
) -> Array:
    axes = list(zip(x.shape[-2:], size, strict=True))
    if x.dtype == np.int8:
        return _in_integers(x, *(_stepped_taps(*axis, align_corners, half_pixel) for axis in axes))
    rows, columns = (_real_taps(*axis, 0, align_corners, half_pixel) for axis in axes)
    a, b, c, d = _corners(x.astype(np.float32), rows, columns, np.float32(1))
    return np.asarray(a + b + c + d + _HALF * (x.dtype == np.uint8)).astype(x.dtype)

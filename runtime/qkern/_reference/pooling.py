"""Pooling over the last two axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .basics import Array, f32, saturate


class Windows(NamedTuple):
    """Along one axis."""

    taps: Array  # [window][tap]: a position in the image, or -1 for none
    padded: Array  # how many of each window's taps lie in the image or its padding


def sliding_windows(
    size: int, kernel: int, stride: int, padding: Sequence[int], dilation: int, ceil_mode: bool
) -> Windows:
    before, after = padding
    steps = (size + before + after - dilation * (kernel - 1) - 1) / stride
    count = (math.ceil(steps) if ceil_mode else math.floor(steps)) + 1
    if ceil_mode and (count - 1) * stride >= size + before:
        count -= 1
    taps = np.arange(count)[:, None] * stride - before + np.arange(kernel) * dilation
    return Windows(np.where((taps >= 0) & (taps < size), taps, -1), (taps < size + after).sum(1))


def adaptive_windows(size: int, count: int) -> Windows:
    index = np.arange(count)
    starts, ends = index * size // count, -(-(index + 1) * size // count)
    taps = starts[:, None] + np.arange((ends - starts).max())
    return Windows(np.where(taps < ends[:, None], taps, -1), ends - starts)


def _positions(rows: Windows, columns: Windows, width: int) -> Array:
    """[row][column][tap] in row-major order: a position in the plane, or -1 for none."""
    down, across = rows.taps[:, None, :, None], columns.taps[None, :, None, :]
    positions = np.where((down < 0) | (across < 0), -1, down * width + across)
    return positions.reshape(*positions.shape[:2], -1)


def _gather(values: Array, positions: Array, nothing: int) -> Array:
    planes = values.reshape(*values.shape[:-2], values.shape[-2] * values.shape[-1])
    return np.where(positions < 0, nothing, planes[..., positions])


def max_pool(codes: Array, rows: Windows, columns: Windows) -> tuple[Array, Array]:
    positions = _positions(rows, columns, codes.shape[-1])
    taps = _gather(codes.astype(np.int16), positions, -1000)
    winners = taps.argmax(-1)[..., None]
    indices = np.take_along_axis(np.broadcast_to(positions, taps.shape), winners, -1)[..., 0]
    return saturate(taps.max(-1), codes.dtype), indices.astype(np.int64)


def window_sums(values: Array, rows: Windows, columns: Windows) -> tuple[Array, Array]:
    """The sum of each window's taps in the image, and their number."""
    positions = _positions(rows, columns, values.shape[-1])
    return _gather(values, positions, 0).sum(-1), (positions >= 0).sum(-1)


def average_pool(
    source: tuple[Array, float, int],
    rows: Windows,
    columns: Windows,
    count_include_pad: bool,
    scale: float,
    zero_point: int,
) -> Array:
    codes, input_scale, input_zero_point = source
    sums, taps = window_sums(codes.astype(np.int64) - input_zero_point, rows, columns)
    counts = f32(
        np.maximum(np.outer(rows.padded, columns.padded) if count_include_pad else taps, 1)
    )
    with np.errstate(all="ignore"):
        divisors = f32(scale) * counts
        divided_twice = f32(input_scale) / f32(scale) / counts
        multipliers = np.where(np.isinf(divisors), divided_twice, f32(input_scale) / divisors)
        steps = np.where(sums == 0, 0, f32(sums) * f32(multipliers))
    return saturate(np.rint(steps).astype(np.float64) + zero_point, codes.dtype)

"""Averages that round as PyTorch's do under the QNNPACK engine.

QNNPACK takes only pools of uint8, and the mean of a uint8 image. It rounds before it adds the zero
point, as our kernels do. PyTorch computes the rest itself, and rounds with the zero point added.
The two differ only for an average that lies halfway between two codes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._backends.backend import Array
from .._backends.float_mode import in_default_float_mode
from .._ops import pooling
from .._ops.checks import axis_index
from .._ops.mean import mean as mean_of_codes
from .._ops.tensor import QTensor, wrap

_VECTOR = 8  # PyTorch rounds whole vectors of a channels-last pool's channels as QNNPACK would


@in_default_float_mode
def mean(x: QTensor, dims: Sequence[int], keep: bool) -> QTensor:
    rank = len(x.shape)
    axes = sorted(axis_index("dim", axis, rank) for axis in dims or range(rank))
    count = math.prod(x.shape[axis] for axis in axes)
    if _has_no_ties(count) or (x.dtype == np.uint8 and rank == 4 and tuple(dims) == (2, 3)):
        codes = mean_of_codes(x, axes, keep, x.scale, x.zero_point).codes
    elif _divides_exactly(count):
        codes = mean_of_codes(_raw(x), axes, keep, 1.0, 0).codes
    else:
        sums = x.codes.sum(tuple(axes), np.int64, keepdims=True)
        codes = np.asarray(_rounded_quotient(sums, count), x.dtype)
        codes = codes if keep else codes.squeeze(tuple(axes))
    return _like(x, codes.ravel().reshape(codes.shape))  # with a contiguous tensor's strides


@in_default_float_mode
def avg_pool2d(x: QTensor, *geometry: Any) -> QTensor:
    """`geometry` is all the other arguments of `qkern.avg_pool2d`."""
    if x.dtype == np.uint8:
        return pooling.avg_pool2d(x, *geometry)
    # With a scale of 1 the kernel's factor is PyTorch's, the reciprocal of the window's size.
    result = pooling.avg_pool2d(wrap(x.codes, 1.0, x.zero_point), *geometry).codes
    channels_last = x.codes.ndim == 4 and x.codes.transpose(0, 2, 3, 1).flags.c_contiguous
    first = x.shape[1] // _VECTOR * _VECTOR if channels_last else 0
    if result.size and first < x.shape[-3]:
        rest = np.s_[..., first:, :, :]
        _pool_again(_like(x, x.codes[rest]), geometry, result[rest])
    return _like(x, result)


@in_default_float_mode
def adaptive_avg_pool2d(x: QTensor, output_size: Any) -> QTensor:
    if x.dtype == np.uint8:
        return pooling.adaptive_avg_pool2d(x, output_size)
    result = pooling.adaptive_avg_pool2d(_raw(x), output_size).codes
    (height, spare_rows), (width, spare_columns) = map(divmod, x.shape[-2:], result.shape[-2:])
    if spare_rows or spare_columns:
        return pooling.adaptive_avg_pool2d(x, output_size)
    if result.size and not (_has_no_ties(height * width) or _divides_exactly(height * width)):
        sums = _window_sums(x.codes, (height, width))
        result[...] = _rounded_product(sums, height, width, 0)
    return _like(x, result)


def _pool_again(x: QTensor, geometry: Sequence[Any], result: Array) -> None:
    kernel, stride, pads, ceil_mode, count_padding = geometry
    windows = pooling.windows(2, kernel, stride, pads, 1, ceil_mode, count_padding)
    padding, count = [before for before, _ in windows.padding], math.prod(windows.kernel)
    whole = not windows.ceil_mode and (windows.count_include_pad or not any(padding))
    if whole and (_has_no_ties(count) or (_divides_exactly(count) and x.zero_point % 2 == 0)):
        return
    if whole and _divides_exactly(count) and not any(padding):
        result[...] = pooling.average_pool(_raw(x), windows).codes
        return
    placement = windows.kernel, windows.stride, padding, windows.ceil_mode
    sums = _window_sums(x.codes.astype(np.int16) - x.zero_point, *placement)
    counts = _window_sizes(x.shape[-2:], *placement, windows.count_include_pad)
    result[...] = _rounded_product(sums, counts, 1, x.zero_point)


def _has_no_ties(count: int) -> bool:
    """Nor any average so near to one that float32 could take it for one."""
    return count % 2 == 1 and count < 2**13


def _divides_exactly(count: int) -> bool:
    return count & (count - 1) == 0


def _raw(x: QTensor) -> QTensor:
    return wrap(x.codes, 1.0, 0)


def _like(x: QTensor, codes: Array) -> QTensor:
    return wrap(codes, x.scale, x.zero_point)


def _window_sums(values: Array, *placement: Any) -> Array:
    """Exact, since float64 holds every such sum."""
    planes = torch.from_numpy(values.astype(np.float64))
    sums: Array = torch.nn.functional.avg_pool2d(planes, *placement, divisor_override=1).numpy()
    return sums


def _window_sizes(
    plane: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_padding: bool,
) -> Array:
    ones = np.ones((1, *plane))
    inside = _window_sums(ones, kernel, stride, padding, ceil_mode)
    if not count_padding:
        return inside
    padded = np.pad(ones, [(0, 0), *((pad, pad) for pad in padding)], constant_values=1)
    return _window_sums(padded, kernel, stride, 0, ceil_mode)[
        :, : inside.shape[1], : inside.shape[2]
    ]


def _rounded_quotient(sums: Any, count: int) -> Any:
    return np.rint(np.float32(sums) / np.float32(count))


def _rounded_product(sums: Any, first_divisor: Any, second_divisor: int, zero_point: int) -> Any:
    factor = np.float32(1) / np.float32(first_divisor) / np.float32(second_divisor)
    return np.rint(np.float32(sums) * factor + np.float32(zero_point))

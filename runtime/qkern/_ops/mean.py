"""The mean over any axes, as a global average pool."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .pooling import average_pool
from .tensor import QTensor, wrap


def mean(x: QTensor, axes: Sequence[int], keep: bool, scale: float, zero_point: int) -> QTensor:
    """`axes` count from zero. The spatial mean of a channels-last image copies nothing."""
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    sizes = [x.shape[axis] for axis in others]
    count = math.prod(x.shape[axis] for axis in axes)
    codes = x.codes.transpose(*others, *sorted(axes))
    rows = codes.reshape(math.prod(sizes[:-1]), math.prod(sizes[-1:]), 1, count)
    result = average_pool(wrap(rows, x.scale, x.zero_point), (1, 1), scale, zero_point)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)] if keep else sizes
    return wrap(result.codes.reshape(shape), scale, zero_point)

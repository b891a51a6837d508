"""ONNX's linear and cubic resizing. Integers, and so codes, are rounded to the nearest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._backends.backend import Array
from ..._ops.checks import CODE_RANGES
from ..._ops.resize import Rule, image_order, image_sizes
from ..emitter import Emitter
from ..tensors import Tensor
from .movement import gather
from .numbers import FLOAT32, FLOAT64, INT64, calculate
from .operator import Operator
from .products import dot
from .resize import ORIGINS, changes_of, resized

# The origins that the bilinear kernels know, for results of more than one pixel each way.
_KERNEL_FLAGS = {
    "asymmetric": (False, False),
    "align_corners": (True, False),
    "half_pixel": (False, True),
    "pytorch_half_pixel": (False, True),
}


class _Filter(NamedTuple):
    origin: str
    cubic: float | None  # the coefficient of Keys' cubic, or None for linear weights
    antialias: bool  # whether it is stretched when shrinking, so as to cover every pixel
    exclude_outside: bool  # or else the edge repeats

    def weights(self, distance: Array) -> Array:
        if (a := self.cubic) is None:
            return np.asarray(np.maximum(1 - distance, 0))
        near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
        far = a * (((distance - 5) * distance + 8) * distance - 4)
        return np.where(distance <= 1, near, np.where(distance < 2, far, 0))

    def taps(self, e: Emitter, scale: float, old: int, new: int) -> tuple[Array, Array]:
        """A row of indices and one of weights, for each element of the result."""
        shrink = min(scale, 1) if self.antialias else 1
        reach = math.ceil((1 if self.cubic is None else 2) / shrink)
        e.spend(16 * reach * new)
        positions = ORIGINS[self.origin](np.arange(new, dtype=FLOAT64), scale, old, new)[:, None]
        indices = np.floor(positions) + np.arange(1 - reach, 1 + reach)
        weights = self.weights(abs(indices - positions) * shrink)
        if self.exclude_outside:
            weights = weights * ((indices >= 0) & (indices < old))
        if self.antialias or self.exclude_outside:
            weights = weights / weights.cumsum(1)[:, -1:]  # unlike `sum`, this has one order
        return indices.clip(0, old - 1).astype(INT64), weights


def _new_shape(x: Tensor, changes: dict[int, tuple[float, int]]) -> list[int]:
    return [changes.get(axis, (1, size))[1] for axis, size in enumerate(x.shape)]


def _interpolate(
    e: Emitter,
    x: Tensor,
    scales: Array,
    sizes: Array,
    *,
    policy: str,
    axes: Sequence[int],
    origin: str,
    cubic: float | None,
    antialias: bool,
    exclude_outside: bool,
) -> Tensor:
    changes = changes_of(e, x, scales, sizes, policy, axes)
    shape = _new_shape(x, changes)
    if 0 in shape or not changes:
        return e.empty(shape, x.dtype) if changes else x
    if not x.size:
        raise ValueError(f"its input has shape {x.shape}, with no pixels to resize")
    antialias = antialias and any(scale < 1 for scale, _ in changes.values())
    way = _Filter(origin, cubic, antialias, exclude_outside)
    return _by_kernel(e, x, changes, way) or _by_taps(e, x, changes, way)


def _by_kernel(
    e: Emitter, x: Tensor, changes: dict[int, tuple[float, int]], way: _Filter
) -> Tensor | None:
    sizes = {axis: changes[axis][1] for axis in x.order if axis in changes}
    if way.cubic is not None or way.antialias or way.origin not in _KERNEL_FLAGS:
        return None
    if x.dtype not in (*CODE_RANGES, FLOAT32) or len(sizes) > 2 or 1 in sizes.values():
        return None
    order = image_order(x.order, list(sizes))
    _, height, width, channels = image_sizes(_new_shape(x, changes), order, list(sizes))
    e.spend(4 * (height + width) + width * channels)  # the tables of its plan
    mode = "bilinear" if x.dtype in CODE_RANGES else "bilinear_tflite"  # which rounds no weights
    steps = [0.0, *(1 / float(changes[axis][0]) for axis in sizes)][-2:]
    return resized(e, "bilinear", x, sizes, Rule(mode, *_KERNEL_FLAGS[way.origin], steps))


def _by_taps(e: Emitter, x: Tensor, changes: dict[int, tuple[float, int]], way: _Filter) -> Tensor:
    """One axis at a time. Those that grow least go first, to keep a partial result small."""
    dtype, is_whole = x.dtype, x.dtype.kind in "iu"
    real = FLOAT32 if dtype == FLOAT32 or dtype.itemsize < 4 else FLOAT64
    x = calculate(e, x, function="cast", dtype=real) if dtype != real else x
    for axis, (scale, size) in sorted(changes.items(), key=lambda change: change[1][0]):
        indices, weights = way.taps(e, float(scale), x.shape[axis], size)
        factors = e.constant(weights.reshape(size, *[1] * (x.rank - 1 - axis), -1))
        taps = gather(e, x, e.constant(indices), axis=axis)
        x = dot(
            e, taps.transposed([*range(axis + 1), *range(axis + 2, taps.rank), axis + 1]), factors
        )
    if x.dtype == dtype:
        return x
    return calculate(e, x, function="round" if is_whole else "cast", dtype=dtype)


OPERATORS = {"interpolate": Operator(_interpolate, 1)}

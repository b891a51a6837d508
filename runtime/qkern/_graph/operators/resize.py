"""Resizing, to the nearest element."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..._backends.backend import Array
from ..emitter import Emitter
from ..tensors import Tensor
from .movement import axes_of, gather, integers
from .operator import Operator


def _symmetric(x: Array, scale: float, old: int, new: int) -> Array:
    real = x.dtype.type  # with ONNX Runtime's mixture of precisions
    offset = real(old / 2) * (real(1) - real(new) / (real(scale) * real(old)))
    return np.asarray(float(offset) + (x.astype(np.float64) + 0.5) / float(scale) - 0.5, real)


# Where position `x` of the result lies in the input, given the scale and both lengths.
ORIGINS: dict[str, Callable[[Array, float, int, int], Array]] = {
    "asymmetric": lambda x, scale, old, new: x / scale,
    "align_corners": lambda x, scale, old, new: x * (old - 1) / max(new - 1, 1),
    "half_pixel": lambda x, scale, old, new: (x + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda x, scale, old, new: ((x + 0.5) / scale - 0.5) * (new > 1),
    "half_pixel_symmetric": _symmetric,
}
_TIE = 1e-6  # how near to halfway a position must be to count as halfway
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}


def _resize(
    e: Emitter,
    x: Tensor,
    scales: Array,
    sizes: Array,
    *,
    origin: str,
    rounding: str,
    policy: str,
    axes: Sequence[int],
) -> Tensor:
    axes = axes_of(axes, x.rank)
    old = [x.shape[axis] for axis in axes]
    if sorted((scales.size, sizes.size)) != [0, len(axes)]:
        raise ValueError(f"it needs either {len(axes)} scales or {len(axes)} sizes")
    if scales.size:
        factors = list(scales)
        new = [int(np.float32(n) * factor) for n, factor in zip(old, scales, strict=True)]
    else:
        new = integers(sizes)
        factors = [m / n if n else 1.0 for m, n in zip(new, old, strict=True)]
        if choose := POLICIES[policy]:
            factors = [choose(factors)] * len(axes)
            new = [int(n * factors[0] + 0.5) for n in old]
    if not min(factors) > 0:
        raise ValueError(f"its scales are {[*map(float, factors)]}; they must be positive")
    changes = {axis: (f, m) for axis, f, m in zip(axes, factors, new, strict=True) if f != 1}
    e.check_size([changes.get(i, (1, size))[1] for i, size in enumerate(x.shape)], x.dtype)
    for axis in [axis for axis in x.order[::-1] if axis in changes]:  # outer ones copy whole rows
        factor, length = changes[axis]
        e.spend(4 * length)
        sources = _sources(origin, rounding, factor, x.shape[axis], length)
        x = gather(e, x, e.constant(sources), axis=axis)
    return x


def _sources(origin: str, rounding: str, scale: float, old: int, new: int) -> Array:
    # Rounding decides positions that are whole on paper. A float32 scale, such as 0.6, divides in
    # float32, as in ONNX Runtime. A ratio of sizes is exact once its last digits are dropped.
    positions = ORIGINS[origin](np.arange(new, dtype=type(scale)), scale, old, new)
    nearest = ROUNDINGS[rounding](np.round(positions.astype(np.float64), 9))
    return np.clip(nearest, 0, old - 1).astype(np.int64)


OPERATORS = {"resize": Operator(_resize, 1)}

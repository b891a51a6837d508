"""Resizing: TFLite's two ways, and ONNX's rules for the nearest element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._backends.backend import Array
from ..._ops.checks import CODE_RANGES
from ..._ops.resize import Rule, image_order, image_sizes
from ..emitter import Emitter
from ..tensors import Tensor
from .movement import axes_of, integers
from .numbers import FLOAT32, UINT8
from .operator import Operator


def resized(
    e: Emitter, kind: str, x: Tensor, sizes: dict[int, int], rule: Rule, **params: Any
) -> Tensor:
    """`sizes` has the new size of one or two axes."""
    axes = list(sizes)
    order = image_order(x.order, axes)
    y = e.empty([sizes.get(axis, size) for axis, size in enumerate(x.shape)], x.dtype, order)
    if y.size and not x.size:
        raise ValueError(f"its input has shape {x.shape}, with no pixels to resize")
    images = []
    for tensor in y, e.dense(x, order):
        *pixels, channels = image_sizes(tensor.shape, order, axes)
        if kind == "nearest":  # which copies the bytes of any type
            tensor, channels = tensor._replace(dtype=UINT8), channels * x.dtype.itemsize
        images.append(tensor.stored_as((*pixels, channels)))
    e.emit(e.step(kind, *images, rule=rule, **params))
    return y


def _new_sizes(x: Tensor, sizes: Array, axes: Sequence[int]) -> dict[int, int]:
    new = integers(sizes)
    if len(new) != 2 or min(new) < 1:
        raise ValueError(f"its size is {new}; it must be a positive height and width")
    return dict(zip(axes_of(axes, x.rank), new, strict=True))


def _nearest(
    e: Emitter,
    x: Tensor,
    sizes: Array,
    *,
    axes: Sequence[int],
    align_corners: bool,
    half_pixel: bool,
) -> Tensor:
    rule = Rule("nearest", bool(align_corners), bool(half_pixel))
    return resized(e, "nearest", x, _new_sizes(x, sizes, axes), rule, sources={})


def _bilinear(
    e: Emitter,
    x: Tensor,
    sizes: Array,
    *,
    axes: Sequence[int],
    align_corners: bool,
    half_pixel: bool,
) -> Tensor:
    if x.dtype not in (*CODE_RANGES, FLOAT32):
        raise ValueError(f"its input is {x.dtype}; it must be int8, uint8 or float32")
    if align_corners and half_pixel:
        raise ValueError("it cannot have both aligned corners and half-pixel centres")
    rule = Rule("bilinear_tflite", bool(align_corners), bool(half_pixel))
    return resized(e, "bilinear", x, _new_sizes(x, sizes, axes), rule)


# ---- ONNX ----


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
    "tf_half_pixel_for_nn": lambda x, scale, old, new: (x + 0.5) / scale,
}
_TIE = 1e-6  # how near to halfway a position must be to count as halfway
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}


def changes_of(
    e: Emitter, x: Tensor, scales: Array, sizes: Array, policy: str, axes: Sequence[int]
) -> dict[int, tuple[float, int]]:
    """The scale and the new size of each axis that changes."""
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
    return changes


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
    changes = changes_of(e, x, scales, sizes, policy, axes)
    # Two axes at a time if they are neighbours, from the innermost, since outer ones copy rows.
    waiting, order = [axis for axis in x.order if axis in changes], x.order
    while waiting:
        group = waiting[-2:] if image_order(order, waiting[-2:]) == order else waiting[-1:]
        del waiting[-len(group) :]
        tables = {}
        for name, axis in zip(("columns", "rows"), group[::-1], strict=False):
            factor, length = changes[axis]
            e.spend(4 * length)
            tables[name] = _sources(origin, rounding, factor, x.shape[axis], length)
        lengths = {axis: changes[axis][1] for axis in group}
        x = resized(e, "nearest", x, lengths, Rule("nearest"), sources=tables)
    return x


def _sources(origin: str, rounding: str, scale: float, old: int, new: int) -> Array:
    # Rounding decides positions that are whole on paper. A float32 scale, such as 0.6, divides in
    # float32, as in ONNX Runtime. A ratio of sizes is exact once its last digits are dropped.
    positions = ORIGINS[origin](np.arange(new, dtype=type(scale)), scale, old, new)
    if rounding == "by_scale":  # as ONNX Runtime reads opset 10, which does not say
        rounding = "ceil" if scale < 1 else "floor"
    nearest = ROUNDINGS[rounding](np.round(positions.astype(np.float64), 9))
    return np.clip(nearest, 0, max(old - 1, 0)).astype(np.uint32)


OPERATORS = {
    "resize": Operator(_resize, 1),
    "resize_nearest": Operator(_nearest, 1),
    "resize_bilinear": Operator(_bilinear, 1),
}

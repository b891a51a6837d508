"""Nearest and bilinear resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._backends.backend import Array
from .._backends.float_mode import in_default_float_mode
from .._build.abi import CONSTANTS
from .checks import flag, integer, integers, is_sequence, real
from .context import current_backend
from .layout import Axes, dense, inverse, memory_order
from .tensor import QTensor, per_tensor, wrap


class Rule(NamedTuple):
    """Which pixels of the input make a pixel of the result."""

    mode: str  # as in QKERN_<MODE>
    align_corners: bool = False
    half_pixel: bool = False
    steps: Sequence[float] = (0.0, 0.0)

    @property
    def fields(self) -> dict[str, Any]:
        """Of a qkern_resize_params."""
        corners, half = CONSTANTS["QKERN_ALIGN_CORNERS"], CONSTANTS["QKERN_HALF_PIXEL"]
        return {
            "mode": CONSTANTS[f"QKERN_{self.mode.upper()}"],
            "flags": corners * self.align_corners | half * self.half_pixel,
            "row_step": self.steps[0],
            "column_step": self.steps[1],
        }


def image_order(order: Axes, axes: Sequence[int]) -> Axes:
    """An order of memory in which one or two axes follow each other: the one given, if they do."""
    at = order.index(axes[0])
    if order[at : at + len(axes)] == tuple(axes):
        return order
    others = [axis for axis in order if axis not in axes]
    return (*others[:1], *axes, *others[1:])


def image_sizes(shape: Sequence[int], order: Axes, axes: Sequence[int]) -> Axes:
    """The batch, height, width and channels in that order. A single axis is the width."""
    stored, at = [shape[axis] for axis in order], order.index(axes[0])
    height, width = [1, *(shape[axis] for axis in axes)][-2:]
    return math.prod(stored[:at]), height, width, math.prod(stored[at + len(axes) :])


class _Layout(NamedTuple):
    order: Axes
    back: Axes
    x_sizes: Axes
    y_sizes: Axes
    stored_shape: Axes  # of the result
    room: int


@lru_cache(maxsize=256)  # working it out takes as long as resizing a small image does
def _layout(old: Axes, strides: Axes, axes: Axes, sizes: Axes) -> _Layout:
    new = dict(zip(axes, sizes, strict=True))
    shape = [new.get(axis, size) for axis, size in enumerate(old)]
    order = image_order(memory_order(old, strides), axes)
    images = image_sizes(old, order, axes), image_sizes(shape, order, axes)
    room = math.prod(max(size, 1) for size in shape)
    return _Layout(order, inverse(order), *images, tuple(shape[axis] for axis in order), room)


def resize(codes: Array, axes: Sequence[int], sizes: Sequence[int], rule: Rule) -> Array:
    """Along one or two axes."""
    backend, layout = current_backend(), _layout(codes.shape, codes.strides, (*axes,), (*sizes,))
    backend.require_room("the result", layout.room)
    stored = dense(backend, codes.transpose(layout.order))
    y, call = np.empty(layout.stored_shape, codes.dtype), backend.call()
    call.run(
        "qkern_resize",
        backend.context,
        call.struct("qkern_resize_params", **rule.fields),
        call.tensor(stored, layout.x_sizes),
        call.tensor(y, layout.y_sizes, writes=True),
    )
    return y.transpose(layout.back)


# PyTorch's modes: the numbers of dimensions that each takes, and its rule.
_MODES = {
    "nearest": ((3, 4, 5), Rule("nearest")),
    "nearest-exact": ((3, 4, 5), Rule("nearest", half_pixel=True)),
    "linear": ((3,), Rule("bilinear", half_pixel=True)),
    "bilinear": ((4,), Rule("bilinear", half_pixel=True)),
}


@in_default_float_mode
def interpolate(
    x: QTensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> QTensor:
    """Resizes all but the first two axes, to `size` or by `scale_factor`, as PyTorch does.

    The modes are "nearest", "nearest-exact", "linear" and "bilinear". The result has the scale and
    zero point of x.
    """
    codes = per_tensor("x", x).codes
    rule, old = _rule(mode, align_corners, codes.shape), codes.shape[2:]
    if 0 in old:
        raise ValueError(f"x has shape {codes.shape}, with no pixels to resize")
    new, steps = _sizes_and_steps(old, size, scale_factor)
    # C takes two axes at a time. Those that grow least go first, to keep a partial result small.
    parts = [slice(max(end - 2, 0), end) for end in range(len(old), 0, -2)]
    growth = [after / before for before, after in zip(old, new, strict=True)]
    parts.sort(key=lambda axes: math.prod(growth[axes]))
    for part in parts:
        pair = [0.0, *steps[part]][-2:]
        codes = resize(codes, range(2, codes.ndim)[part], new[part], rule._replace(steps=pair))
    return wrap(codes, x.scale, x.zero_point)


def _rule(mode: str, align_corners: bool | None, shape: Axes) -> Rule:
    if not isinstance(mode, str) or mode.lower() not in _MODES:
        raise ValueError(f"mode is {mode!r}; it must be one of {', '.join(map(repr, _MODES))}")
    ranks, rule = _MODES[mode.lower()]
    if len(shape) not in ranks:
        wanted = f"{ranks[0]} to {ranks[-1]}" if len(ranks) > 1 else ranks[0]
        raise ValueError(f"x has shape {shape}; mode {mode!r} takes {wanted} dimensions")
    if align_corners is None:
        return rule
    if rule.mode == "nearest":
        raise ValueError(f"align_corners is {align_corners!r}; with mode {mode!r} it must be None")
    aligns = flag("align_corners", align_corners)
    return rule._replace(align_corners=aligns, half_pixel=not aligns)


def _sizes_and_steps(old: Axes, size: Any, scale_factor: Any) -> tuple[Axes, list[float]]:
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor, and not both")
    from_sizes = [0.0] * len(old)
    if size is not None:
        return integers("size", size, len(old), 1), from_sizes
    given = list(scale_factor) if is_sequence(scale_factor) else [scale_factor]
    if len(given) not in (1, len(old)):
        raise ValueError(f"scale_factor is {scale_factor!r}; it must be one number, or {len(old)}")
    factors = [real("scale_factor", item) for item in given] * (len(old) // len(given))
    if not all(0 < factor < 2**31 for factor in factors):
        raise ValueError(f"scale_factor is {scale_factor!r}; it must be above 0 and below 2^31")
    pairs = zip(old, factors, strict=True)
    new = tuple(integer("a size of the result", int(n * factor), 1) for n, factor in pairs)
    return new, from_sizes if new == old else [1 / factor for factor in factors]

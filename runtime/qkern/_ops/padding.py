"""Padding and cropping."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._backends.backend import Array
from .._backends.float_mode import in_default_float_mode
from .._build.abi import CONSTANTS, record
from .checks import floats, integer, is_sequence, real
from .context import current_backend
from .layout import Axes, dense, inverse, memory_order
from .tensor import QTensor, per_tensor, wrap

_MODES = {
    name: CONSTANTS[f"QKERN_PAD_{name.upper()}"] for name in ("constant", "reflect", "replicate")
}
_LARGEST_CROP = 1 - 2**31


@in_default_float_mode
def pad(
    x: QTensor, pad: Sequence[int], mode: str = "constant", value: float | None = 0.0
) -> QTensor:
    """`pad` is (before, after) for the last dimension, then for the one before it, and so on.

    Negative amounts crop. `mode` is "constant", with the real `value`, "reflect" or "replicate".
    The result has the scale, zero point and layout of `x`.
    """
    codes, backend = per_tensor("x", x)._codes, current_backend()
    if not isinstance(mode, str) or mode.lower() not in _MODES:
        raise ValueError(f"mode is {mode!r}; it must be 'constant', 'reflect' or 'replicate'")
    mode, fill = mode.lower(), 0.0
    if value is not None and (type(value) is not float or value):
        fill = float(floats("value", real("value", value)))
    if fill and mode != "constant":
        raise ValueError(f"value is {value}, but mode {mode!r} takes none")
    if not is_sequence(pad):
        raise TypeError(f"pad must be a sequence of integers, not {pad!r}")
    amounts = tuple([integer("pad", amount, _LARGEST_CROP) for amount in pad])

    plan = _plan(codes.shape, codes.strides, amounts, mode, backend.word)
    backend.require_room("the result", math.prod(plan.y_shape))
    codes, y = dense(backend, codes.transpose(plan.order)), np.empty(plan.y_shape, codes.dtype)
    scale, zero_point, call = x._scale, x._zero_point, backend.call()
    params = record("qkern_pad_params", backend.word).layout
    call.run(
        "qkern_pad",
        backend.context,
        params.pack(call.address(plan.axes), codes.ndim, _MODES[mode], fill),
        call.tensor(codes, (1, 1, 1, codes.size), scale, zero_point),
        call.tensor(y, (1, 1, 1, y.size), scale, zero_point, True),
    )
    return wrap(y.transpose(plan.logical), scale, zero_point)


class _Plan(NamedTuple):
    order: Axes
    logical: Axes  # undoes `order`
    y_shape: Axes
    axes: Array  # the bytes of a qkern_pad_axis for each


@lru_cache(maxsize=256)
def _plan(shape: Axes, strides: Axes, amounts: Axes, mode: str, word: int) -> _Plan:
    if len(amounts) % 2 or len(amounts) > 2 * len(shape):
        raise ValueError(
            f"pad is {amounts}; it must hold two amounts for each padded dimension, "
            f"and x has {len(shape)}"
        )
    pairs = [(0, 0)] * len(shape) + list(zip(amounts[-2::-2], amounts[::-2], strict=True))
    pairs = pairs[len(amounts) // 2 :]
    for axis, (size, pair) in enumerate(zip(shape, pairs, strict=True)):
        if problem := _problem(size, pair, mode):
            raise ValueError(f"pad is {pair} for dimension {axis}, of size {size}; {problem}")
    order, layout = memory_order(shape, strides), record("qkern_pad_axis", word)
    axes = bytearray().join(
        layout.pack(size=shape[axis], before=pairs[axis][0], after=pairs[axis][1]) for axis in order
    )
    y_shape = tuple(shape[axis] + sum(pairs[axis]) for axis in order)
    return _Plan(order, inverse(order), y_shape, np.frombuffer(axes, np.uint8))


def _problem(size: int, pair: Axes, mode: str) -> str:
    if size + sum(pair) < 0:
        return "it must not crop more than there is"
    if mode == "reflect" and max(pair) >= max(size, 1):
        return "to reflect, it must be less than that size"
    if mode == "replicate" and max(pair) > 0 and not size:
        return "there is nothing to replicate"
    return ""

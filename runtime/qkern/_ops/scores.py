"""Softmax, and the layouts in which it and arg max are fast."""

from __future__ import annotations

import math

import numpy as np

from .._backends.float_mode import in_default_float_mode
from .checks import CODE_RANGES, axis_index
from .context import current_backend
from .layout import Axes, dense, inverse, memory_order
from .tensor import QTensor, per_tensor, wrap

SOFTMAX_SCALE = 1 / 256
_WIDEST_BLOCK, _MOST_LINES = 32, 256  # of the kernels


def along(shape: Axes, order: Axes, axis: int) -> tuple[Axes, Axes]:
    """An order of memory, and the sizes in it before, of and after the axis.

    It is the order given, unless the axis had better be the innermost.
    """
    at = order.index(axis)
    outer, inner = (math.prod(shape[i] for i in part) for part in (order[:at], order[at + 1 :]))
    if inner == 1 or (inner >= _WIDEST_BLOCK and shape[axis] <= _MOST_LINES):
        return order, (outer, shape[axis], inner)
    return (*order[:at], *order[at + 1 :], axis), (outer * inner, shape[axis], 1)


@in_default_float_mode
def softmax(x: QTensor, axis: int = -1) -> QTensor:
    """The softmax along an axis, with a scale of 1/256 and the smallest code as its zero point."""
    codes, backend = per_tensor("x", x).codes, current_backend()
    axis = axis_index("axis", axis, codes.ndim)
    layout = memory_order(codes.shape, codes.strides)
    order, sizes = along(codes.shape, layout, axis)
    stored, zero_point = dense(backend, codes.transpose(order)), CODE_RANGES[x.dtype][0]
    y, call = np.empty_like(stored, order="C"), backend.call()
    call.run(
        "qkern_softmax",
        backend.context,
        call.tensor(stored, (1, *sizes), x.scale, x.zero_point),
        2,
        call.tensor(y, (1, *sizes), SOFTMAX_SCALE, zero_point, writes=True),
    )
    y = dense(backend, y.transpose(inverse(order)).transpose(layout))
    return wrap(y.transpose(inverse(layout)), SOFTMAX_SCALE, zero_point)

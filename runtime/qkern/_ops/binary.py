"""Adding and multiplying tensors, with NumPy's broadcasting."""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from .._backends.backend import Array, Backend
from .._backends.float_mode import in_default_float_mode
from .checks import Activation, activation_bounds, scale_value, zero_point_value
from .context import current_backend
from .elementwise import bounds_struct
from .layout import Axes, dense, inverse, memory_order
from .tensor import QTensor, per_tensor, wrap

_C_RANK = 4


@in_default_float_mode
def add(
    a: QTensor, b: QTensor, scale: float, zero_point: int, *, activation: Activation = None
) -> QTensor:
    """a + b, quantized with `scale` and `zero_point`, in the layout of `a`."""
    return _combine("qkern_add", a, b, scale, zero_point, activation)


@in_default_float_mode
def mul(
    a: QTensor, b: QTensor, scale: float, zero_point: int, *, activation: Activation = None
) -> QTensor:
    """a * b, quantized with `scale` and `zero_point`, in the layout of `a`."""
    return _combine("qkern_mul", a, b, scale, zero_point, activation)


class BroadcastPlan(NamedTuple):
    order: Axes  # of the result's axes in memory
    back: Axes
    stored_shape: Axes
    c_shapes: tuple[Axes, ...]  # of a, b and the result
    spelled_out: bool  # the broadcast needs more dimensions than C has, so copies are made


def _combine(
    function: str, a: QTensor, b: QTensor, scale: float, zero_point: int, activation: Activation
) -> QTensor:
    left, right = per_tensor("a", a)._codes, per_tensor("b", b)._codes
    dtype, backend = left.dtype, current_backend()
    if right.dtype != dtype:
        raise TypeError(f"a is {dtype} and b is {right.dtype}; they must have one dtype")
    scale = scale_value("scale", scale)
    zero_point = zero_point_value("zero_point", zero_point, dtype)
    bounds = 0 if activation is None else bounds_struct(backend, activation_bounds(activation))
    plan = broadcast_plan(left.shape, left.strides, right.shape, right.strides)
    backend.require_room("the result", math.prod(plan.stored_shape))
    left, right = _operand(backend, left, plan), _operand(backend, right, plan)
    y, call = np.empty(plan.stored_shape, dtype), backend.call()
    call.run(
        function,
        backend.context,
        call.tensor(left, plan.c_shapes[0], a._scale, a._zero_point),
        call.tensor(right, plan.c_shapes[1], b._scale, b._zero_point),
        call.tensor(y, plan.c_shapes[2], scale, zero_point, True),
        bounds,
    )
    return wrap(y.transpose(plan.back), scale, zero_point)


def _operand(backend: Backend, codes: Array, plan: BroadcastPlan) -> Array:
    if missing := len(plan.order) - codes.ndim:
        codes = codes.reshape((1,) * missing + codes.shape)
    codes = codes.transpose(plan.order)
    return dense(backend, np.broadcast_to(codes, plan.stored_shape) if plan.spelled_out else codes)


@lru_cache(maxsize=256)
def broadcast_plan(a_shape: Axes, a_strides: Axes, b_shape: Axes, b_strides: Axes) -> BroadcastPlan:
    rank = max(len(a_shape), len(b_shape))
    a, b = ((1,) * (rank - len(shape)) + shape for shape in (a_shape, b_shape))
    if any(m != n and 1 not in (m, n) for m, n in zip(a, b, strict=True)):
        raise ValueError(f"a has shape {a_shape} and b has {b_shape}; they must broadcast together")
    shape = tuple(n if m == 1 else m for m, n in zip(a, b, strict=True))

    order = memory_order(a, (0,) * (rank - len(a_strides)) + a_strides)
    b_order = memory_order(b, (0,) * (rank - len(b_strides)) + b_strides)
    # Dimensions of size 1 can leave a in both layouts. Then b decides, and needs no copy.
    if a != shape and [i for i in order if a[i] > 1] == [i for i in b_order if a[i] > 1]:
        order = b_order

    # Neighbouring axes that repeat the same operands are one dimension to C.
    long_axes = (axis for axis in order if shape[axis] != 1)
    runs = [list(run) for _, run in groupby(long_axes, lambda i: (a[i] == 1, b[i] == 1))]
    spelled_out = len(runs) > _C_RANK
    if spelled_out:
        a, b, runs = shape, shape, [list(order)]
    runs = [[]] * (_C_RANK - len(runs)) + runs
    c_shapes = tuple(tuple(math.prod(s[i] for i in run) for run in runs) for s in (a, b, shape))
    return BroadcastPlan(
        order, inverse(order), tuple(shape[i] for i in order), c_shapes, spelled_out
    )

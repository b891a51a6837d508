"""Concatenation."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._backends.float_mode import in_default_float_mode
from .checks import axis_index, is_sequence, scale_value, zero_point_value
from .context import current_backend
from .layout import Axes, dense, order_and_back
from .tensor import QTensor, per_tensor, wrap

_CHANNELS = 3  # the axis of a qkern_tensor


@in_default_float_mode
def concat(
    tensors: Sequence[QTensor],
    axis: int,
    scale: float | None = None,
    zero_point: int | None = None,
) -> QTensor:
    """Joins tensors of one dtype along `axis`, in the layout of the first.

    The scale and zero point default to the first tensor's. Those that differ are requantized.
    """
    if not is_sequence(tensors):
        raise TypeError(f"tensors must be a sequence of QTensors, not {type(tensors).__name__}")
    inputs = [per_tensor(f"tensors[{i}]", tensor) for i, tensor in enumerate(tensors)]
    if not inputs or not inputs[0].shape:
        raise ValueError("tensors must hold at least one tensor, of at least one dimension")
    first, dtype, backend = inputs[0], inputs[0].dtype, current_backend()
    for i, tensor in enumerate(inputs):
        if tensor._codes.dtype != dtype:
            raise TypeError(f"tensors[{i}] is {tensor.dtype}; it must be {dtype}, like the first")
    axis = axis_index("axis", axis, first._codes.ndim)
    scale = first._scale if scale is None else scale_value("scale", scale)
    zero_point = zero_point_value(
        "zero_point", first._zero_point if zero_point is None else zero_point, dtype
    )

    shape = _joined([tensor._codes.shape for tensor in inputs], axis)
    backend.require_room("the result", math.prod(shape))
    model = next((tensor for tensor in inputs if tensor._codes.size), first)._codes
    order, logical = order_and_back(model.shape, model.strides)
    y = np.empty([shape[i] for i in order], dtype)
    parts = [dense(backend, tensor._codes.transpose(order)) for tensor in inputs]
    rows, call = math.prod(y.shape[: logical[axis]]) or 1, backend.call()
    described = [
        call.tensor(codes, (1, 1, rows, codes.size // rows), tensor._scale, tensor._zero_point)
        for codes, tensor in zip(parts, inputs, strict=True)
    ]
    result = call.tensor(y, (1, 1, rows, y.size // rows), scale, zero_point, True)
    call.run("qkern_concat", backend.context, b"".join(described), len(inputs), _CHANNELS, result)
    return wrap(y.transpose(logical), scale, zero_point)


def _joined(shapes: Sequence[Axes], axis: int) -> Axes:
    outer, inner = shapes[0][:axis], shapes[0][axis + 1 :]
    for i, shape in enumerate(shapes):
        if len(shape) != len(shapes[0]) or (shape[:axis], shape[axis + 1 :]) != (outer, inner):
            raise ValueError(
                f"tensors[{i}] has shape {shape}; apart from axis {axis}, it must be {shapes[0]}"
            )
    return (*outer, sum([shape[axis] for shape in shapes]), *inner)

"""Max and average pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np

from .._backends.backend import Array, Backend
from .._backends.float_mode import in_default_float_mode
from .checks import flag, scale_value, zero_point_value
from .context import current_backend
from .conv import Sizes
from .layout import Axes, dense
from .pool_windows import PoolLayout, pool_layout, sizes_of, torch_windows
from .pool_windows import Windows as Windows
from .pool_windows import windows as windows
from .tensor import QTensor, per_tensor, wrap


@overload
def max_pool1d(
    x: QTensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> QTensor: ...
@overload
def max_pool1d(
    x: QTensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any: ...
def max_pool1d(
    x: QTensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> QTensor | tuple[QTensor, Array]:
    """The largest code in each window of (batch, channels, length) or (channels, length).

    With `return_indices`, also the int64 position of each window's first maximum.
    """
    geometry = torch_windows(1, kernel_size, stride, padding, dilation, ceil_mode)
    if return_indices is not False and flag("return_indices", return_indices):
        return max_pool_with_indices(x, geometry)
    return max_pool(x, geometry)


@overload
def max_pool2d(
    x: QTensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> QTensor: ...
@overload
def max_pool2d(
    x: QTensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any: ...
def max_pool2d(
    x: QTensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> QTensor | tuple[QTensor, Array]:
    """The largest code in each window of (batch, channels, height, width), or of one image.

    With `return_indices`, also `row * width + column` of each window's first maximum, as int64.
    """
    geometry = torch_windows(2, kernel_size, stride, padding, dilation, ceil_mode)
    if return_indices is not False and flag("return_indices", return_indices):
        return max_pool_with_indices(x, geometry)
    return max_pool(x, geometry)


def avg_pool2d(
    x: QTensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> QTensor:
    """The mean of each window, with the scale and zero point of `x`. Padding is real zero."""
    geometry = torch_windows(2, kernel_size, stride, padding, 1, ceil_mode, count_include_pad)
    return average_pool(x, geometry)


def adaptive_avg_pool2d(x: QTensor, output_size: int | Sequence[int | None]) -> QTensor:
    """Averages to the given height and width; None keeps one, and 1 is the global average."""
    sizes: Any = output_size
    if isinstance(sizes, list | tuple) and len(sizes) == 2 and per_tensor("x", x)._codes.ndim > 1:
        sizes = [old if new is None else new for new, old in zip(sizes, x.shape[-2:], strict=True)]
    return average_pool(x, sizes_of("output_size", sizes, 2, 1))


def max_pool(x: QTensor, geometry: Windows) -> QTensor:
    return _max_pool(x, geometry, False)[0]


def max_pool_with_indices(x: QTensor, geometry: Windows) -> tuple[QTensor, Array]:
    return _max_pool(x, geometry, True)


@in_default_float_mode
def _max_pool(x: QTensor, geometry: Windows, with_indices: bool) -> tuple[QTensor, Any]:
    backend = current_backend()
    plan, codes, y = _prepare(backend, x, geometry, 8 if with_indices else 1)
    indices = np.empty(y.shape, np.int64) if with_indices else None
    scale, zero_point, call = x._scale, x._zero_point, backend.call()
    call.run(
        "qkern_max_pool",
        backend.context,
        geometry.params(backend.word),
        call.tensor(codes, plan.x_sizes, scale, zero_point),
        call.tensor(y, plan.y_sizes, scale, zero_point, True),
        0 if indices is None else call.address(indices, True),
    )
    values = wrap(plan.restore(backend, y), scale, zero_point)
    return values, None if indices is None else plan.restore(backend, indices)


@in_default_float_mode
def average_pool(
    x: QTensor, geometry: Windows | Axes, scale: float | None = None, zero_point: int | None = None
) -> QTensor:
    """Over `windows(...)`, or adaptively to a tuple of sizes. Rounds once, to the given scale."""
    backend = current_backend()
    plan, codes, y = _prepare(backend, x, geometry, 1)
    scale = x._scale if scale is None else scale_value("scale", scale)
    zero_point = (
        x._zero_point if zero_point is None else zero_point_value("zero_point", zero_point, y.dtype)
    )
    call = backend.call()
    tensors = (
        call.tensor(codes, plan.x_sizes, x._scale, x._zero_point),
        call.tensor(y, plan.y_sizes, scale, zero_point, True),
    )
    if isinstance(geometry, Windows):
        call.run("qkern_avg_pool", backend.context, geometry.params(backend.word), *tensors)
    else:
        call.run("qkern_adaptive_avg_pool", backend.context, *tensors)
    return wrap(plan.restore(backend, y), scale, zero_point)


def _prepare(
    backend: Backend, x: QTensor, geometry: Windows | Axes, itemsize: int
) -> tuple[PoolLayout, Array, Array]:
    """The plan, the codes of x in its order, and room for the result."""
    codes = per_tensor("x", x)._codes
    plan = pool_layout(codes.shape, codes.strides, geometry)
    backend.require_room("the result", math.prod(plan.y_shape) * itemsize)
    return plan, dense(backend, codes.transpose(plan.order)), np.empty(plan.y_shape, codes.dtype)

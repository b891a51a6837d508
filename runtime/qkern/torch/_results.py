"""Each operator's result without its values: what a graph needs to know before it runs.

Sizes may be symbols. The layouts are those that eager calls give.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._ops.layout import Axes, memory_order
from .._ops.matmul import product_of

Shape = Sequence[Any]


def _examples(sizes: Shape) -> Axes:
    """The values that symbols had when they were traced. Reading them so adds no guard."""
    return tuple(size if type(size) is int else int(size.node.hint or 2) for size in sizes)


def _order(x: torch.Tensor, rank: int = 0) -> Axes:
    missing = rank - x.dim()
    shape, strides = (1,) * missing + _examples(x.shape), (0,) * missing + _examples(x.stride())
    return memory_order(shape, strides)


def _empty(x: torch.Tensor, shape: Shape, order: Sequence[int], dtype: Any = None) -> torch.Tensor:
    return torch.empty_permuted(shape, list(order), dtype=dtype or x.dtype, device=x.device)


def _resized(x: torch.Tensor, last_sizes: Shape, dtype: Any = None) -> torch.Tensor:
    return _empty(x, (*x.shape[: x.dim() - len(last_sizes)], *last_sizes), _order(x), dtype)


def _each(values: Shape, count: int) -> Shape:
    return list(values) * (count // len(values))


def same(x: torch.Tensor, *_: Any) -> torch.Tensor:
    return _resized(x, ())


def quantized(x: torch.Tensor, scale: Any, zero_point: Any, dtype: str) -> torch.Tensor:
    return _resized(x, (), getattr(torch, dtype))


def dequantized(x: torch.Tensor) -> torch.Tensor:
    return _resized(x, (), torch.float32)


def broadcast(a: torch.Tensor, b: torch.Tensor, *_: Any) -> torch.Tensor:
    shape = torch.broadcast_shapes(a.shape, b.shape)
    a_order, b_order = _order(a, len(shape)), _order(b, len(shape))
    sizes = (1,) * (len(shape) - a.dim()) + _examples(a.shape)
    a_axes, b_axes = ([i for i in order if sizes[i] > 1] for order in (a_order, b_order))
    return _empty(a, shape, b_order if sizes != _examples(shape) and a_axes == b_axes else a_order)


def matrix_product(a: torch.Tensor, b: torch.Tensor, *_: Any) -> torch.Tensor:
    order = product_of(*map(_examples, (a.shape, a.stride(), b.shape, b.stride()))).order
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return _empty(a, (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.dim() > 1 else ())), order)


def joined(tensors: Sequence[torch.Tensor], dim: int, *_: Any) -> torch.Tensor:
    shape = list(tensors[0].shape)
    shape[dim] = sum(tensor.shape[dim] for tensor in tensors)
    model = next((tensor for tensor in tensors if 0 not in _examples(tensor.shape)), tensors[0])
    return _empty(model, shape, _order(model))


def padded(x: torch.Tensor, pad: Shape, *_: Any) -> torch.Tensor:
    count = len(pad) // 2
    return _resized(x, [x.shape[~i] + pad[2 * i] + pad[2 * i + 1] for i in reversed(range(count))])


def reduced(x: torch.Tensor, dim: Sequence[int], keepdim: bool) -> torch.Tensor:
    axes = [axis % x.dim() for axis in dim] or range(x.dim())
    sizes = [(1 if i in axes else size) for i, size in enumerate(x.shape)]
    return x.new_empty([size for i, size in enumerate(sizes) if keepdim or i not in axes])


def interpolated(x: torch.Tensor, size: Shape | None, factors: Shape, *_: Any) -> torch.Tensor:
    count = x.dim() - 2
    if size is None:
        pairs = zip(x.shape[2:], _each(factors, count), strict=True)
        size = [n * int(by) if by == int(by) else torch.sym_int(n * by) for n, by in pairs]
    return _resized(x, _each(size, count))


def shuffled(x: torch.Tensor, name: str, factor: int) -> torch.Tensor:
    shape = list(x.shape)
    if name == "pixel_shuffle":
        shape[-3:] = shape[-3] // factor**2, shape[-2] * factor, shape[-1] * factor
    elif name == "pixel_unshuffle":
        shape[-3:] = shape[-3] * factor**2, shape[-2] // factor, shape[-1] // factor
    channels_last = x.dim() in (4, 5) and _order(x) == (0, *range(2, x.dim()), 1)
    return _empty(x, shape, _order(x) if channels_last else range(x.dim()))


def adapted(x: torch.Tensor, output_size: Shape) -> torch.Tensor:
    return _resized(x, _each(output_size, 2))


def _windows(x: torch.Tensor, count: int, *geometry: Shape, ceil_mode: bool = False) -> Shape:
    """How many fit, for the kernel, stride, padding and dilation of the last `count` axes."""
    sizes, by_axis = [], (_each(values, count) for values in geometry)
    for size, kernel, stride, pad, dilation in zip(x.shape[-count:], *by_axis, strict=True):
        slack = size + 2 * pad - (kernel - 1) * dilation - 1
        if ceil_mode:  # but no window starts in the padding at the end
            slack = torch.sym_min(slack + stride - 1, size + pad - 1)
        sizes.append(slack // stride + 1)
    return sizes


def max_pooled(
    x: torch.Tensor, count: int, kernel: Shape, stride: Shape | None, *rest: Any
) -> torch.Tensor:
    *geometry, ceil_mode = rest
    return _resized(x, _windows(x, count, kernel, stride or kernel, *geometry, ceil_mode=ceil_mode))


def max_pooled_with_indices(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
    values = max_pooled(*arguments)
    return values, values.new_empty_strided(values.shape, values.stride(), dtype=torch.int64)


def averaged(
    x: torch.Tensor, kernel: Shape, stride: Shape | None, padding: Shape, ceil_mode: bool, *_: Any
) -> torch.Tensor:
    return max_pooled(x, 2, kernel, stride, padding, [1], ceil_mode)


def multiplied(x: torch.Tensor, weight: torch.Tensor, *_: Any) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


def convolved(x: torch.Tensor, weight: torch.Tensor, *rest: Any) -> torch.Tensor:
    *_, transposed, stride, padding, dilation, output_padding, groups = rest
    channels, kernel = weight.shape[0], weight.shape[2:]
    count, geometry = len(kernel), (kernel, stride, padding, dilation)
    if transposed:
        channels = weight.shape[1] * groups
        axes = zip(x.shape[-count:], *geometry, output_padding, strict=True)
        sizes: Shape = [(n - 1) * s - 2 * p + (k - 1) * d + 1 + e for n, k, s, p, d, e in axes]
    else:
        sizes = _windows(x, count, *geometry)
    axis = x.dim() - count - 1
    channels_last = (*range(axis), *range(axis + 1, x.dim()), axis)
    return _empty(x, (*x.shape[:axis], channels, *sizes), channels_last)

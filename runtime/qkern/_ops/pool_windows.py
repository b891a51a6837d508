"""The geometry of a pool, from the forms in which callers give it, and its layout in memory."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from .._backends.backend import Array, Backend
from .._build.abi import CONSTANTS, record
from .checks import flag, integer, integers
from .conv import Padding, Sizes, by_axis, explicit_padding, padding_fields
from .layout import Axes, dense, inverse, memory_order


class Windows(NamedTuple):
    """Checked geometry, with an entry for each pooled dimension."""

    kernel: Axes
    stride: Axes
    padding: tuple[Axes, ...]  # (before, after)
    dilation: Axes
    ceil_mode: bool
    count_include_pad: bool

    def output_sizes(self, sizes: Axes) -> Axes:
        results = []
        for size, kernel, stride, (before, after), dilation in zip(sizes, *self[:4], strict=True):
            slack = size + before + after - (kernel - 1) * dilation - 1
            count = (slack + (stride - 1 if self.ceil_mode else 0)) // stride + 1
            results.append(count - (self.ceil_mode and (count - 1) * stride >= size + before))
        return tuple(results)

    @lru_cache(maxsize=256)  # noqa: B019 (it keeps only small tuples alive)
    def params(self, word: int) -> bytes:
        return record("qkern_pool_params", word).pack(**self.fields)

    @property
    def fields(self) -> dict[str, int]:
        return dict(
            **by_axis("kernel", self.kernel),
            **by_axis("stride", self.stride),
            **by_axis("dilation", self.dilation),
            **padding_fields(self.padding),
            flags=CONSTANTS["QKERN_CEIL_MODE"] * self.ceil_mode
            | CONSTANTS["QKERN_EXCLUDE_PADDING"] * (not self.count_include_pad),
        )


def windows(
    dimensions: int,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Windows:
    """Padding is as for convolutions, so it may be (before, after), and of any size."""
    kernel = sizes_of("kernel_size", kernel_size, dimensions, 1)
    unset = stride is None or (isinstance(stride, list | tuple) and not stride)
    return Windows(
        kernel,
        kernel if stride is None or unset else sizes_of("stride", stride, dimensions, 1),
        (sizes_of("padding", padding, 2, 0),) * dimensions
        if isinstance(padding, int | str)
        else explicit_padding(padding, dimensions),
        sizes_of("dilation", dilation, dimensions, 1),
        flag("ceil_mode", ceil_mode),
        flag("count_include_pad", count_include_pad),
    )


def sizes_of(name: str, value: Any, count: int, low: int) -> Axes:
    if type(value) is int:
        return (integer(name, value, low),) * count
    return integers(name, value, count, low)


def torch_windows(*arguments: Any) -> Windows:
    """`windows`, with PyTorch's limit on padding, which catches arguments in the wrong order."""
    with suppress(TypeError):  # a list cannot be a key; any other TypeError is raised again below
        return _remembered(*arguments)
    return _limited(*arguments)


def _limited(*arguments: Any) -> Windows:
    found = windows(*arguments)
    for kernel, pads, step in zip(found.kernel, found.padding, found.dilation, strict=True):
        if max(pads) > (most := ((kernel - 1) * step + 1) // 2):
            raise ValueError(f"padding is {max(pads)}; it must be at most half the window, {most}")
    return found


_remembered = lru_cache(maxsize=256, typed=True)(_limited)


class PoolLayout(NamedTuple):
    """To C, the axes stored outside the pooled ones are the batch, and those inside channels."""

    order: Axes
    logical: Axes  # undoes `order`
    given_order: Axes  # that of x, if C cannot pool in it
    x_sizes: Axes
    y_sizes: Axes
    y_shape: Axes

    def restore(self, backend: Backend, stored: Array) -> Array:
        result = stored.transpose(self.logical)
        if order := self.given_order:
            return dense(backend, result.transpose(order)).transpose(inverse(order))
        return result


@lru_cache(maxsize=256)
def pool_layout(shape: Axes, strides: Axes, geometry: Windows | Axes) -> PoolLayout:
    dimensions = len(geometry.kernel if isinstance(geometry, Windows) else geometry)
    first = len(shape) - dimensions
    if first not in (1, 2):
        wanted = "channels, " + ("height, width" if dimensions == 2 else "length")
        raise ValueError(f"x has shape {shape}; it must be (batch, {wanted}) or ({wanted})")
    sizes = shape[first:]
    results = geometry.output_sizes(sizes) if isinstance(geometry, Windows) else geometry
    if min(*sizes, *results) < 1:
        raise ValueError(f"x has shape {shape}, too small for {_described(geometry)}")

    given = order = memory_order(shape, strides)
    pooled, start = tuple(range(first, len(shape))), order.index(first)
    if order[start : start + dimensions] != pooled:
        order, start = (*range(first - 1), *pooled, first - 1), first - 1
    batch = math.prod(shape[axis] for axis in order[:start])
    channels = math.prod(shape[axis] for axis in order[start + dimensions :])
    return PoolLayout(
        order,
        inverse(order),
        () if order == given else given,
        (batch, *(1, *sizes)[-2:], channels),
        (batch, *(1, *results)[-2:], channels),
        tuple((*shape[:first], *results)[axis] for axis in order),
    )


def _described(geometry: Windows | Axes) -> str:
    if not isinstance(geometry, Windows):
        return f"output_size={geometry}"
    return (
        f"kernel_size={geometry.kernel}, padding={geometry.padding}, dilation={geometry.dilation}"
    )

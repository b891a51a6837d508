"""Transposed convolution. It runs on the kernels of ordinary convolution."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._ops.conv_transpose import ConvTranspose1d, ConvTranspose2d
from ..._ops.tensor import QTensor
from ..._reference.conv import centered
from ..._reference.conv_transpose import conv_transpose2d_sums, filters_of
from ..case import Case, KernelSuite, OperatorSuite, Rng, between, pick, random_tensor
from ..large import LARGE, large, large_image
from ..layers import layer_case, plain_requantization, random_requantization, random_weight

_FLAT: dict[str, Any] = {"stride": 1, "padding": (0, 0), "output_padding": 0, "dilation": 1}


def transposed_case(
    rng: Rng,
    x: QTensor,
    weight: QTensor,
    as_sums: bool = False,
    groups: int = 1,
    plain: bool = False,
    **options: Any,
) -> Case:
    """In one dimension or two. `options` are the layer's, each spelled out for every dimension."""
    is_flat = len(x.shape) == 3
    layer = ConvTranspose1d if is_flat else ConvTranspose2d
    lift, drop = (np.s_[:, :, None], np.s_[:, :, 0]) if is_flat else (np.s_[:], np.s_[:])
    planar: dict[str, Any] = {name: (_FLAT[name], *value)[-2:] for name, value in options.items()}
    outputs = groups * weight.shape[1]
    scales, zero_points = np.resize(weight.scale, outputs), np.resize(weight.zero_point, outputs)
    filters = centered(filters_of(weight.codes[lift], groups), zero_points)
    sums = conv_transpose2d_sums(
        centered(x.codes[lift], x.zero_point), filters, groups=groups, **planar
    )[drop]
    options["groups"] = groups
    description = (
        f"{layer.__name__} of {x.dtype}{list(x.shape)} by {weight.dtype}{list(weight.shape)}, "
        f"{options}"
    )
    if as_sums:
        return Case(description, lambda: layer(weight, **options).accumulate(x), sums.astype("i4"))
    requantization = (
        plain_requantization(x, scales, sums[sums != 0])
        if plain
        else random_requantization(rng, x, scales, sums)
    )
    made = partial(layer, weight, **options)
    return layer_case(description, made, x, sums, filters, scales, requantization)


def scattered_case(
    rng: Rng,
    size: Sequence[int],
    weight: QTensor,
    as_sums: bool = False,
    groups: int = 1,
    dtype: np.dtype[Any] | None = None,
) -> Case:
    """An ordinary convolution that gives so many rows and columns, with large strides between
    them. It is the one phase of a transposed one, which is cheaper than having many channels."""
    inputs, outputs, height, width = weight.shape
    apart = LARGE // (groups * outputs * (4 if as_sums else 1)) + 1
    x = large_image(rng, (1, inputs, size[0] + height - 1, size[1] + width - 1), dtype)
    options: dict[str, Any] = dict.fromkeys(("stride", "dilation"), (1, apart))
    options["padding"] = ((height - 1,) * 2, ((width - 1) * apart,) * 2)
    return large(transposed_case(rng, x, weight, as_sums, groups, plain=True, **options))


def random_transposed_geometry(rng: Rng, kernel: Sequence[int]) -> tuple[dict[str, Any], list[int]]:
    """The layer's options, and an input size of which the padding leaves something."""
    axes, sizes = [], []
    for taps in kernel:
        stride, dilation = pick(rng, [1, 2, 2, 3, 4]), pick(rng, [1, 1, 1, 2, 3])
        padding = between(rng, 0, taps), between(rng, 0, taps)
        extra = between(rng, 0, max(stride, dilation) - 1)
        missing = max(0, sum(padding) - (taps - 1) * dilation - extra)
        axes.append((stride, padding, extra, dilation))
        sizes.append(1 - -missing // stride + between(rng, 0, 4))
    return dict(zip(_FLAT, zip(*axes, strict=True), strict=True)), sizes


def random_transposed_case(rng: Rng, dimensions: int, depthwise: bool, as_sums: bool) -> Case:
    kernel = [between(rng, 1, 5) for _ in range(dimensions)]
    options, size = random_transposed_geometry(rng, kernel)
    groups = between(rng, 2, 36) if depthwise else pick(rng, [1, 1, 2, 3])
    inputs, outputs = (1, 1) if depthwise else (pick(rng, [1, 3, 8, 33]), between(rng, 1, 20))
    x = random_tensor(rng, (between(rng, 1, 2), groups * inputs, *size))
    weight = random_weight(rng, (groups * inputs, outputs, *kernel), axis=0 if depthwise else 1)
    return transposed_case(rng, x, weight, as_sums, groups, **options)


def _cases(rng: Rng, dimensions: int, count: int) -> Iterator[Case]:
    for i in range(count):
        yield random_transposed_case(rng, dimensions, depthwise=i % 3 == 1, as_sums=i % 4 == 3)


KERNEL_SUITES: dict[str, KernelSuite] = {}
OPERATOR_SUITES: dict[str, OperatorSuite] = {
    "ConvTranspose1d": lambda rng: _cases(rng, 1, 5),
    "ConvTranspose2d": lambda rng: _cases(rng, 2, 10),
}

"""Convolution, and the requantization of its sums. Arrays are NCHW and OIHW."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .basics import Array, f32, saturate

# A channel's weights of one sign may add up to this. Only a transposed convolution's whole filter
# can weigh more, since each of its outputs takes one phase of it.
_HEAVIEST = (2**31 - 1) // 255


def centered(codes: Array, zero_point: ArrayLike) -> Array:
    """Codes less their zero point: one, or one for each index of the first axis."""
    return np.asarray(
        codes - np.reshape(zero_point, [-1] + [1] * (codes.ndim - 1)).astype(np.int64)
    )


def conv2d_sums(
    x: Array,
    weight: Array,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[Sequence[int]] = ((0, 0), (0, 0)),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
) -> Array:
    """Of centered operands. Doubles hold every such sum exactly."""
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *map(tuple, padding)])
    outputs, inputs, *kernel = weight.shape
    height, width = (
        (x.shape[2 + i] - (kernel[i] - 1) * dilation[i] - 1) // stride[i] + 1 for i in range(2)
    )
    sums = np.zeros((len(x), groups, outputs // groups, height * width))
    for i, j in np.argwhere(weight.any(axis=(0, 1))):
        seen = x[:, :, i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]]
        seen = seen[:, :, :height, :width].reshape(len(x), groups, inputs, height * width)
        sums += weight[:, :, i, j].reshape(groups, -1, inputs).astype(np.float64) @ seen
    return sums.reshape(len(x), outputs, height, width).astype(np.int64)


def output_steps(
    sums: Array,
    filters: Array,
    bias: Array | None,
    x: tuple[Array, float, int],
    weight_scale: ArrayLike,
    scale: float,
    divide: bool = False,
) -> Array:
    """The results before their last rounding, in steps of `scale`.

    Channels lie on axis 1 of `sums`, and on axis 0 of the centered `filters`.
    `x` is the input's codes, scale and zero point. `divide` selects ONNX Runtime's multiplier.
    """
    x_codes, x_scale, x_zero_point = x
    with np.errstate(all="ignore"):
        unit = f32(f32(weight_scale) * f32(x_scale))
        multiplier = f32(unit / f32(scale) if divide else unit * f32(f32(1) / f32(scale)))
        wide_multiplier = multiplier.astype(np.float64)
        if bias is None or bias.dtype == np.int32:
            whole = np.zeros(len(filters)) if bias is None else bias.astype(np.float64)
            bias_in_steps = whole * wide_multiplier
        else:
            real = f32(bias).astype(np.float64)
            units = f32(f32(bias) * f32(f32(1) / unit))
            exact_unit = f32(weight_scale).astype(np.float64) * float(f32(x_scale))
            whole = np.rint(np.where(np.isfinite(units), units, real / exact_unit))
            bias_in_steps = real / float(f32(scale))

        # The part of the bias that could take a sum out of int32 is added after scaling.
        limits = np.iinfo(x_codes.dtype)
        below, above = x_zero_point - limits.min, limits.max - x_zero_point
        rows = filters.reshape(len(filters), -1)
        positive, negative = (np.maximum(w, 0).sum(1).clip(max=_HEAVIEST) for w in (rows, -rows))
        lowest = -(below * positive + above * negative)
        highest = above * positive + below * negative
        inner = np.clip(whole, -(2**31) - lowest, 2**31 - 1 - highest)
        excess = np.where(inner == whole, 0, bias_in_steps - inner * wide_multiplier)
        in_doubles = (inner != whole) & (highest - lowest >= 2**31)

        total = np.moveaxis(sums, 1, -1) + inner
        steps = f32(f32(f32(total) * multiplier) + f32(np.clip(excess, -(2.0**33), 2.0**33)))
        if in_doubles.any():
            steps = np.where(in_doubles, total * wide_multiplier + excess, steps)
    return np.moveaxis(steps, -1, 1)


def requantize(
    sums: Array,
    filters: Array,
    bias: Array | None,
    x: tuple[Array, float, int],
    weight_scale: ArrayLike,
    scale: float,
    zero_point: int,
    divide: bool = False,
) -> Array:
    steps = output_steps(sums, filters, bias, x, weight_scale, scale, divide)
    return saturate(np.rint(steps).astype(np.float64) + zero_point, x[0].dtype)

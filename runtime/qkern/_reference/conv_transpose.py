"""Transposed convolution, by its definition: every input pixel adds a copy of the filter to y."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .basics import Array


def filters_of(weight: Array, groups: int) -> Array:
    """From (in, out / groups, height, width) to (out, in / groups, height, width)."""
    return np.concatenate([part.swapaxes(0, 1) for part in np.split(weight, groups)])


def conv_transpose2d_sums(
    x: Array,
    filters: Array,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[Sequence[int]] = ((0, 0), (0, 0)),
    output_padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
) -> Array:
    """Of centered operands, with the `filters_of` the weight."""
    batch, _, rows, columns = x.shape
    outputs, inputs, *kernel = filters.shape
    height, width = (
        (x.shape[2 + i] - 1) * stride[i] + (kernel[i] - 1) * dilation[i] + 1 + output_padding[i]
        for i in range(2)
    )
    sums = np.zeros((batch, outputs, height, width), np.int64)
    grouped = x.astype(np.float64).reshape(batch, groups, inputs, rows * columns)
    for i, j in np.ndindex(*kernel):
        products = filters[:, :, i, j].reshape(groups, -1, inputs).astype(np.float64) @ grouped
        reached = sums[:, :, i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]]
        reached[:, :, :rows, :columns] += products.reshape(batch, outputs, rows, columns).astype(
            np.int64
        )
    (top, bottom), (left, right) = padding
    return sums[:, :, top : height - bottom, left : width - right]

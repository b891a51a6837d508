"""Depthwise convolution and its kernels."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._ops.tensor import QTensor
from ..case import DTYPES, Case, KernelInfo, KernelSuite, OperatorSuite, Rng, between, pick
from ..huge_bias import huge_bias_cases
from ..large import LARGE, large_image, large_weight
from ..layers import conv_case, large_conv_case, random_geometry, random_image, random_weight
from ..ties import layer_ties
from .conv_transpose import scattered_case


def depthwise_case(
    rng: Rng,
    shape: Sequence[int],
    kernel: Sequence[int],
    multiplier: int = 1,
    dtype: np.dtype[Any] | None = None,
    extreme: bool = False,
    zero_points: bool | None = None,
    padding_bits: int = 0,
    **options: Any,
) -> Case:
    """`padding_bits` are set in the input's zero point. `options` are Conv2d's, each spelled out
    for both dimensions."""
    x, channels = random_image(rng, shape, dtype, extreme), shape[1]
    x = QTensor(x.codes, x.scale, np.uint8(x.zero_point & 255 | padding_bits).astype(x.dtype))
    weight = random_weight(rng, (channels * multiplier, 1, *kernel), zero_points, extreme)
    return conv_case(rng, x, weight, groups=channels, **options)


def _zero_points(kernel: KernelInfo) -> bool | None:
    """Cells of bytes hold few weights that have a zero point."""
    return False if kernel.byte_cells else None


def _long_weight(rng: Rng, filters: int) -> QTensor:
    """It is longer than 16 bits can count. The reference skips the taps that are all 0."""
    weight = large_weight(rng, (filters, 1, 1, LARGE))
    codes = weight.codes.copy()
    codes[..., 5:-5] = 0
    return QTensor(codes, weight.scale, 0)


def _large_case(
    rng: Rng,
    shape: Sequence[int],
    size: Sequence[int],
    dtype: np.dtype[Any] | None = None,
    **options: Any,
) -> Case:
    weight = large_weight(rng, (shape[1], 1, *size))
    return large_conv_case(large_image(rng, shape, dtype), weight, groups=shape[1], **options)


def _filtering(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    """Rows of every width up to two trips of each loop, and enough rows for both shifts."""
    strip = kernel.nr
    fixed = {"dwconv_3x3": (3, 3), "dwconv_5x5": (5, 5)}.get(kernel.role)
    height, taps = fixed or (2, 2)
    # Between them, these take each of the loops over a row. A scheduled loop finishes its last
    # trip in other code than the rest.
    widths = (2 * kernel.mr + 2, 1)
    for width in widths:
        careful = (False,) if fixed else (False, True)
        yield from layer_ties(
            rng, strip, (height, width + taps - 1), (1, height, taps), careful=careful
        )
    for i in range(39):
        size = fixed or (pick(rng, [1, 1, 2, 3, 6]), between(rng, 1, 3))
        width, stride = i % (2 * max(kernel.mr, 3) + 1) + 1, pick(rng, [1, 1, 2])
        shape = (
            1,
            pick(rng, [strip, strip, strip + 3, 2 * strip]),
            between(rng, 3, 5),
            (width - 1) * stride + 1,
        )
        options: dict[str, Any] = {"stride": (stride, stride), "extreme": i % 5 == 4}
        options["padding"] = tuple((side // 2, (side - 1) // 2) for side in size)
        yield depthwise_case(rng, shape, size, zero_points=_zero_points(kernel), **options)
    for channels, multiplier in ((strip - 1, 1), (strip // 2 + 1, 3)):  # by way of a copy
        shape = (1, channels, size[0], size[1] + 2)
        yield depthwise_case(rng, shape, size, multiplier, zero_points=_zero_points(kernel))
    weight = random_weight(rng, (strip, 1, *size), _zero_points(kernel))
    yield from huge_bias_cases(rng, (1, strip, size[0] + 1, size[1] + 6), weight, groups=strip)
    weight = large_weight(rng, (strip, 1, height, taps))
    for dtype in DTYPES:  # int8 can have a loop of its own
        yield scattered_case(rng, (3, widths[0]), weight, groups=strip, dtype=dtype)
    # A tile's staged rows, and then a window's cells, lie as far apart as they can.
    yield _large_case(rng, (1, strip, height + 6, 200), (height, taps), stride=(2, 1))
    yield _large_case(rng, (1, strip, height, 64 * taps), (height, taps), dilation=(1, 64))
    if fixed:
        return
    for width in widths:
        x = large_image(rng, (1, strip, 1, LARGE + width - 1))
        yield large_conv_case(x, _long_weight(rng, strip), groups=strip)
    yield _large_case(rng, (1, strip, 600, 32), (200, 1), stride=(100, 1))  # a tall tile


def _sliding(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    """Each dtype and padding at the sides, with widths that end the row's loop in every way."""
    stride, strip = int(kernel.role[-1]), kernel.nr
    for dtype, width in itertools.product(DTYPES, (3, 4)):  # each has its own rounding
        size = (3, (width - 1) * stride + 3)
        yield from layer_ties(rng, strip, size, (1, 3, 3), dtype, [False], stride=(1, stride))
    for dtype, left, right in itertools.product(DTYPES, (0, 1), (0, 1)):
        for width in (1, 2, 3, 4, 5, 6):
            shape = (
                1,
                pick(rng, [strip, strip + 3, 2 * strip]),
                4,
                (width - 1) * stride + 3 - left - right,
            )
            options: dict[str, Any] = {"stride": (between(rng, 1, 2), stride)}
            options["padding"] = ((between(rng, 0, 2), 1), (left, right))
            options["padding_bits"] = 0x80  # only this one shows how the padding was widened
            yield depthwise_case(rng, shape, (3, 3), 1, dtype, rng.random() < 0.1, **options)
    options = {"groups": strip, "stride": (1, stride), "padding": ((1, 1), (1, 1))}
    yield from huge_bias_cases(
        rng, (1, strip, 3, 11), random_weight(rng, (strip, 1, 3, 3)), **options
    )
    # The most channels that it takes, once with enough columns to put its rows far apart.
    for dtype, size in zip(DTYPES, [(4, 16 * stride + 3), (3, 3)], strict=True):
        yield _large_case(rng, (1, 4096, *size), (3, 3), dtype, stride=(1, stride))
    if stride == 1:
        yield scattered_case(rng, (1, 4), large_weight(rng, (strip, 1, 3, 3)), groups=strip)


def _staging(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for width in range(1, 13):
        for dtype in DTYPES:
            padding = ((between(rng, 1, 4), between(rng, 1, 4)), (between(rng, 0, 2), 2))
            options: dict[str, Any] = {"padding": padding, "zero_points": _zero_points(kernel)}
            yield depthwise_case(rng, (1, kernel.nr + 1, 5, width), (4, 2), dtype=dtype, **options)
    stride = LARGE // kernel.nr + 1
    for dtype in DTYPES:  # one loop stages codes that it flips, and another those it does not
        yield _large_case(rng, (1, kernel.nr, 4, stride + 2), (4, 2), dtype, stride=(1, stride))
        x = large_image(rng, (1, kernel.nr, 1, LARGE), dtype)
        yield large_conv_case(x, _long_weight(rng, kernel.nr), groups=kernel.nr)
        size = (4, 1050) if kernel.kr == 4 else (3, 2100)  # of two lines, far apart
        yield _large_case(rng, (1, kernel.nr, *size), size, dtype)
        yield _large_case(rng, (1, kernel.nr, 4, stride + 1), (4, 2), dtype, dilation=(1, stride))


def _gathering(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    layers = [(channels, 1) for channels in range(1, 16)]
    layers += [(2, 2), (3, 3), (8, 2), (11, 3), (5, 7), (2, 17), (1, 5)]
    for channels, multiplier in layers:
        yield depthwise_case(rng, (1, channels, 3, between(rng, 3, 6)), (2, 2), multiplier)
    for multiplier in (1, 2):  # a loop for channels that are in order, and one for those repeated
        x = large_image(rng, (1, 2, 1, LARGE))
        yield large_conv_case(x, _long_weight(rng, 2 * multiplier), groups=2)
    yield _large_case(rng, (1, 2, 2, LARGE + 2), (2, 2), stride=(1, LARGE))


def _depthwise(rng: Rng) -> Iterator[Case]:
    for _ in range(10):
        kernel = pick(rng, [(3, 3), (5, 5), (between(rng, 1, 7), between(rng, 1, 7))])
        options, size = random_geometry(rng, kernel)
        shape = (between(rng, 1, 2), between(rng, 2, 72), *size)
        yield depthwise_case(rng, shape, kernel, pick(rng, [1, 1, 2, 3]), **options)
    yield depthwise_case(rng, (1, 32, 20, 35), (3, 3), padding=((1, 1), (1, 1)))  # several tiles


KERNEL_SUITES: dict[str, KernelSuite] = {
    "dwconv": _filtering,
    "dwconv_3x3": _filtering,
    "dwconv_5x5": _filtering,
    "dwconv_3x3s1": _sliding,
    "dwconv_3x3s2": _sliding,
    "dwconv_stage": _staging,
    "dwconv_gather": _gathering,
}
OPERATOR_SUITES: dict[str, OperatorSuite] = {"Conv2d, depthwise": _depthwise}

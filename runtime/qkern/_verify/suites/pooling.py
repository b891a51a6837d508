"""Max and average pooling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..._backends.backend import Array
from ..._ops import pooling
from ..._ops.pooling import Windows
from ..._ops.tensor import QTensor
from ..._reference import pooling as reference
from ..case import (
    DTYPES,
    Case,
    KernelInfo,
    KernelSuite,
    OperatorSuite,
    Rng,
    between,
    pick,
    random_codes,
    random_tensor,
)
from ..large import LARGE, large, large_image
from ..layers import random_geometry, random_image
from ..ties import KINDS_OF_TIE, PARTS, random_ties, tie_zero_points

# For every size of piece: one piece, two that overlap, and as many as it is ever used for.
_CHANNELS = [1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 128, 150]
PIECES = (7, 8, 16, 32)  # channels that take each size of piece; maxima have one of 64 too


def reference_windows(shape: Sequence[int], geometry: Windows) -> list[reference.Windows]:
    axes = zip(shape[-len(geometry.kernel) :], *geometry[:4], strict=True)
    found = [reference.sliding_windows(*axis, geometry.ceil_mode) for axis in axes]
    return [reference.adaptive_windows(1, 1), *found][-2:]


def _describe(name: str, x: QTensor, geometry: object) -> str:
    return f"{name} of {x.dtype}{list(x.shape)} with strides {x.codes.strides}, {geometry}"


def max_pool_case(x: QTensor, geometry: Windows, with_indices: bool) -> Case:
    is_1d = len(geometry.kernel) == 1
    planes = x.codes[..., None, :] if is_1d else x.codes
    results = reference.max_pool(planes, *reference_windows(x.shape, geometry))
    expected = tuple(result[..., 0, :] if is_1d else result for result in results)

    def run() -> tuple[Array, ...]:
        if not with_indices:
            return (pooling.max_pool(x, geometry).codes,)
        values, indices = pooling.max_pool_with_indices(x, geometry)
        return values.codes, indices

    return Case(_describe("max pool", x, geometry), run, expected[: 1 + with_indices])


def average_case(
    x: QTensor, geometry: Windows | tuple[int, ...], scale: float, zero_point: int
) -> Case:
    if isinstance(geometry, Windows):
        (rows, columns), padded = reference_windows(x.shape, geometry), geometry.count_include_pad
    else:
        (rows, columns), padded = map(reference.adaptive_windows, x.shape[-2:], geometry), True
    source = (x.codes, x.scale, x.zero_point)
    return Case(
        _describe("average pool", x, geometry),
        lambda: pooling.average_pool(x, geometry, scale, zero_point).codes,
        reference.average_pool(source, rows, columns, padded, scale, zero_point),
    )


def random_windows(rng: Rng, kernel: Sequence[int]) -> tuple[Windows, list[int]]:
    """Any geometry that C allows, and an image size that it fits."""
    options, size = random_geometry(rng, kernel)
    ceil_mode, count_include_pad = rng.integers(2, size=2).tolist()
    flags = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return pooling.windows(len(kernel), kernel, **options, **flags), size


def random_output(rng: Rng, x: QTensor) -> tuple[float, int]:
    if rng.random() < 0.5:
        return x.scale, x.zero_point
    return x.scale * pick(rng, [0.4, 0.77, 1.3]), int(random_codes(rng, (), x.dtype))


def direct_pools(rng: Rng, kernel: KernelInfo) -> Iterator[tuple[QTensor, Windows]]:
    """Images too small to fold, with several whole windows in a row, not one pixel apart."""
    for channels in _CHANNELS:
        for dtype in DTYPES:
            size = (between(rng, 2, 3), kernel.nr or between(rng, 2, 4))
            dilation = (between(rng, 1, 2), between(rng, 1, 2))
            stride, padding = (1, between(rng, 2, 3)), ((0, 0), (between(rng, 0, 1), 1))
            height, width = (
                (taps - 1) * step + 1 for taps, step in zip(size, dilation, strict=True)
            )
            x = random_image(rng, (1, channels, height, width + 12), dtype)
            yield x, pooling.windows(2, size, stride, padding, dilation)


def large_pools(rng: Rng, kernel: KernelInfo) -> Iterator[tuple[QTensor, Windows]]:
    columns = kernel.nr or 2
    for channels in (*PIECES, 64) if kernel.role == "maxpool" else PIECES:
        # Taps, rows and windows far apart: in bytes, or in pixels if there are indices.
        far = LARGE if kernel.role == "argmaxpool" else LARGE // channels + 1
        x = large_image(rng, (1, channels, 2, (columns + 1) * far))
        yield x, pooling.windows(2, (2, columns), (1, far), ((0, 1), (0, 0)), (1, far))
        # Many rows, and many columns. The dilation keeps an average from taking rows as columns.
        x = large_image(rng, (1, channels, LARGE, kernel.nr or 1))
        yield x, pooling.windows(2, x.shape[2:], 1, 0, (1, 1 if kernel.nr else 2))
        if not kernel.nr:
            yield large_image(rng, (1, channels, 1, LARGE)), pooling.windows(2, (1, LARGE))
    for channels, pixels in [(LARGE + 64, 2), (8, LARGE)]:
        x = large_image(rng, (1, channels, 1, 2 * pixels + columns - 2))
        yield x, pooling.windows(2, (1, columns), 2)


def _maxpool(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    with_indices = kernel.role == "argmaxpool"
    for x, geometry in direct_pools(rng, kernel):
        x.codes[:, :, :, :5] >>= 6  # ties
        x.codes[:, :, :, -4:] = np.iinfo(x.dtype).min
        yield max_pool_case(x, geometry, with_indices)
    yield from (large(max_pool_case(*pair, with_indices)) for pair in large_pools(rng, kernel))


def _average_ties(rng: Rng) -> Iterator[Case]:
    for channels in PIECES:
        for dtype, zero_point in tie_zero_points(rng):
            halves = 2 * random_ties(rng, channels).reshape(1, 1, KINDS_OF_TIE, channels)
            middle = np.iinfo(dtype).min + 128
            codes = np.full((1, 2, PARTS // 2 * KINDS_OF_TIE, channels), middle)
            codes[:, :1] += halves.astype(int).repeat(PARTS // 2, axis=2)
            x = QTensor(codes.astype(dtype).transpose(0, 3, 1, 2), 1, middle)
            yield average_case(x, pooling.windows(2, (2, PARTS // 2)), 1, zero_point)


def _avgpool(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    yield from _average_ties(rng)
    for x, geometry in direct_pools(rng, kernel):
        yield average_case(x, geometry, *random_output(rng, x))
    for channels in PIECES:  # sums beyond 16 bits, and results beyond 32
        x = random_image(rng, (1, channels, 1, between(rng, 520, 600)))
        x.codes[..., :300] = np.iinfo(x.dtype).max
        yield average_case(x, (1, 1), x.scale, x.zero_point)
        x = random_image(rng, (1, channels, 1, 34000), np.dtype(np.uint8))
        x.codes[:] = 255
        yield average_case(QTensor(x.codes, 1.0, 0), (1, 1), 1e-30, 0)
    for channels in (7, 8, 16, 32, 1, 2, 3):  # results beyond 16 bits, with any low half
        x = random_image(rng, (1, channels, 3, 12))
        yield average_case(x, pooling.windows(2, 3, 3), x.scale * 1e-5, x.zero_point)
    for x, geometry in large_pools(rng, kernel):
        yield large(average_case(x, geometry, x.scale, x.zero_point))


def _sumpool(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    """Large windows of few channels. A small scale shows each unit of their sums."""
    for channels, height, width, sizes in [
        (1, 1, 1024, (1, 1)),
        (2, 3, 400, (1, 1)),
        (3, 34, 130, (1, 2)),
        (7, 40, 190, (1, 3)),
        (1, 2, 9000, (1, 1)),  # beyond 16 bits
        (1, 1100, 64, (1, 2)),
        (1, 2, LARGE, (1, 2)),
    ]:
        x = random_image(rng, (1, channels, height, width))
        case = average_case(x, sizes, x.scale, x.zero_point)
        yield large(case) if height * width > LARGE else case
        # Each code's partner cancels it, but for a few.
        middle = int(np.iinfo(x.dtype).min) + 128
        steps = rng.integers(-127, 128, (1, height, width // 2, 1, channels)) * [[1], [-1]]
        steps = steps.reshape(1, height, -1, channels)
        steps -= np.sign(steps) * (rng.random(steps.shape) < 200 / (height * width))
        x = QTensor((steps + middle).astype(x.dtype).transpose(0, 3, 1, 2), 1, middle)
        case = average_case(x, sizes, sizes[1] / (height * width), middle)
        yield large(case) if height * width > LARGE else case
    x = large_image(rng, (1, 1, LARGE, 34))  # the rows' last groups are then taken as columns
    yield large(average_case(x, pooling.windows(2, (LARGE, 33)), x.scale, x.zero_point))


def planes(rng: Rng, kernel: KernelInfo) -> Iterator[QTensor]:
    """Of one channel, for global averages. Each has a level of its own, so results vary."""
    for count in 8, kernel.kr + 9, 300:
        for dtype in DTYPES:
            levels = rng.integers(0, 216, (1, count, 1, 1)) + np.iinfo(dtype).min
            codes = levels + rng.integers(0, 41, (1, count, 4, pick(rng, [8, 9, 25])))
            yield QTensor(codes.astype(dtype), 0.1, int(random_codes(rng, (), dtype)))


def _round_sums(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for x in planes(rng, kernel):
        yield average_case(x, (1, 1), *random_output(rng, x))
        yield average_case(x, (1, 1), x.scale * pick(rng, [1e-5, 1e-30]), x.zero_point)
    for dtype, zero_point in tie_zero_points(rng):
        middle, halves = np.iinfo(dtype).min + 128, 2 * random_ties(rng, 32).reshape(1, -1, 1, 1)
        codes = middle + halves.astype(int) * (np.arange(32) < PARTS // 2)
        yield average_case(QTensor(codes.astype(dtype), 1, middle), (1, 1), PARTS / 32, zero_point)


def _inputs(rng: Rng, size: Sequence[int]) -> Iterator[QTensor]:
    """Channels-last, and then each way of folding: images, rows, and stretches of a row."""
    height, width = size
    yield random_image(rng, (2, pick(rng, [8, 24, 70]), height, width))
    yield random_tensor(rng, (2, between(rng, 5, 20), height, width))
    yield random_image(rng, (1, between(rng, 1, 3), height + 30, width))
    yield random_tensor(rng, (1, 1, height, width + 500))


def _max_pool2d(rng: Rng) -> Iterator[Case]:
    for with_indices in (False, True):
        geometry, size = random_windows(rng, (between(rng, 1, 3), between(rng, 1, 4)))
        yield from (max_pool_case(x, geometry, with_indices) for x in _inputs(rng, size))
    x = random_image(rng, (2, between(rng, 1, 7), 1, between(rng, 1100, 1200)))  # it is split
    x.codes[:] >>= (rng.random(x.shape) > 0.002).astype(x.dtype)  # so few codes can win
    yield max_pool_case(x, pooling.windows(2, (1, x.shape[3])), False)


def _max_pool1d(rng: Rng) -> Iterator[Case]:
    for i in range(4):
        geometry, (length,) = random_windows(rng, [between(rng, 1, 5)])
        yield max_pool_case(
            random_tensor(rng, (2, 9, length + 20), None, i % 2 == 1), geometry, i < 2
        )


def _avg_pool2d(rng: Rng) -> Iterator[Case]:
    for _ in range(2):
        geometry, size = random_windows(rng, (between(rng, 1, 3), between(rng, 1, 4)))
        yield from (average_case(x, geometry, *random_output(rng, x)) for x in _inputs(rng, size))


def _adaptive_avg_pool2d(rng: Rng) -> Iterator[Case]:
    for sizes in [(1, 1), (between(rng, 2, 9), between(rng, 2, 9))]:
        yield from (average_case(x, sizes, *random_output(rng, x)) for x in _inputs(rng, (6, 7)))
    x = random_image(rng, (2, 3, 5, 50))  # its windows are picked
    yield average_case(x, (3, pick(rng, [23, 37, 71])), *random_output(rng, x))


KERNEL_SUITES: dict[str, KernelSuite] = {
    "maxpool": _maxpool,
    "argmaxpool": _maxpool,
    "avgpool": _avgpool,
    "sumpool": _sumpool,
    "round_sums": _round_sums,
}
OPERATOR_SUITES: dict[str, OperatorSuite] = {
    "max_pool1d": _max_pool1d,
    "max_pool2d": _max_pool2d,
    "avg_pool2d": _avg_pool2d,
    "adaptive_avg_pool2d": _adaptive_avg_pool2d,
}

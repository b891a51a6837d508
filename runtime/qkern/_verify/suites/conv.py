"""GEMM, indirect GEMM, the kernels that feed them, and the layers built on them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..._ops.conv import Conv1d, Linear
from ..._ops.tensor import QTensor
from ..._reference import conv as reference
from ..case import (
    DTYPES,
    Case,
    KernelInfo,
    KernelSuite,
    OperatorSuite,
    Rng,
    between,
    pick,
    random_tensor,
)
from ..huge_bias import huge_bias_cases
from ..large import LARGE, large_image, large_weight
from ..layers import (
    conv_case,
    large_conv_case,
    layer_case,
    random_geometry,
    random_image,
    random_requantization,
    random_weight,
)
from ..ties import layer_ties

_DEPTHS = 36  # past two trips of most main loops
# By the kr of a kernel that sums pairs: a depth, and the places of -128. The first three wrap; a
# short last step moves to its slot's end.
_PAIR_PLACES = {
    16: [(16, [0, 8]), (32, [23, 31]), (25, [16, 24]), (32, [8, 16]), (25, [9, 17, 24])],
    4: [(4, [0, 2]), (8, [5, 7]), (7, [4, 6]), (8, [2, 4]), (7, [2, 3, 5, 6])],
}


def tails(rng: Rng, kernel: KernelInfo) -> Iterator[tuple[int, int, int, bool]]:
    """Rows, columns and depth that leave every remainder of each, and whether to use extremes."""
    stride = 1 if kernel.nr <= _DEPTHS else 7  # a wide tile's remainders are sampled
    for i in range(max(_DEPTHS, kernel.mr)):
        rows = i % kernel.mr + 1 + kernel.mr * (i % 3 > 0)
        columns = i * stride % kernel.nr + 1 + kernel.nr * between(rng, 0, 2)
        yield rows, columns, i + 1, i % 4 == 3
    # A ragged tile is stored in pieces of falling size, each with its own code for every row.
    for rows in range(1, kernel.mr + 1):
        for columns in sorted({kernel.nr - 1, (1 << kernel.nr.bit_length() - 1) - 1} - {0}):
            yield rows, columns, 3, False
    for depth in (64, 127, 129, 256 + between(rng, 1, 63)):
        yield 2 * kernel.mr, 2 * kernel.nr, depth, depth % 64 == 0
    yield max(1, kernel.mr - 1), 1500, 2, False  # more than a stack's guard lets an edge copy


def large_shapes(kernel: KernelInfo) -> list[tuple[int, int, int]]:
    """Rows, columns and depth: a deep one, whose inputs' rows lie far apart, and a wide one, whose
    results' rows do. One call takes all the columns only if one tile holds the rows."""
    return [(min(2, kernel.mr), kernel.nr + 1, LARGE), (kernel.mr, LARGE, 2)]


def _weight_for(rng: Rng, kernel: KernelInfo, shape: tuple[int, ...], extreme: bool) -> QTensor:
    """Random weights that the packer will give to this kernel: no pair is the smallest twice."""
    weight = random_weight(rng, shape, extreme=extreme)
    if kernel.sums_pairs:
        seconds = np.arange(shape[1]) % kernel.kr >= kernel.kr // 2
        least = np.iinfo(weight.dtype).min + 1
        weight.codes[:, seconds] = np.maximum(weight.codes[:, seconds], least)
    return weight


def _edges_of_the_pair_proof(rng: Rng, kernel: KernelInfo, taps: int) -> Iterator[Case]:
    """Smallest codes times weights of -128 that share a 16-bit sum, or only just do not."""
    for depth, places in _PAIR_PLACES[kernel.kr] if kernel.sums_pairs else ():
        codes = np.full((kernel.nr + 1, depth, taps, 1), -127, np.int8)
        codes[-1, places, -1] = -128
        x = QTensor(np.full((1, depth, taps, kernel.mr), -128, np.int8), 0.5, 0)
        weight = QTensor(codes, np.full(len(codes), 0.5), np.zeros(len(codes), np.int8), 0)
        yield conv_case(rng, x, weight, kernel.role.endswith("i32"))


def _huge_biases(rng: Rng, kernel: KernelInfo, taps: int) -> Iterator[Case]:
    if not kernel.role.endswith("i32"):
        weight = _weight_for(rng, kernel, (kernel.nr, 16, taps, 1), False)
        yield from huge_bias_cases(rng, (1, 16, taps, kernel.mr), weight)


def _ties(rng: Rng, kernel: KernelInfo, taps: int) -> Iterator[Case]:
    if not kernel.role.endswith("i32"):
        yield from layer_ties(rng, kernel.nr, (taps, kernel.mr), (2, taps, 1))


def _deep_and_wide(rng: Rng, kernel: KernelInfo, **options: Any) -> Iterator[Case]:
    for rows, columns, depth in large_shapes(kernel):
        x = large_image(rng, (1, depth, 1, rows))
        weight = large_weight(rng, (columns, depth, 1, 1))
        yield large_conv_case(x, weight, kernel.role.endswith("i32"), **options)


def _many_taps(rng: Rng, as_sums: bool, zero_point: int) -> Case:
    """All but the last lie in the padding, and weigh nothing."""
    codes = np.full((1, 2, LARGE, 1), zero_point, np.int8)
    codes[:, :, -1] = between(rng, 2, 127)
    weight = QTensor(codes, 1.0, zero_point)
    padding = ((LARGE - 1, 0), (0, 0))
    x = QTensor(np.full((1, 2, 1, 1), 255, np.uint8), 1.0, 0)
    return large_conv_case(x, weight, as_sums, padding=padding)


def far_tiles(rng: Rng, weight: QTensor, as_sums: bool) -> Iterator[Case]:
    """Later tiles take the first one's pointers, with a large offset. Both dtypes run, since the
    one that has to be flipped is copied."""
    stride = LARGE // 16 // weight.shape[1] + 1
    for dtype in DTYPES:
        x = large_image(rng, (1, weight.shape[1], 1, 32 * stride), dtype)
        yield large_conv_case(x, weight, as_sums, stride=(1, stride))


def _gemm(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    yield from _ties(rng, kernel, 1)
    for rows, columns, depth, extreme in tails(rng, kernel):
        groups = pick(rng, [1, 1, 1, 2]) if depth > 1 else 1  # groups make both strides wider
        x = random_image(rng, (1, groups * depth, 1, rows), extreme=extreme)
        weight = _weight_for(rng, kernel, (groups * columns, depth, 1, 1), extreme)
        yield conv_case(rng, x, weight, kernel.role.endswith("i32"), groups=groups)
    yield from _edges_of_the_pair_proof(rng, kernel, 1)
    yield from _huge_biases(rng, kernel, 1)
    yield from _deep_and_wide(rng, kernel)


def _igemm(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    as_sums = kernel.role.endswith("i32")
    yield from _ties(rng, kernel, 2)
    for rows, columns, depth, extreme in tails(rng, kernel):
        groups, taps = pick(rng, [1, 1, 2]) if depth > 1 else 1, between(rng, 2, 3)
        x = random_image(rng, (1, groups * depth, taps - 1, 2 * rows - 1), extreme=extreme)
        weight = _weight_for(rng, kernel, (groups * columns, depth, taps, 1), extreme)
        padding = (pick(rng, [(0, 1), (1, 0)]), (0, 0))
        options = {"stride": (1, 2), "padding": padding, "groups": groups}
        yield conv_case(rng, x, weight, as_sums, **options)
    yield from _edges_of_the_pair_proof(rng, kernel, 2)
    yield from _huge_biases(rng, kernel, 2)
    yield from far_tiles(rng, large_weight(rng, (2, 64, 1, 1)), as_sums)
    yield from _deep_and_wide(rng, kernel, stride=(2, 1))  # a stride makes it indirect
    yield _many_taps(rng, as_sums, 0)


def _staging(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    """Runs of every length up to a few vectors, in both dtypes, so that one of them is flipped."""
    for depth in [*range(1, kernel.kr + 3), *rng.integers(2, 10, 6) * kernel.kr + np.arange(6)]:
        for dtype in DTYPES:
            rows, taps = pick(rng, [1, 1, 3]), between(rng, 1, 2)
            x = random_image(rng, (1, depth, rows + taps - 1, 1), dtype)
            yield conv_case(rng, x, random_weight(rng, (3, depth, taps, 1), True), True)
    for depth in (3, kernel.kr + 1, 3 * kernel.kr - 1):
        for dtype in DTYPES:
            # So many channels get AVX2's kernel that reads signed codes.
            x = random_image(rng, (1, depth, 5, 1), dtype)
            yield conv_case(rng, x, random_weight(rng, (64, depth, 4, 1), True), True)
            # Groups offset every row's pointer.
            x = random_image(rng, (1, 3 * depth, 4, 2), dtype)
            yield conv_case(rng, x, random_weight(rng, (6, depth, 2, 1), True), True, groups=3)
    weight = QTensor(large_weight(rng, (1, LARGE, 1, 1)).codes, 1.0, 1)
    for dtype in DTYPES:
        yield large_conv_case(large_image(rng, (1, LARGE, 1, 1), dtype), weight, True)


def _row_sums(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    yield from _staging(rng, kernel)
    yield from far_tiles(rng, random_weight(rng, (2, 64, 1, 1), True), True)
    yield _many_taps(rng, True, 1)


def _conv2d(rng: Rng) -> Iterator[Case]:
    for i in range(30):
        kernel, groups = (between(rng, 1, 4), between(rng, 1, 4)), pick(rng, [1, 1, 1, 2, 3])
        options, size = random_geometry(rng, kernel)
        inputs, outputs = pick(rng, [1, 2, 3, 8, 17, 33]), between(rng, 1, 36)
        x = random_image(rng, (between(rng, 1, 3), groups * inputs, *size))
        if i % 3 == 0:
            x = QTensor(np.ascontiguousarray(x.codes), x.scale, x.zero_point)
        weight = random_weight(rng, (groups * outputs, inputs, *kernel))
        yield conv_case(rng, x, weight, i % 5 == 0, groups=groups, **options)


def _conv1d(rng: Rng) -> Iterator[Case]:
    for _ in range(6):
        yield _conv1d_case(rng)


def _conv1d_case(rng: Rng) -> Case:
    inputs, taps = pick(rng, [1, 5, 40]), between(rng, 1, 5)
    options, (length,) = random_geometry(rng, [taps])
    x = random_tensor(rng, (2, inputs, length + 20))
    weight = random_weight(rng, (between(rng, 1, 20), inputs, taps))
    sums = reference.conv2d_sums(
        reference.centered(x.codes, x.zero_point)[:, :, None],
        reference.centered(weight.codes, weight.zero_point)[:, :, None],
        (1, *options["stride"]),
        ((0, 0), *options["padding"]),
        (1, *options["dilation"]),
    )
    return Case(
        f"Conv1d of {x.dtype}{list(x.shape)} by {weight.dtype}{list(weight.shape)}, {options}",
        lambda: Conv1d(weight, **options).accumulate(x),
        sums[:, :, 0].astype(np.int32),
    )


def _linear(rng: Rng) -> Iterator[Case]:
    # The last has more weights than one task takes.
    for rows, inputs, outputs in [(0, 8, 3), (1, 77, 50), (2, 5, 9), (31, 40, 33), (3, 1100, 150)]:
        yield _linear_case(rng, rows, inputs, outputs)


def _linear_case(rng: Rng, rows: int, inputs: int, outputs: int) -> Case:
    x, weight = random_tensor(rng, (rows, inputs)), random_weight(rng, (outputs, inputs))
    filters = reference.centered(weight.codes, weight.zero_point)
    sums = reference.centered(x.codes, x.zero_point) @ filters.T
    requantization = random_requantization(rng, x, weight.scale, sums)
    description = f"Linear of {x.dtype}{list(x.shape)} by {weight.dtype}{list(weight.shape)}"
    layer = partial(Linear, weight)
    return layer_case(description, layer, x, sums, filters, weight.scale, requantization)


KERNEL_SUITES: dict[str, KernelSuite] = {
    "gemm": _gemm,
    "gemm_i32": _gemm,
    "igemm": _igemm,
    "igemm_i32": _igemm,
    "flip": _staging,
    "row_sums": _row_sums,
}
OPERATOR_SUITES: dict[str, OperatorSuite] = {
    "Linear": _linear,
    "Conv1d": _conv1d,
    "Conv2d": _conv2d,
}

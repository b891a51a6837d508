"""The measured GEMM, with codes on both sides of each bound that it measures them against."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._ops.tensor import QTensor
from ..case import DTYPES, Case, KernelInfo, KernelSuite, OperatorSuite, Rng, between, pick
from ..huge_bias import huge_bias_cases
from ..large import LARGE, large_image
from ..layers import conv_case, large_conv_case, random_geometry, random_image, random_weight
from ..ties import layer_ties
from .conv import far_tiles
from .conv_transpose import scattered_case
from .quantize import large_dynamic_case, random_dynamic_case

_ROWS, _UNIT, _PAIR_LIMIT = 6, 16, 126
_COLUMNS = 1, 2, 3, 4, 7, 8, 12, 15, 16, 17, 32, 47


def calm_image(
    rng: Rng, shape: Sequence[int], spread: float, dtype: np.dtype[Any] | None = None
) -> QTensor:
    """Like real activations: close to their zero point, with a few anywhere."""
    wild = random_image(rng, shape, dtype)
    limits = np.iinfo(wild.dtype)
    near = (wild.zero_point + rng.laplace(0, spread, shape)).round().clip(limits.min, limits.max)
    codes = np.where(rng.random(shape) < spread / 2000, wild.codes, near.astype(wild.dtype))
    return QTensor(codes, wild.scale, wild.zero_point)


def _at_the_limits(rng: Rng, rows: int) -> Iterator[Case]:
    """One lane of one row adds up to a limit, or to one more, and meets the largest weights.

    Past a chain's limit its sum would leave 16 bits, and soon past a pair's it would saturate.
    """
    for largest, lowest in (127, -128), (64, -64), (100, -100):
        limit, depth = 32767 // -lowest, 4 * _UNIT
        filters = np.array([largest, lowest, 0], np.int8)[:, None].repeat(depth, 1)
        weight = QTensor(filters[..., None, None], np.ones(3), 0, 0)
        totals = [(limit + more, count) for more in (0, 1) for count in (8, 10, 32)]
        totals += [(total, 2) for total in (_PAIR_LIMIT, _PAIR_LIMIT + 1, 129, 254)]
        distances = np.zeros((2 * len(totals), rows, depth // 4, 2, 2), int)  # steps, lanes, pairs
        for tile, (total, count) in enumerate(totals * 2):
            shares = np.diff(np.arange(count + 1) * total // count).reshape(-1, 2)
            sign = -1 if tile < len(totals) else 1
            distances[tile, between(rng, 0, rows - 1), : count // 2, tile % 2] = sign * shares
        codes = (distances + 128).astype(np.uint8).reshape(-1, rows, depth, 1, 1)
        for tiles in codes.reshape(1 if rows == _ROWS else len(codes), -1, depth, 1, 1):
            yield conv_case(rng, QTensor(tiles, 1.0, 128), weight, True)


def _multiply(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    as_sums, as_floats = (kernel.role.endswith(end) for end in ("i32", "f32"))
    for i, columns in enumerate(_COLUMNS * 2):
        rows = _ROWS * (i % 3) + kernel.mr - i % (_ROWS // 2)
        depth = pick(rng, [5, 16, 17, 40, 100, 200])
        if as_floats:
            yield random_dynamic_case(rng, rows, columns, depth)
            continue
        x = calm_image(rng, (1, depth, 1, rows), pick(rng, [3, 12, 30, 300]))
        yield conv_case(rng, x, random_weight(rng, (columns, depth, 1, 1)), as_sums)
    if as_floats:
        yield large_dynamic_case(rng, kernel.mr, LARGE // 4 + 1, 2)
        return
    if as_sums:
        yield from _at_the_limits(rng, kernel.mr)
        # The deepest filters: one chain that takes them whole, and then repairs for all of them.
        weight = QTensor(rng.integers(-128, 128, (17, 1024 * _UNIT, 1, 1), np.int8), 1.0, 0)
        x = large_image(rng, (1, weight.shape[1], 1, kernel.mr))
        for codes in x.codes, np.where(rng.random(x.shape) < 0.001, x.zero_point + 1, x.zero_point):
            yield large_conv_case(QTensor(codes.astype(x.dtype), 1.0, x.zero_point), weight, True)
    else:
        yield from layer_ties(rng, 16, (1, kernel.mr), (2, 1, 1))
        yield from huge_bias_cases(rng, (1, 8, 1, kernel.mr), random_weight(rng, (19, 8, 1, 1)))
    yield scattered_case(rng, (1, kernel.mr), random_weight(rng, (2, 16, 1, 1), axis=1), as_sums)


def _measure(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for i, inputs in enumerate([2, 3, 5, 15, 16, 17, 24, 31, 32, 33, 48, 70, 130, 300]):
        size = between(rng, 1, 3), between(rng, 1, 3)
        options, image = random_geometry(rng, size)
        shape = between(rng, 1, 2), inputs, *image
        x = calm_image(rng, shape, [4, 15, 40][i % 3], DTYPES[i % 2])
        yield conv_case(rng, x, random_weight(rng, (5, inputs, *size)), True, **options)
    for extreme in False, True, True:
        x = random_image(rng, (1, 64, 1, 2 * _ROWS), extreme=extreme)
        yield conv_case(rng, x, random_weight(rng, (5, 64, 1, 1), extreme=extreme), True)
    yield from _at_the_limits(rng, _ROWS)
    yield from (random_dynamic_case(rng, 2 * _ROWS, 5, 40) for _ in range(6))
    yield from far_tiles(rng, random_weight(rng, (16, 64, 1, 1)), True)


def _calm_and_wild(rng: Rng) -> Iterator[Case]:
    """A layer chooses its algorithm by its input, from one end of this range to the other."""
    weight = random_weight(rng, (96, 64, 1, 1))
    for spread in 1, 10, 20, 40, 400:
        yield conv_case(rng, calm_image(rng, (1, 64, 3, 5), spread), weight, False)


KERNEL_SUITES: dict[str, KernelSuite] = {
    "measure": _measure,
    **{f"measured_gemm{suffix}": _multiply for suffix in ("", "_i32", "_f32")},
}
OPERATOR_SUITES: dict[str, OperatorSuite] = {"calm_inputs": _calm_and_wild}

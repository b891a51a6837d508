"""TFLite's sums, products and averages."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ..._backends.backend import Array
from ..._build.abi import CONSTANTS
from ..._ops.context import current_backend
from ..._ops.pool_windows import Windows, windows
from ..._ops.tensor import QTensor
from ..._reference import fixed_point as reference
from ..._reference import pooling as pooling_reference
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
from ..large import large
from ..layers import random_image
from ..steps import run_step
from . import pooling
from .elementwise import lengths, operand

_UNBOUNDED = (-math.inf, math.inf)


def binary_case(
    name: str, a: QTensor, b: QTensor, scale: float, zero_point: int, bounds: reference.Bounds
) -> Case:
    """`name` is add, sub or mul."""
    scale, operands = float(np.float32(scale)), (operand(a), operand(b))
    if name == "mul":
        steps = reference.mul_steps(*operands, scale)
    else:
        steps = reference.add_steps(*operands, scale, -1 if name == "sub" else 1)
    expected = reference.to_codes(steps, a.dtype, scale, zero_point, bounds)

    def run() -> Array:
        result, *sources = [
            (codes.reshape(1, 1, 1, -1), s, z)
            for codes, s, z in [(expected, scale, zero_point), *operands]
        ]
        kind = "mul_tflite" if name == "mul" else "add_tflite"
        flags = CONSTANTS["QK_SUBTRACT"] * (name == "sub")
        limits = {"min": bounds[0], "max": bounds[1]}
        return run_step(kind, result, sources, "qk_binary_step", bounds=limits, flags=flags).ravel()

    return Case(f"TFLite's {name} of {a!r} and {b!r}, with scale {scale}", run, expected)


def _binary(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    def case(
        length: int, a_scale: float, b_scale: float, growth: float, extreme: bool = False
    ) -> Case:
        """`growth` is the result's scale, over the coarser operand's or over their product."""
        name, dtype = pick(rng, names), pick(rng, DTYPES)
        a, b = (random_tensor(rng, (length,), dtype, extreme) for _ in range(2))
        a, b = QTensor(a.codes, a_scale, a.zero_point), QTensor(b.codes, b_scale, b.zero_point)
        scale = growth * (a.scale * b.scale if name == "mul" else max(a.scale, b.scale))
        bounds = pick(rng, [_UNBOUNDED, _UNBOUNDED, (0, math.inf), (-30 * scale, 41 * scale)])
        return binary_case(name, a, b, scale, np.iinfo(dtype).min + between(rng, 96, 160), bounds)

    is_mul = kernel.role == "mul_tflite"
    names, usual = (["mul"], 64) if is_mul else (["add", "sub"], 2)
    for length in lengths(rng, kernel):
        a_scale, b_scale = 2 ** rng.uniform(-6, -2, 2)
        yield case(length, a_scale, b_scale, usual * rng.uniform(0.7, 2))
    # Scales with few bits put many results on ties. Equal ones take the careful path of ARM's sum.
    for ratio in (1, 1, 1, 0.5, 2, 0.75, 4 / 3, 2**-20, 2**20, 2**-21, 2**21, 2**-40):
        yield case(32 * kernel.kr + 200, 3, 3 * ratio, usual)
    for growth in (2**-18.9999999, 2**-12, 0.3, 0.75, 1, 1.5, 2, 2**12, 2**40):
        for extreme in (False, True):
            yield case(
                2 * kernel.kr + 100, rng.uniform(0.9, 1), rng.uniform(0.9, 1), growth, extreme
            )
    yield from (_small_products if is_mul else _last_bits_of_sums)(rng, kernel.kr)


def _last_bits_of_sums(rng: Rng, lanes: int) -> Iterator[Case]:
    """The operands nearly cancel, or the coarse one is 0, and the result's scale is so fine that it
    shows the last bit of their sum."""
    ratios = 1 - 13 * 2**-24, 1 + 11 * 2**-23, 2**-18.3, 2**18.6
    for ratio, fineness in itertools.product(ratios, (2**-18.9, 2**-17.9)):
        name, dtype = pick(rng, ["add", "sub"]), pick(rng, DTYPES)
        middle = int(np.iinfo(dtype).min) + 128
        fine = rng.integers(-50, 51, 64 * lanes)
        coarse = (fine if name == "sub" else -fine) * (0.5 < ratio < 2)
        first, second = (coarse, fine) if ratio < 1 else (fine, coarse)
        a = QTensor((middle + first).astype(dtype), 1, middle)
        b = QTensor((middle + second).astype(dtype), ratio, middle)
        yield binary_case(name, a, b, max(1, ratio) * fineness, middle, _UNBOUNDED)


def _every_pair(rng: Rng) -> Iterator[Case]:
    """With no kernel pinned, most of these run on a plain sum that the planner has searched for."""
    for growth in (0.04, 0.3, 0.55, 1, 1.3, 1.9, 2, 7, 300):
        dtype = pick(rng, DTYPES)
        pairs = (np.indices((256, 256)).reshape(2, -1) + np.iinfo(dtype).min).astype(dtype)
        scales = rng.uniform(0.01, 0.05, 2) if growth % 1 else (0.03, 0.03)
        points = [int(random_codes(rng, (), dtype)) for _ in range(3)]
        a, b = map(QTensor, pairs, scales, points)
        scale = growth * max(a.scale, b.scale)
        bounds = pick(rng, [_UNBOUNDED, (0, math.inf), (-30 * scale, 41 * scale)])
        yield binary_case("add", a, b, scale, points[2], bounds)


def _small_products(rng: Rng, lanes: int) -> Iterator[Case]:
    """Multipliers near 1 leave room for no others."""
    for scale in (0.3, 0.8, 4 / 3, 2.7, 4, 16 / 3):
        dtype = pick(rng, DTYPES)
        middle = int(np.iinfo(dtype).min) + 128
        a, b = (
            QTensor(rng.integers(middle - 6, middle + 7, 64 * lanes, dtype), 1, middle)
            for _ in range(2)
        )
        yield binary_case("mul", a, b, scale, middle, _UNBOUNDED)


def average_case(x: QTensor, geometry: Windows, output: tuple[float, int] | None = None) -> Case:
    """AVERAGE_POOL_2D, or with an `output` the rounding of MEAN."""
    rows, columns = pooling.reference_windows(x.shape, geometry)
    scale, zero_point = (float(np.float32(output[0])), output[1]) if output else (1.0, 0)
    centered = x.codes.astype(np.int64) - (x.zero_point if output else 0)
    totals, counts = pooling_reference.window_sums(centered, rows, columns)
    if output:
        steps = reference.mean_steps(totals, counts, x.scale, scale)
    else:
        steps = reference.pooled_codes(totals, counts)
    expected = reference.to_codes(steps, x.dtype, 1, zero_point, _UNBOUNDED).transpose(0, 2, 3, 1)

    def run() -> Array:
        source = (x.codes.transpose(0, 2, 3, 1), x.scale, x.zero_point)
        result = (expected, scale, zero_point if output else x.zero_point)
        flags, params = CONSTANTS["QK_MEAN"] * bool(output), geometry.params(current_backend().word)
        return run_step(
            "average_tflite", result, [source], "qk_average_step", windows=params, flags=flags
        )

    name = "MEAN" if output else "AVERAGE_POOL_2D"
    return Case(f"TFLite's {name} of {x.dtype}{list(x.shape)}, {geometry}", run, expected)


def _averages(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for x, geometry in pooling.direct_pools(rng, kernel):
        yield average_case(x, geometry, pick(rng, [None, pooling.random_output(rng, x)]))
    for channels in (*pooling.PIECES, 2):
        for dtype in DTYPES:  # every other sum of two is a tie, and a twelfth of these of twelve
            x = random_image(rng, (1, channels, 3, 96), dtype)
            yield average_case(x, windows(2, (1, 2)))
            yield average_case(x, windows(2, (3, 4), 1))
            yield average_case(x, windows(2, (1, 2)), (x.scale * 2, np.iinfo(dtype).min + 128))
        x = random_image(rng, (1, channels, 1, between(rng, 520, 600)))  # sums beyond 16 bits
        x.codes[..., :300] = np.iinfo(x.dtype).max
        yield average_case(x, windows(2, x.shape[2:]))
        x = random_image(rng, (1, channels, 3, 12))
        for ratio in (2**-19.9, 0.07, 2**31):
            yield average_case(
                x, windows(2, 3), (x.scale * ratio, int(random_codes(rng, (), x.dtype)))
            )
    for x, geometry in pooling.large_pools(rng, kernel):
        yield large(average_case(x, geometry))


def _round_sums(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for planes in pooling.planes(rng, kernel):
        x = QTensor(planes.codes.swapaxes(0, 1), planes.scale, planes.zero_point)
        whole = windows(2, x.shape[2:])
        yield average_case(x, whole)
        for ratio in (pick(rng, [2**-19.9, 2**31]), pick(rng, [0.07, 0.77, 1])):
            yield average_case(x, whole, (x.scale * ratio, int(random_codes(rng, (), x.dtype))))


KERNEL_SUITES: dict[str, KernelSuite] = {
    "add_tflite": _binary,
    "mul_tflite": _binary,
    "avgpool_tflite": _averages,
    "round_sums_tflite": _round_sums,
}
OPERATOR_SUITES: dict[str, OperatorSuite] = {"tflite_add": _every_pair}

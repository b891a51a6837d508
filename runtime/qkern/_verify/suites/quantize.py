"""Between floats and codes: quantize, dequantize, the range scan and dynamic layers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._backends.backend import Array
from ..._ops.conversion import value_range
from ..._ops.dynamic import DynamicLinear
from ..._ops.quantize import quantize
from ..._ops.tensor import QTensor
from ..._reference import basics
from ..._reference import elementwise as reference
from ..._reference.conv import centered
from ..case import DTYPES, Case, KernelInfo, KernelSuite, OperatorSuite, Rng, pick, random_codes
from ..large import LARGE, large, large_weight
from ..layers import random_weight
from ..steps import run_step
from ..ties import PARTS, random_ties, tie_zero_points
from .conv import large_shapes, tails
from .elementwise import lengths

_ODD_FLOATS = [np.inf, -np.inf, np.nan, -np.nan, 1e10, -1e10, 3e38, -3e38, 1e-40, -1e-40, -0.0]
_EXTREME_SCALES = [2.0**-149, 2.0**-128, 2.0**-126, 2.0**-125, 2.0**126, 3e38]


def _parameters(
    rng: Rng, shape: Sequence[int], dtype: np.dtype[Any], axis: int | None, scale: float | None
) -> tuple[Array, Array]:
    """Shaped to broadcast. Half of the scales are powers of two, which make exact ties."""
    spread = [size if i == axis else 1 for i, size in enumerate(shape)]
    scales = 2 ** (rng.integers(-8, 3, spread) + rng.random(spread) * rng.integers(0, 2, spread))
    if scale is not None:
        scales.flat[-1] = scale
    return basics.f32(scales), random_codes(rng, spread, dtype).astype(np.int32)


def _quantize_case(
    rng: Rng, shape: Sequence[int], axis: int | None = None, scale: float | None = None
) -> Case:
    dtype = pick(rng, DTYPES)
    scales, points = _parameters(rng, shape, dtype, axis, scale)
    return _quantizing(_floats(rng, shape, dtype, scales, points), scales, points, dtype, axis)


def _floats(
    rng: Rng, shape: Sequence[int], dtype: np.dtype[Any], scales: Array, points: Array
) -> Array:
    """Whole and half steps, to a little beyond the codes' range, and some odd floats."""
    steps = np.iinfo(dtype).min + rng.integers(-20, 532, shape) / 2 - points
    return basics.f32(
        np.where(rng.random(shape) < 0.2, rng.choice(_ODD_FLOATS, shape), steps * scales)
    )


def _quantizing(
    x: Array, scales: Array, points: Array, dtype: np.dtype[Any], axis: int | None
) -> Case:
    return Case(
        f"quantize of {list(x.shape)} to {dtype}, axis={axis}",
        lambda: quantize(x, scales.ravel(), points.ravel(), dtype, axis).codes,
        basics.quantize(x, scales, points, dtype),
    )


def _dequantize_case(
    rng: Rng, shape: Sequence[int], axis: int | None = None, scale: float | None = None
) -> Case:
    codes = random_codes(rng, shape, pick(rng, DTYPES))
    scales, points = _parameters(rng, shape, codes.dtype, axis, scale)
    return Case(
        f"dequantize of {codes.dtype}{list(shape)}, axis={axis}",
        QTensor(codes, scales.ravel(), points.ravel(), axis).dequantize,
        basics.dequantize(codes, scales, points),
    )


def _conversion(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    make = _dequantize_case if kernel.role.startswith("de") else _quantize_case
    axis = 0 if kernel.role.endswith("each") else None
    if make is _quantize_case:
        for dtype, zero_point in tie_zero_points(rng):
            x = basics.f32(PARTS * random_ties(rng, kernel.kr))
            count = 1 if axis is None else len(x)
            yield _quantizing(x, np.full(count, PARTS), np.full(count, zero_point), dtype, axis)
    for length in lengths(rng, kernel):
        yield make(rng, (length,), axis)


def _conversions(make: Any, rng: Rng) -> Iterator[Case]:
    for shape, axis in [((0, 3), 1), ((2, 5, 7), 1), ((3, 2100), 0), ((800, 3), 1)]:
        yield make(rng, shape, axis)
    for scale in _EXTREME_SCALES:
        yield make(rng, (2, 70), pick(rng, [None, 0]), scale)


_DIVIDING = {"quantize_dividing": basics.quantize_dividing, "quantize_away": basics.quantize_away}


def _dividing_case(
    role: str, x: Array, scale: float, zero_point: int, dtype: np.dtype[Any]
) -> Case:
    def run() -> Array:
        row = x.reshape(1, 1, 1, -1)
        y = np.empty(row.shape, dtype), scale, zero_point
        return run_step(role, y, [(row, 1, 0)]).reshape(x.shape)

    return Case(
        f"{role} of {list(x.shape)} to {dtype}, dividing by {scale}",
        run,
        _DIVIDING[role](x, scale, zero_point, dtype),
    )


def _where_multiplying_differs(rng: Rng, count: int) -> tuple[Array, float]:
    """Floats at or beside ties, and a scale whose inverse takes each of them to another code."""
    while True:
        scale = float(basics.f32(2 ** rng.uniform(-8, 3)))
        ties = basics.f32((np.arange(-64, 64) + 0.5) * scale)
        x = np.concatenate([ties, np.nextafter(ties, 0 * ties), np.nextafter(ties, 2 * ties)])
        divided = basics.quantize_dividing(x, scale, 0, np.int8)
        if (differs := divided != basics.quantize(x, scale, 0, np.int8)).any():
            return rng.choice(x[differs], count), scale


def _dividing(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    case = partial(_dividing_case, kernel.role)
    for dtype, zero_point in tie_zero_points(rng):
        ties = basics.f32(PARTS * random_ties(rng, kernel.kr))
        yield case(ties, PARTS, zero_point, dtype)
        yield case(np.nextafter(ties / PARTS, 0 * ties), 1.0, zero_point, dtype)
        yield case(*_where_multiplying_differs(rng, 4 * kernel.kr), zero_point, dtype)
    ordinary = [(length, None) for length in lengths(rng, kernel)]
    for length, scale in ordinary + [(70, scale) for scale in _EXTREME_SCALES]:
        dtype = pick(rng, DTYPES)
        scales, points = _parameters(rng, (length,), dtype, None, scale)
        x = _floats(rng, (length,), dtype, scales, points)
        yield case(x, scales.item(), points.item(), dtype)


def _range_case(x: Array, axis: int | None) -> Case:
    def run() -> tuple[Array, ...]:
        try:
            return value_range(x, axis)
        except ValueError as error:
            if "NaN or infinity" not in str(error):
                raise
            return refused

    refused = (np.zeros(0),) * 2
    others = tuple(i for i in range(x.ndim) if i != axis)
    wide = x.astype(np.float64)
    bounds = tuple(np.ravel(f(wide, others, initial=0)) + 0.0 for f in (np.min, np.max))
    expected = bounds if np.isfinite(x).all() else refused
    return Case(f"the range of {list(x.shape)}, axis={axis}", run, expected)


def _ranges(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for length in lengths(rng, kernel):
        size = pick(rng, [1, 1, 1e-40, 1e37])
        yield _range_case(basics.f32((rng.normal(size=length) + rng.normal(0, 2)) * size), None)
    for rows in (2, 3, 4, 7):  # every lane's own bounds show
        yield _range_case(basics.f32(rng.normal(size=(rows, kernel.kr))), 1)
    for i in range(16):
        x = basics.f32(rng.normal(size=(3, kernel.kr)))
        x[i % 3, i * kernel.kr // 16] = _ODD_FLOATS[(i + i // 4) % 4]
        yield _range_case(x, None)
    x = np.zeros((LARGE, kernel.kr), np.float32)
    x[-1] = rng.normal(size=kernel.kr)
    yield large(_range_case(x, None))
    yield large(_range_case(basics.f32(rng.normal(size=(3, LARGE // 4 + 1))), 1))


def dynamic_case(x: Array, weight: QTensor, bias: Array | None, **options: Any) -> Case:
    filters, bounds = centered(weight.codes, weight.zero_point), options["activation"]
    return Case(
        f"DynamicLinear of {list(x.shape)} by {weight.dtype}{list(weight.shape)}, {options}",
        lambda: DynamicLinear(weight, bias, **options)(x),
        reference.dynamic_linear(x, filters, weight.scale, bias, bounds, options["per_row"]),
    )


def random_dynamic_case(
    rng: Rng, rows: int, columns: int, depth: int, extreme: bool = False, scale: float = 1
) -> Case:
    x = rng.choice([-1.0, 1.0], (rows, depth)) if extreme else rng.normal(size=(rows, depth))
    x = basics.f32((x + rng.normal(size=(rows, 1))) * 2 ** rng.uniform(-2, 2, (rows, 1)))
    weight = random_weight(rng, (columns, depth), extreme=extreme)
    weight = QTensor(weight.codes, weight.scale.astype(np.float64) * scale, weight.zero_point, 0)
    bias = pick(rng, [None, *[basics.f32(rng.normal(size=columns) * min(scale, 1))] * 3])
    bounds = pick(rng, [(-math.inf, math.inf), (-math.inf, math.inf), (0, math.inf), (-1.5, 2)])
    return dynamic_case(x, weight, bias, activation=bounds, per_row=pick(rng, [True, True, False]))


def large_dynamic_case(rng: Rng, rows: int, columns: int, depth: int) -> Case:
    x, weight = basics.f32(rng.normal(size=(rows, depth))), large_weight(rng, (columns, depth))
    return large(dynamic_case(x, weight, None, activation=(-math.inf, math.inf), per_row=False))


def _gemm_f32(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for shape in tails(rng, kernel):
        yield random_dynamic_case(rng, *shape)
    for rows, columns, depth in large_shapes(kernel):
        yield large_dynamic_case(rng, rows, columns, depth)


def _dynamic_linear(rng: Rng) -> Iterator[Case]:
    for shape in [(0, 3, 8), (1, 50, 77), (2, 9, 1), (31, 33, 40), (300, 2, 450)]:
        yield random_dynamic_case(rng, *shape)
    for scale in (2.0**-130, 2.0**-115, 2.0**-84, 2.0**134):
        yield random_dynamic_case(rng, 5, 11, 20, scale=scale)


KERNEL_SUITES: dict[str, KernelSuite] = {
    "quantize": _conversion,
    "quantize_each": _conversion,
    "quantize_dividing": _dividing,
    "quantize_away": _dividing,
    "dequantize": _conversion,
    "dequantize_each": _conversion,
    "range": _ranges,
    "gemm_f32": _gemm_f32,
}
OPERATOR_SUITES: dict[str, OperatorSuite] = {
    "quantize": partial(_conversions, _quantize_case),
    "dequantize": partial(_conversions, _dequantize_case),
    "DynamicLinear": _dynamic_linear,
}

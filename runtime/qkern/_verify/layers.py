"""Random layers with their expected results, for every suite whose kernel has weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._backends.backend import Array
from .._ops.conv import Conv2d
from .._ops.layer import StaticLayer
from .._ops.tensor import QTensor
from .._reference import basics, fixed_point
from .._reference import conv as reference
from .case import DTYPES, Case, Rng, between, pick, random_codes, random_tensor
from .large import large

Bounds = tuple[float, float]
# A bias, the result's scale and zero point, and an activation's bounds.
Requantization = tuple[Array | None, float, int, Bounds]


def random_weight(
    rng: Rng,
    shape: Sequence[int],
    zero_points: bool | None = None,
    extreme: bool = False,
    axis: int = 0,
) -> QTensor:
    dtype, count = pick(rng, DTYPES), shape[axis]
    points = random_codes(rng, (count,), dtype, extreme)
    if not (rng.random() < 0.5 if zero_points is None else zero_points):
        points[:] = 128 if dtype == np.uint8 else 0
    scales = 2 ** rng.uniform(-9, -8, count)
    # In the order that C takes them, which lets qkern_check's cases share their bytes.
    codes = random_codes(rng, (shape[0], *shape[2:], shape[1]), dtype, extreme)
    return QTensor(np.moveaxis(codes, -1, 1), scales, points, axis)


def _spread(sums: Array) -> float:
    return max(1.0, float(np.abs(sums).mean())) if sums.size else 1.0


def plain_requantization(x: QTensor, weight_scale: Array, sums: Array) -> Requantization:
    """One that hides no wrong sum, for a case that is alone in showing its fault."""
    scale = float(np.float32(np.mean(weight_scale) * x.scale * _spread(sums) / 40))
    return None, scale, int(np.iinfo(x.dtype).min) + 128, (-math.inf, math.inf)


def random_requantization(rng: Rng, x: QTensor, weight_scale: Array, sums: Array) -> Requantization:
    """One that mostly keeps results inside their range."""
    spread = _spread(sums)
    unit = weight_scale.astype(np.float64) * x.scale
    scale = float(np.float32(unit.mean() * spread / pick(rng, [40, 40, 40, 40, 150, 1e5, 1e11])))
    units = rng.standard_normal((sums.shape[1],)) * spread / 2
    huge = units.copy()
    huge[:: between(rng, 1, 3)] *= 2 ** rng.uniform(30, 36) / spread
    edge = np.array(rng.choice([-(2**31), 2**31 - 1], sums.shape[1]), np.int32)
    plain: list[Array | None] = [None, units * unit, units.clip(-(2**30), 2**30).astype(np.int32)]
    bias = pick(rng, [*plain, *plain, huge * unit, edge])
    if not any(bias is other for other in plain):
        scale = float(np.float32(unit.mean() * 2 ** rng.uniform(24, 28)))
    low, high = sorted(rng.normal(0, 60 * scale, 2))
    bounds = pick(rng, [(-math.inf, math.inf), (-math.inf, math.inf), (0.0, math.inf), (low, high)])
    limits = np.iinfo(x.dtype)
    zero_point = pick(rng, [limits.min, limits.max, *[limits.min + between(rng, 96, 160)] * 4])
    return bias, scale, zero_point, bounds


def expected_codes(
    x: QTensor,
    sums: Array,
    filters: Array,
    weight_scale: Array,
    requantization: Requantization,
) -> Array:
    bias, scale, zero_point, bounds = requantization
    source = (x.codes, x.scale, x.zero_point)
    codes = reference.requantize(sums, filters, bias, source, weight_scale, scale, zero_point)
    return basics.clamp(codes, bounds, scale, zero_point)


def layer_case(
    description: str,
    layer: Callable[..., StaticLayer],
    x: QTensor,
    sums: Array,
    filters: Array,
    weight_scale: Array,
    requantization: Requantization,
) -> Case:
    """`layer` takes the bias, and then keywords."""
    bias, scale, zero_point, bounds = requantization

    def run(zero_point: int = zero_point, bounds: Bounds = bounds, **rounding: str) -> Array:
        return layer(bias, activation=bounds, **rounding)(x, scale, zero_point).codes

    def in_tflite(remark: str, zero_point: int, bounds: Bounds) -> Case:
        steps = fixed_point.layer_steps(sums, bias, x.scale, weight_scale, scale)
        expected = fixed_point.to_codes(steps, x.dtype, scale, zero_point, bounds)
        running = partial(run, zero_point, bounds, rounding="tflite")
        return Case(f"{description}, rounding=tflite{remark}", running, expected)

    def with_relu() -> Iterator[Case]:
        yield in_tflite(", as a ReLU", int(np.iinfo(x.dtype).min), (-math.inf, math.inf))

    def for_tflite() -> Iterator[Case]:
        yield replace(in_tflite("", zero_point, bounds), with_relu=with_relu)

    expected = expected_codes(x, sums, filters, weight_scale, requantization)
    return Case(description, run, expected, for_tflite=for_tflite)


def conv_sums(x: QTensor, weight: QTensor, **options: Any) -> Array:
    """Here and below, `options` are Conv2d's, each spelled out for both dimensions."""
    filters = reference.centered(weight.codes, weight.zero_point)
    return reference.conv2d_sums(reference.centered(x.codes, x.zero_point), filters, **options)


def _describe(x: QTensor, weight: QTensor, options: dict[str, Any]) -> str:
    settings = "".join(f", {name}={value}" for name, value in options.items())
    return f"Conv2d of {x.dtype}{list(x.shape)} by {weight.dtype}{list(weight.shape)}{settings}"


def _sums_case(x: QTensor, weight: QTensor, sums: Array, **options: Any) -> Case:
    return Case(
        _describe(x, weight, options),
        lambda: Conv2d(weight, **options).accumulate(x),
        sums.astype(np.int32),
    )


def requantized_case(
    x: QTensor,
    weight: QTensor,
    sums: Array,
    requantization: Requantization,
    remark: str = "",
    **options: Any,
) -> Case:
    filters = reference.centered(weight.codes, weight.zero_point)
    description, layer = _describe(x, weight, options) + remark, partial(Conv2d, weight, **options)
    return layer_case(description, layer, x, sums, filters, weight.scale, requantization)


def conv_case(rng: Rng, x: QTensor, weight: QTensor, as_sums: bool = False, **options: Any) -> Case:
    sums = conv_sums(x, weight, **options)
    if as_sums:
        return _sums_case(x, weight, sums, **options)
    requantization = random_requantization(rng, x, weight.scale, sums)
    return requantized_case(x, weight, sums, requantization, **options)


def large_conv_case(x: QTensor, weight: QTensor, as_sums: bool = False, **options: Any) -> Case:
    sums = conv_sums(x, weight, **options)
    if as_sums:
        return large(_sums_case(x, weight, sums, **options))
    requantization = plain_requantization(x, weight.scale, sums)
    return large(requantized_case(x, weight, sums, requantization, **options))


def random_image(
    rng: Rng, shape: Sequence[int], dtype: np.dtype[Any] | None = None, extreme: bool = False
) -> QTensor:
    """Logically NCHW and stored channels-last, so that kernels read the very buffer."""
    batch, channels, height, width = shape
    stored = random_tensor(rng, (batch, height, width, channels), dtype, extreme)
    return QTensor(stored.codes.transpose(0, 3, 1, 2), stored.scale, stored.zero_point)


def random_geometry(rng: Rng, kernel: Sequence[int]) -> tuple[dict[str, Any], list[int]]:
    """Conv2d's stride, padding and dilation, and an image size that they fit."""
    stride = tuple(pick(rng, [1, 1, 2, 3]) for _ in kernel)
    dilation = tuple(pick(rng, [1, 1, 1, 2, 3]) for _ in kernel)
    padding = tuple((between(rng, 0, size), between(rng, 0, size)) for size in kernel)
    least = [(k - 1) * d + 1 - sum(p) for k, d, p in zip(kernel, dilation, padding, strict=True)]
    size = [max(1, smallest) + between(rng, 0, 6) for smallest in least]
    return {"stride": stride, "padding": padding, "dilation": dilation}, size

"""Results that lie exactly half-way between two codes, for every kernel that rounds."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._backends.backend import Array
from .._ops.tensor import QTensor
from .._reference import basics, fixed_point
from .._reference import conv as reference
from .case import DTYPES, Case, Rng, between, pick
from .layers import conv_sums, requantized_case

KINDS_OF_TIE = 4  # either sign, beside an odd or an even whole part

# Kernels are given six times each tie, and a sixth to multiply it by. That is inexact, so the tie
# appears only when the product is rounded, and a kernel that fuses the two roundings misses it.
PARTS = 6


def random_ties(rng: Rng, places: int) -> Array:
    """A run of `places` ties for each kind, from 32.5 to 63.5 in magnitude. Every place meets
    every kind, so a kernel that takes a run at a time does so in every lane."""
    kinds = rng.permuted(np.indices((KINDS_OF_TIE, places))[0], axis=0).ravel()
    magnitudes = 2 * rng.integers(16, 32, len(kinds)) + kinds % 2 + 0.5
    return np.asarray(np.where(kinds < 2, magnitudes, -magnitudes))


def tie_zero_points(
    rng: Rng, dtype: np.dtype[Any] | None = None
) -> Iterator[tuple[np.dtype[Any], int]]:
    """An even and an odd one, each with its dtype and with room for every tie."""
    for parity in (0, 1):
        chosen = pick(rng, DTYPES) if dtype is None else dtype
        yield chosen, int(np.iinfo(chosen).min) + 2 * between(rng, 33, 94) + parity


def layer_ties(
    rng: Rng,
    lanes: int,
    size: Sequence[int],
    filter_shape: Sequence[int],
    dtype: np.dtype[Any] | None = None,
    careful: Sequence[bool] = (False, True),
    **options: Any,
) -> Iterator[Case]:
    """Convolutions of one image of that size whose every result is a tie, for a kernel that takes
    `lanes` channels at a time. A filter of one input channel makes them depthwise."""
    cases = _float_ties(rng, lanes, size, filter_shape, dtype, careful, **options)
    *others, last = (replace(case, for_tflite=tuple) for case in cases)
    yield from others
    ties = partial(_fixed_point_ties, rng, lanes, size, filter_shape, dtype, careful, **options)
    yield replace(last, for_tflite=ties)


def _float_ties(
    rng: Rng,
    lanes: int,
    size: Sequence[int],
    filter_shape: Sequence[int],
    dtype: np.dtype[Any] | None,
    careful: Sequence[bool],
    **options: Any,
) -> Iterator[Case]:
    outputs, inputs = KINDS_OF_TIE * lanes, filter_shape[0]
    options["groups"] = groups = outputs if inputs == 1 else 1
    for has_offsets in careful:
        for chosen, zero_point in tie_zero_points(rng, dtype):
            codes = zero_point + rng.integers(-1, 2, (1, groups * inputs, *size))
            x = QTensor(codes.astype(chosen), 1.0, zero_point)
            filters = rng.integers(-1, 2, (outputs, *filter_shape))
            sums = reference.conv2d_sums(
                reference.centered(x.codes, zero_point), filters, **options
            )
            ties = random_ties(rng, lanes)
            bias, scales = _reaching(rng, ties, x, filters, sums, has_offsets)
            weight = QTensor(filters.astype(np.int8), scales, 0, 0)
            requantization = bias, 1.0, zero_point, (-math.inf, math.inf)
            remark = ", on ties, with biases beyond int32" if has_offsets else ", on ties"
            yield requantized_case(x, weight, sums, requantization, remark, **options)
    # Each lane has met results of both signs, so these bounds show whether it is clamped at both.
    requantization = bias, 1.0, zero_point, (-20, 20)
    yield requantized_case(x, weight, sums, requantization, ", clamped at both ends", **options)


def _reaching(
    rng: Rng, ties: Array, x: QTensor, filters: Array, sums: Array, has_offsets: bool
) -> tuple[Array, Array]:
    """Biases and weight scales that take every sum of a channel to its tie.

    Beside so large a bias, float32 drops a sum below 64. Each tie thus comes of rounding at every
    step, and scales that miss it by a last bit are drawn again.
    """
    units, missed = np.empty(len(ties)), np.full(len(ties), True)
    while missed.any():
        units[missed] = 128 * rng.integers(2**23 + 1, 2**24 - 1, missed.sum())
        scales = basics.f32(np.abs(ties) / units / (16 if has_offsets else 1))
        bias = basics.f32(ties) if has_offsets else np.copysign(units, ties).astype(np.int32)
        steps = reference.output_steps(sums, filters, bias, (x.codes, 1, x.zero_point), scales, 1)
        missed = (steps != ties[:, None, None]).any(axis=(0, 2, 3))
    return bias, scales


# ---- TFLite's rounding ----


def at_thresholds(rng: Rng, places: int, multipliers: Array) -> Array:
    """A sum for each multiplier, which is the last before its result changes, or the first after.
    There the second rounding meets a tie, and so does the first if the multiplier has few bits.
    The multipliers are KINDS_OF_TIE runs of `places`, and each place meets both sides, with both
    signs."""
    kinds = rng.permuted(np.indices((KINDS_OF_TIE, places))[0], axis=0).ravel()
    ties = np.where(kinds < 2, 1, -1) * (rng.integers(8, 48, len(kinds)) + 0.5)
    nearby = np.rint(ties / multipliers).astype(np.int64) + np.arange(-4, 5)[:, None]
    first_above = (fixed_point.scale_by(nearby, multipliers) > ties).argmax(axis=0)
    return np.asarray(nearby[0] + first_above - kinds % 2)


def _multipliers(rng: Rng, count: int, careful: bool) -> Iterator[tuple[Array, bool]]:
    """Sets of multipliers, each with whether it has all the bits that it can."""
    if not careful:
        yield 2 ** rng.uniform(-24, -1.01, count), True
        yield rng.choice([0.5, 0.625, 0.75], count) / 2 ** rng.integers(1, 24, count), False
        return
    yield rng.choice([0.5, 0.75, 1, 1.25, 1.5, 2.5], count), False
    yield 2 ** rng.uniform(0, 3, count), True
    # A single channel takes the rest along; twice, so that its lane is tried too.
    for _ in range(2):
        mixed = 2 ** rng.uniform(-12, -1.01, count)
        mixed[rng.integers(count)] = 1.3
        yield mixed, True


def _fixed_point_ties(
    rng: Rng,
    lanes: int,
    size: Sequence[int],
    filter_shape: Sequence[int],
    dtype: np.dtype[Any] | None,
    careful: Sequence[bool],
    **options: Any,
) -> Iterator[Case]:
    """The input is all zeros, so each channel's bias is its sum."""
    outputs, inputs = KINDS_OF_TIE * lanes, filter_shape[0]
    options["groups"] = groups = outputs if inputs == 1 else 1
    for is_careful in careful:
        for multipliers, all_bits in _multipliers(rng, outputs, is_careful):
            # ARM has shorter steps for int8 alone.
            usual = dtype if dtype is not None or is_careful else np.dtype(np.int8)
            chosen, zero_point = pick(rng, list(tie_zero_points(rng, usual)))
            x_scale = rng.uniform(0.5, 1) if all_bits else 1
            x = QTensor(
                np.full((1, groups * inputs, *size), zero_point, chosen), x_scale, zero_point
            )
            filters = rng.integers(-1, 2, (outputs, *filter_shape), np.int8)
            weight = QTensor(filters, multipliers / x.scale, 0, 0)
            bias = at_thresholds(rng, lanes, weight.scale.astype(np.float64) * x.scale)
            sums = conv_sums(x, weight, **options)
            # A ReLU lets kernels skip a step, and the last bounds show that both ends clamp.
            all_bounds = [(-math.inf, math.inf), (0.0, math.inf), (-5.0, 5.0)]
            for bounds in all_bounds[: 1 if is_careful else 2 + all_bits]:
                requantization = bias.astype(np.int32), 1.0, zero_point, bounds
                case = requantized_case(x, weight, sums, requantization, ", on ties", **options)
                yield from case.for_tflite()

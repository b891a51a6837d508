"""The panel GEMM and Winograd, with weights on both sides of the bounds that they rely on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..._backends.backend import Array
from ..._ops.tensor import QTensor
from ..case import DTYPES, Case, KernelInfo, KernelSuite, OperatorSuite, Rng, between, pick
from ..huge_bias import huge_bias_cases
from ..large import LARGE, large_image
from ..layers import conv_case, large_conv_case, random_geometry, random_image, random_weight
from ..ties import layer_ties
from .conv import far_tiles
from .conv_transpose import scattered_case
from .quantize import large_dynamic_case, random_dynamic_case

_PIXELS = (1, 7, 8, 9, 15, 16, 17, 24, 25, 32, 40)
_CHANNELS = (16, 17, 18, 19, 20, 31, 32, 33, 64, 79, 80, 129)
# A lane of three pairs may weigh 257, and a pair of one sign 128.
_BORDERLINE_LANES = (
    (64, 64, 64, 64, 1, 0),
    (64, 64, 64, 64, 1, 1),
    (127, 1, -127, -1, 1, 0),
    (127, 2, 0, 0, 0, 0),
    (-128, 0, -128, 0, -1, 0),
    (-128, -1, 0, 0, 0, 0),
    (-128, 127, -1, 1, 0, 0),
    (-128, 127, -1, 1, 1, 0),
    (127,) * 6,
    (-128,) * 6,
)


def bell_weight(rng: Rng, shape: Sequence[int]) -> QTensor:
    """Like trained weights: close to their zero point, with a few at the far ends."""
    weight = random_weight(rng, shape)
    limits = np.iinfo(weight.dtype)
    points = weight.zero_point.reshape(-1, 1, 1, 1)
    codes = np.where(rng.random(shape) < 0.01, weight.codes, points + rng.normal(0, 28, shape))
    codes = codes.clip(limits.min, limits.max).astype(weight.dtype)
    return QTensor(codes, weight.scale, weight.zero_point, 0)


def worst_inputs(filters: Array) -> Array:
    """For each filter, the uint8 inputs with the highest sum, and those with the lowest."""
    return np.concatenate([np.where(filters > 0, 255, 0), np.where(filters < 0, 255, 0)]).astype(
        np.uint8
    )


def _borderline(rng: Rng, pixels: int) -> Iterator[Case]:
    filters = np.zeros((2 * len(_BORDERLINE_LANES), 24, 2, 2), np.int8)  # quads, lanes, pairs
    for i, lane in enumerate(_BORDERLINE_LANES * 2):
        filters[i, 3:6, i // len(_BORDERLINE_LANES)] = np.reshape(lane, (3, 2))
    weight = QTensor(filters.reshape(len(filters), -1, 1, 1), np.ones(len(filters)), 0, 0)
    for codes in worst_inputs(weight.codes).reshape(-1, pixels, weight.shape[1], 1, 1):
        yield conv_case(rng, QTensor(codes, 1.0, 0), weight, True)


def _multiply(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    if kernel.algorithm.startswith("winograd"):  # it serves no panel GEMM
        yield from _winograd(rng, replace(kernel, nr=kernel.mr))
        return
    wide = kernel.role.endswith("i16")
    for i, depth in enumerate([*range(2, 42, 3), 48, 100, 400, 800, 1560]):
        pixels = between(rng, 1, 8) if kernel.mr == 8 else pick(rng, _PIXELS[3:])
        x = random_image(rng, (1, depth, 1, pixels), extreme=i % 4 == 3)
        shape = (_CHANNELS[i % len(_CHANNELS)], depth, 1, 1)
        weight = random_weight(rng, shape, extreme=i % 2 == 1) if wide else bell_weight(rng, shape)
        yield conv_case(rng, x, weight, True)
    yield from _borderline(rng, 8 if kernel.mr == 8 else 40)
    if not wide:  # over a thousand repairs in one call
        filters = np.zeros((64, 768, 1, 1), np.int8)
        filters[:, 0::32] = filters[:, 1::32] = 127
        x = large_image(rng, (1, 768, 1, kernel.mr))
        yield large_conv_case(x, QTensor(filters, 1.0, 0), True)


def _pack(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for i, inputs in enumerate([2, 3, 5, 8, 12, 15, 16, 17, 20, 24, 28, 32, 33, 36, 44, 48, 68]):
        size, groups = (between(rng, 1, 3), between(rng, 1, 3)), 1 + i % 2
        options, image = random_geometry(rng, size)
        x = random_image(rng, (between(rng, 1, 2), groups * inputs, *image), DTYPES[i // 2 % 2])
        weight = bell_weight(rng, (groups * 16, inputs, *size))
        yield conv_case(rng, x, weight, True, groups=groups, **options)
    yield from far_tiles(rng, bell_weight(rng, (16, 64, 1, 1)), True)
    for inputs, taps in [(LARGE // 16 + 4, 2), (2, 2**10 + 3)]:  # a panel holds no more than 2^11
        filters = rng.integers(-8, 9, (16, inputs, taps, 1), np.int8)
        x = large_image(rng, (1, inputs, taps, 1))
        yield large_conv_case(x, QTensor(filters, 1.0, 0), True)


def _write_out(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    if kernel.role == "panel_out":
        yield from layer_ties(rng, 16, (1, 16), (2, 1, 1))
    for i in range(30):
        pixels, channels = _PIXELS[i % len(_PIXELS)], _CHANNELS[i % len(_CHANNELS)]
        if kernel.role.endswith("f32"):
            yield random_dynamic_case(rng, pixels, channels, 8)
            continue
        groups = pick(rng, [1, 1, 2])
        x = random_image(rng, (1, groups * 8, 1, pixels))
        weight = random_weight(rng, (groups * channels, 8, 1, 1))
        yield conv_case(rng, x, weight, kernel.role.endswith("i32"), groups=groups)
    if kernel.role == "panel_out":
        yield from huge_bias_cases(rng, (1, 8, 1, 25), random_weight(rng, (19, 8, 1, 1)))
    if kernel.role.endswith("f32"):
        yield large_dynamic_case(rng, 16, LARGE // 4 + 1, 2)
    else:
        weight = random_weight(rng, (2, 16, 1, 1), axis=1)
        yield scattered_case(rng, (1, 16), weight, kernel.role.endswith("i32"))


def _winograd(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    as_sums, lanes = not kernel.role.endswith("out"), kernel.nr
    case = partial(conv_case, rng, as_sums=as_sums)
    if not as_sums:
        yield from layer_ties(rng, lanes, (kernel.mr + 2, kernel.mr + 2), (2, 3, 3))
    for i in range(12 if as_sums else 30):
        inputs, extreme = pick(rng, [2, 7, 8, 9, 16, 17, 24, 33, 3 * lanes]), i % 3 == 2
        padding = tuple((between(rng, 0, 2), between(rng, 0, 2)) for _ in range(2))
        size = [between(rng, max(1, 3 - sum(pair)), 11) for pair in padding]
        x = random_image(rng, (between(rng, 1, 3), inputs, *size), extreme=extreme)
        outputs = pick(rng, [1, lanes - 1, lanes, lanes + 1, 2 * lanes])
        weight = random_weight(rng, (outputs, inputs, 3, 3), None, extreme)
        yield case(x, weight, padding=padding)
    yield case(random_image(rng, (1, 4, 7, 140)), random_weight(rng, (lanes, 4, 3, 3)))
    # F(4x4) recovers sums below 2^25. These reach 2^25 - 128, and then 2^25 itself.
    for mass in (2**18 - 1, 2**18) if as_sums else ():
        filters = (np.arange(9 * 228) * 128 - mass).clip(-128, 0).reshape(1, 228, 3, 3)
        x = QTensor(np.zeros((1, 228, 6, 6), np.uint8), 1.0, 128)
        yield case(x, QTensor(filters.astype(np.int8), [1.0], 0, 0))
    if kernel.role.endswith("in"):  # so many inputs that a row too many would leave the scratch
        filters = rng.integers(-8, 9, (1, 1024, 3, 3), np.int8)
        yield case(random_image(rng, (1, 1024, 6, 6)), QTensor(filters, [1.0], 0, 0))
        # The longest rows that it is ever given.
        x = large_image(rng, (1, 1024, 3, 66))
        yield large_conv_case(x, QTensor(filters, [1.0], 0, 0), True)
    if not as_sums:
        yield from huge_bias_cases(rng, (1, 4, 10, 10), random_weight(rng, (lanes, 4, 3, 3)))
    if "out" in kernel.role:
        weight = random_weight(rng, (2, lanes, 3, 3), axis=1)
        yield scattered_case(rng, (kernel.mr, kernel.mr), weight, as_sums)


KERNEL_SUITES: dict[str, KernelSuite] = {
    **dict.fromkeys(("panel_pack", "panel_pack_i16"), _pack),
    **dict.fromkeys(("panel_gemm", "panel_gemm_i16"), _multiply),
    **dict.fromkeys(("panel_out", "panel_out_i32", "panel_out_f32"), _write_out),
    **{f"winograd{n}_{step}": _winograd for n in (2, 4) for step in ("in", "out", "out_i32")},
}
OPERATOR_SUITES: dict[str, OperatorSuite] = {}

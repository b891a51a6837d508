"""The sweep's convolutions, linear layers and matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import qkern
from qkern._backends.backend import Array
from qkern._reference import conv as conv_reference
from qkern._reference import conv_transpose as transpose_reference
from qkern._reference import matmul as matmul_reference

from .case import SCALE, Case, Problem, Rng, Sizes, operand, random_tensor, spelled

_WEIGHT_SCALE, _WEIGHT_SPREAD, _CODE_SPREAD = 0.01, 35, 74  # the spreads are standard deviations
_MIDDLE = 128


def _gaussian(rng: Rng, shape: Sizes) -> qkern.QTensor:
    codes = np.rint(rng.standard_normal(shape, np.float32) * _WEIGHT_SPREAD).clip(-127, 127)
    return qkern.QTensor(codes.astype(np.int8), _WEIGHT_SCALE, 0)


def _output_scale(depth: float, real_spread: float = _WEIGHT_SCALE * _WEIGHT_SPREAD) -> float:
    """The codes span about four standard deviations on each side."""
    return float(np.float32(math.sqrt(depth) * SCALE * _CODE_SPREAD * real_spread / 32))


def _layer_problem(
    layer: Any,
    theirs: Callable[..., Any],
    x: qkern.QTensor,
    weight: qkern.QTensor,
    depth: float,
    sums_and_filters: Callable[[Array, Array], tuple[Array, Array]],
    reference_cost: int = 0,
) -> Problem:
    output = _output_scale(depth), _MIDDLE
    ours, chosen = partial(layer, x, *output), layer.describe(x)

    def reference() -> Array:
        centered = (conv_reference.centered(t.codes, t.zero_point) for t in (x, weight))
        sums, filters = sums_and_filters(*centered)
        codes = conv_reference.requantize(sums, filters, None, operand(x), weight.scale, *output)
        return codes[:, :, 0] if len(x.shape) == 3 else codes

    notes = {"algorithm": chosen.algorithm}
    return Problem(ours, theirs, [x, weight], reference, reference_cost, notes=notes)


def _pair(value: int | Sizes, rank: int, unit: int) -> Sizes:
    """For the reference, to which a 1-D layer is a 2-D one with a height of 1."""
    return (unit, *np.broadcast_to(value, rank).tolist())[-2:]


def _as_image(codes: Array) -> Array:
    return codes if codes.ndim == 4 else codes[:, :, None]


def _convolution(
    transposed: bool,
    shape: Sizes,
    outputs: int,
    kernel: int | Sizes,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    padding: int | None = None,
) -> Case:
    """By default, a convolution is padded by half its window, and a transposed one is not."""
    inputs, rank = shape[1], len(shape) - 2
    window = tuple(np.broadcast_to(kernel, rank).tolist())
    pads = tuple((size - 1) * dilation // 2 * (not transposed) for size in window)
    pads = pads if padding is None else (padding,) * rank
    options: dict[str, Any] = {"stride": stride, "dilation": dilation, "groups": groups}
    geometry = {
        "stride": _pair(stride, rank, 1),
        "padding": [(size, size) for size in _pair(pads, rank, 0)],
        "dilation": _pair(dilation, rank, 1),
        "groups": groups,
    }

    def sums_and_filters(x: Array, weight: Array) -> tuple[Array, Array]:
        filters = _as_image(weight)
        sums: Callable[..., Array] = conv_reference.conv2d_sums
        if transposed:
            filters = transpose_reference.filters_of(filters, groups)
            sums = transpose_reference.conv_transpose2d_sums
        return sums(_as_image(x), filters, **geometry), filters

    def make(rng: Rng) -> Problem:
        channels = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
        x, weight = random_tensor(rng, shape, first=False), _gaussian(rng, (*channels, *window))
        ours = getattr(qkern, f"Conv{'Transpose' * transposed}{rank}d")
        theirs = getattr(functional, f"conv{'_transpose' * transposed}{rank}d")
        taps, pixels = math.prod(window), x.codes.size // inputs
        return _layer_problem(
            ours(weight, padding=[(size, size) for size in pads], **options),
            partial(theirs, padding=pads, **options),
            x,
            weight,
            inputs // groups * (max(taps / stride**rank, 1) if transposed else taps),
            sums_and_filters,
            taps * (inputs + outputs) * pixels // (1 if transposed else stride**rank),
        )

    depthwise = groups == inputs == outputs > 1
    kind = "transposed " * transposed + ("depthwise" if depthwise else "conv")
    words = [f"{kind} {spelled(window)}" + f"/{stride}" * (stride > 1)]
    words += [f"dilation {dilation}"] * (dilation > 1)
    words += [f"{groups} groups"] * (groups > 1 and not depthwise)
    return Case(", ".join([*words, spelled(shape) + f" to {outputs}" * (not depthwise)]), make)


conv, transposed = partial(_convolution, False), partial(_convolution, True)


def depthwise(shape: Sizes, kernel: int | Sizes, **options: Any) -> Case:
    return conv(shape, shape[1], kernel, groups=shape[1], **options)


def linear(rows: int, inputs: int, outputs: int) -> Case:
    def sums_and_filters(x: Array, weight: Array) -> tuple[Array, Array]:
        return (x.astype(np.float64) @ weight.T.astype(np.float64)).astype(np.int64), weight

    def make(rng: Rng) -> Problem:
        x, weight = random_tensor(rng, (rows, inputs)), _gaussian(rng, (outputs, inputs))
        layer = qkern.Linear(weight)
        return _layer_problem(layer, functional.linear, x, weight, inputs, sums_and_filters)

    return Case(f"linear {rows}x{inputs} to {outputs}", make)


def matmul(a_shape: Sizes, b_shape: Sizes, turned: bool = False) -> Case:
    """If `turned`, b is stored with its last two axes swapped, as attention's keys are."""

    def make(rng: Rng) -> Problem:
        stored_shape = (*b_shape[:-2], b_shape[-1], b_shape[-2]) if turned else b_shape
        a, stored = random_tensor(rng, a_shape), random_tensor(rng, stored_shape)
        codes = stored.codes.swapaxes(-1, -2) if turned else stored.codes
        b = qkern.QTensor(codes, stored.scale, stored.zero_point)
        output = _output_scale(a_shape[-1], SCALE * _CODE_SPREAD), _MIDDLE
        return Problem(
            partial(qkern.matmul, a, b, *output),
            (lambda left, right: left @ right.mT) if turned else torch.matmul,
            [a, stored],
            partial(matmul_reference.matmul, operand(a), operand(b), a.dtype, *output),
        )

    return Case(f"matmul {spelled(a_shape)} by {spelled(b_shape)}" + ", transposed" * turned, make)


CASES = (
    # Few channels.
    conv((1, 1, 512, 512), 1, 3),
    conv((1, 1, 256, 256), 32, 3),
    conv((1, 1, 256, 256), 64, 1),
    conv((1, 2, 256, 256), 2, 5),
    conv((1, 3, 512, 512), 3, 1),
    conv((1, 3, 256, 256), 3, 3),
    conv((1, 4, 256, 256), 5, 3),
    conv((1, 5, 128, 128), 17, 3),
    conv((1, 64, 128, 128), 1, 1),
    conv((1, 64, 128, 128), 1, 3),
    conv((1, 64, 128, 128), 3, 3),
    conv((1, 256, 40, 40), 2, 3),
    conv((1, 32, 128, 128), 3, 9),
    conv((1, 3, 255, 255), 3, 3, stride=2),
    conv((1, 16, 127, 127), 8, 3),
    # Huge filters, strides and dilations.
    conv((1, 1, 128, 128), 1, 31),
    conv((1, 8, 48, 48), 8, 25),
    conv((1, 3, 224, 224), 64, 11, stride=4),
    conv((1, 3, 224, 224), 192, 16, stride=16, padding=0),
    conv((1, 64, 128, 128), 64, 1, stride=8),
    conv((1, 16, 256, 256), 16, 3, stride=7),
    conv((1, 128, 33, 33), 128, 3, dilation=12),
    conv((1, 256, 33, 33), 64, 3, dilation=36),
    conv((1, 3, 128, 128), 16, 5, dilation=8),
    conv((1, 1, 256, 256), 1, 3, dilation=16),
    conv((1, 32, 8, 8), 32, 3, padding=40),
    # Groups and channel multipliers.
    conv((1, 64, 56, 56), 64, 3, groups=32),
    conv((1, 96, 56, 56), 96, 3, groups=32),
    conv((1, 128, 56, 56), 128, 3, groups=32),
    conv((1, 256, 28, 28), 256, 3, groups=32),
    conv((1, 256, 28, 28), 256, 3, stride=2, groups=64),
    conv((1, 240, 28, 28), 240, 1, groups=3),
    conv((1, 256, 28, 28), 256, 1, groups=64),
    conv((1, 64, 56, 56), 32, 3, groups=32),
    conv((1, 32, 56, 56), 64, 3, groups=32),
    conv((1, 3, 224, 224), 24, 7, stride=2, groups=3),
    conv((1, 16, 56, 56), 256, 3, groups=16),
    conv((1, 64, 28, 28), 512, 3, groups=64),
    conv((1, 32, 56, 56), 128, 5, groups=32),
    conv((1, 62, 56, 56), 62, 3, groups=31),
    # One dimension, and thin windows or planes.
    conv((1, 1, 160000), 1, 101),
    conv((1, 1, 32000), 512, 10, stride=5),
    conv((1, 1, 64000), 258, 256, stride=128),
    conv((1, 80, 1500), 192, 3),
    conv((1, 32, 8000), 32, 3, dilation=512),
    conv((1, 32, 16000), 1, 7),
    conv((1, 256, 200), 256, 128, groups=16),
    conv((1, 128, 17, 17), 128, (1, 7)),
    conv((1, 128, 17, 17), 128, (7, 1)),
    conv((1, 1, 512, 512), 1, (1, 31)),
    conv((1, 1, 512, 512), 1, (31, 1)),
    conv((1, 32, 4096, 1), 32, (5, 1)),
    conv((1, 1, 65536, 1), 1, (9, 1)),
    conv((1, 1, 100000), 1, 3, dilation=512),
    conv((1, 1, 160000), 1, 64, stride=16),
    # Tiny planes and big batches.
    conv((1, 512, 1, 1), 512, 3),
    conv((1, 512, 2, 2), 512, 3),
    conv((1, 256, 7, 7), 256, 7, padding=0),
    conv((1024, 16, 2, 2), 16, 3),
    conv((256, 64, 4, 4), 64, 3),
    conv((256, 1, 28, 28), 6, 5),
    depthwise((1, 16, 80, 80), 76),
    depthwise((1, 64, 28, 28), 31),
    depthwise((1, 16, 10000), 8200, padding=0),
    depthwise((1, 256, 1000), 31),
    depthwise((1, 2, 100000), 15),
    depthwise((1, 3, 512, 512), 5),
    depthwise((1, 7, 128, 128), 3),
    depthwise((1, 17, 112, 112), 3),
    depthwise((1, 33, 112, 112), 3, stride=2),
    depthwise((1, 64, 112, 112), 5, stride=4),
    depthwise((1, 256, 33, 33), 3, dilation=18),
    depthwise((1, 96, 56, 56), 1),
    depthwise((1, 64, 64, 64), (21, 1)),
    depthwise((8, 512, 7, 7), 7, padding=0),
    depthwise((512, 64, 2, 2), 3),
    depthwise((1, 32, 128, 128), (51, 1)),
    depthwise((1, 64, 4000, 1), (9, 1)),
    depthwise((1, 12, 112, 112), 3),
    depthwise((1, 8, 112, 112), 3, stride=2),
    depthwise((1, 128, 7, 7), 31),
    depthwise((1, 32, 20000), 300, dilation=30),
    linear(4096, 512, 1),
    linear(1, 500000, 1),
    linear(16384, 1, 64),
    linear(500000, 1, 1),
    linear(100000, 3, 3),
    linear(20000, 17, 5),
    linear(1, 16, 100000),
    linear(1, 2048, 2048),
    linear(3, 1024, 1001),
    linear(7, 768, 3072),
    linear(16, 60000, 16),
    transposed((1, 64, 128, 128), 1, 4, stride=2, padding=1),
    transposed((1, 512, 200), 1, 1024, stride=256),
    transposed((1, 64, 64, 64), 3, 4, stride=2, padding=1),
    transposed((1, 128, 28, 28), 64, 2, stride=2),
    transposed((1, 32, 56, 56), 32, 3, padding=1),
    transposed((1, 21, 16, 16), 21, 16, stride=8),
    transposed((1, 1, 256, 256), 1, 4, stride=2),
    transposed((1, 64, 56, 56), 64, 4, stride=2, groups=64),
    transposed((16, 100, 1, 1), 256, 4),
    transposed((1, 128, 200), 64, 16, stride=8),
    transposed((1, 3, 128, 128), 3, 4, stride=2, groups=3),
    transposed((1, 16, 64, 64), 2, 3, stride=2),
    transposed((1, 21, 32, 32), 21, 16, stride=8, groups=21),
    transposed((1, 16, 64, 64), 1, 3, stride=2, dilation=3),
    matmul((12, 128, 64), (12, 64, 128), turned=True),
    matmul((32, 1, 64), (32, 64, 1024), turned=True),
    matmul((32, 1, 1024), (32, 1024, 64)),
    matmul((1, 2048), (2048, 2048)),
    matmul((2048, 2048), (2048, 1)),
    matmul((1024, 1), (1, 1024)),
    matmul((4, 30000), (30000, 4)),
    matmul((10000, 4, 4), (10000, 4, 4)),
    matmul((4096, 1, 64), (4096, 64, 1)),
    matmul((256, 49, 32), (256, 32, 49), turned=True),
    matmul((100000, 3), (3, 3)),
)

"""From codes to codes: tables, clamps, add and mul."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..._ops import activations, binary
from ..._ops.tensor import QTensor
from ..._reference import basics
from ..._reference import elementwise as reference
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
from ..large import LARGE, large
from ..layers import random_image
from ..ties import PARTS, random_ties, tie_zero_points

_UNBOUNDED = (-math.inf, math.inf)
# Scales for b that take AVX2's quick loop and its general one, if a's is 1 and the sum's is 2.
_BOTH_ADDERS = (1, 2**-20)


def lengths(rng: Rng, kernel: KernelInfo) -> list[int]:
    """Less than a block, whole blocks, blocks with short and long remainders, and very many."""
    block = kernel.kr
    edges = [count * block + extra for count in (1, 2, 3) for extra in (-1, 0, 1)]
    others = [between(rng, block, 9 * block + 20) for _ in range(6)]
    return [1, *filter(None, edges), *others, LARGE + block]


def operand(x: QTensor) -> reference.Operand:
    return x.codes, x.scale, x.zero_point


def _bounds(rng: Rng, scale: float) -> tuple[float, float]:
    return -scale * between(rng, 1, 90), scale * between(rng, 1, 90)


def _lookup(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    every_code = [QTensor(rng.permutation(256).astype(dtype), 1, 0) for dtype in DTYPES]
    for x in every_code + [random_tensor(rng, (length,)) for length in lengths(rng, kernel)]:
        table = rng.permutation(256).astype(x.dtype)
        yield Case(
            f"a table on {x.dtype}{list(x.shape)}",
            partial(lambda x, table: activations.look_up(x, table, 1.0, 0).codes, x, table),
            table[x.codes.view(np.uint8)],
        )


def _clamp_case(rng: Rng, length: int) -> Case:
    x = random_tensor(rng, (length,))
    bounds = _bounds(rng, x.scale)
    return Case(
        f"a clamp of {x.dtype}{list(x.shape)}",
        lambda: activations.clamp(x, bounds).codes,
        basics.clamp(x.codes, bounds, x.scale, x.zero_point),
    )


def _clamp(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for length in lengths(rng, kernel):
        yield _clamp_case(rng, length)


def binary_case(
    name: str,
    a: QTensor,
    b: QTensor,
    scale: float,
    zero_point: int,
    bounds: tuple[float, float] = _UNBOUNDED,
) -> Case:
    codes = getattr(reference, name)(operand(a), operand(b), scale, zero_point)
    return Case(
        f"{name} of {a.dtype}{list(a.shape)} and {list(b.shape)}, "
        f"with scales {a.scale}, {b.scale} and {scale}",
        lambda: getattr(binary, name)(a, b, scale, zero_point, activation=bounds).codes,
        basics.clamp(codes, bounds, scale, zero_point),
    )


def _random_binary_case(name: str, rng: Rng, a: QTensor, b: QTensor, ties: bool = False) -> Case:
    """The result's scale keeps most of it in range. Powers of two make ties: in a sum, they send
    it to the quick loop on AVX2, unless one is tiny."""
    if ties:
        tiny = name == "add" and rng.random() < 0.5
        a = QTensor(a.codes, 2.0 ** between(rng, -2, 0), a.zero_point)
        b = QTensor(b.codes, a.scale / (64 if tiny else pick(rng, [0.5, 1, 2])), b.zero_point)
        if tiny:  # most codes of b then leave the tie as it is
            b.codes[rng.random(b.shape) < 0.5] = b.zero_point
    scale = max(a.scale, b.scale) if name == "add" else a.scale * b.scale * 32
    scale = float(np.float32(scale * (2 if ties else rng.uniform(0.7, 3.9))))
    zero_point = np.iinfo(a.dtype).min + between(rng, 64, 192)
    bounds = pick(rng, [_UNBOUNDED, _UNBOUNDED, (0, math.inf), _bounds(rng, scale)])
    return binary_case(name, a, b, scale, zero_point, bounds)


def _binary_ties(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for dtype, zero_point in tie_zero_points(rng):
        halves, middle = 2 * random_ties(rng, kernel.kr), np.iinfo(dtype).min + 128
        a = QTensor((middle + halves).astype(dtype), 1, middle)
        if kernel.role == "mul":
            b = QTensor(np.full(a.shape, middle + PARTS // 2, dtype), 1, middle)
            yield binary_case("mul", a, b, PARTS, zero_point)
            continue
        for scale in _BOTH_ADDERS:  # b adds nothing
            b = QTensor(np.full(a.shape, middle, dtype), scale, middle)
            yield binary_case("add", a, b, 2, zero_point)


def _binary_kernel(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    name = kernel.role
    yield from _binary_ties(rng, kernel)
    for length in lengths(rng, kernel):
        for ties in (False, True):
            a = random_tensor(rng, (length,))
            yield _random_binary_case(name, rng, a, random_tensor(rng, (length,), a.dtype), ties)
    for scale in _BOTH_ADDERS if name == "add" else ():
        a, b = (QTensor(random_codes(rng, (LARGE,), DTYPES[0]), s, 128) for s in (1, scale))
        yield large(binary_case(name, a, b, 2, 128))
    # The largest and the smallest ratios of scales, with the largest sums and products.
    for i, ratio in enumerate([2**-40, 2**-10, 2**-9, 2**-2, 0.5, 1, 16, 32, 2**21]):
        dtype = DTYPES[i % 2]
        a, b = (random_tensor(rng, (100,), dtype, extreme=i % 3 > 0) for _ in range(2))
        a, b = (QTensor(x.codes, 1 - 2**-24, x.zero_point) for x in (a, b))
        yield binary_case(name, a, b, 1 / ratio, int(random_codes(rng, (), dtype)))
    # Results of both signs pass int32 in every lane, and the zero point pushes them further out.
    for dtype, code in itertools.product(DTYPES, (0, 255) if name == "mul" else ()):
        least = int(np.iinfo(dtype).min)
        a = QTensor(np.full(2 * kernel.kr + 3, least + 255, dtype), 1, least)
        b = QTensor(np.full(a.shape, least + code, dtype), 1, least + 255 - code)
        yield binary_case(name, a, b, 2**-21, least + code)
        # The kernel limits its multiplier, yet the smallest products must still cross all codes.
        a, b = (QTensor(np.array(codes, dtype), 1, 2) for codes in ([1, 2, 3], [3, 3, 3]))
        yield binary_case(name, a, b, 2**-9, least + code)


def _broadcasts(name: str, rng: Rng) -> Iterator[Case]:
    for shape in [(2, 19, 5, 3), (2, 19, 1, 1), (2, 1, 5, 3), (19, 1, 3), (), (0, 1, 1, 1, 1)]:
        a = pick(rng, [random_image, random_tensor])(rng, (2, 19, 5, 3))
        b = random_tensor(rng, shape, a.dtype)
        yield _random_binary_case(name, rng, *pick(rng, [(a, b), (a, b), (b, a)]))
    for make in (random_image, random_tensor):  # more than one buffer's worth
        a = make(rng, (2, 24, 19, 20))
        yield _random_binary_case(name, rng, a, random_tensor(rng, (2, 24, 1, 1), a.dtype))


def activation_case(name: str, x: QTensor, scale: float, zero_point: int, slope: float) -> Case:
    """Those that fix their result's quantization, or have no slope, ignore these arguments."""
    smallest = int(np.iinfo(x.dtype).min)
    fixed = dict.fromkeys(("sigmoid", "hardsigmoid"), (1 / 256, smallest))
    fixed["tanh"] = 1 / 128, smallest + 128
    arguments: tuple[Any, ...] = () if name in fixed else (scale, zero_point)
    arguments = (slope, *arguments) if name == "leaky_relu" else arguments
    return Case(
        f"{name} of {x!r}, with {arguments}",
        lambda: getattr(activations, name)(x, *arguments).codes,
        reference.activation(name, operand(x), *fixed.get(name, (scale, zero_point)), slope),
    )


TABLES = ("sigmoid", "hardsigmoid", "tanh", "hardswish", "silu", "gelu", "leaky_relu")


def _tables(rng: Rng) -> Iterator[Case]:
    for name in TABLES:
        for dtype in DTYPES:
            x, y = (random_tensor(rng, (), dtype) for _ in range(2))
            x = QTensor(activations.all_codes(dtype), x.scale, x.zero_point)
            yield activation_case(name, x, y.scale, y.zero_point, rng.uniform(-0.5, 0.5))


KERNEL_SUITES: dict[str, KernelSuite] = {
    "lookup": _lookup,
    "clamp": _clamp,
    "add": _binary_kernel,
    "mul": _binary_kernel,
}
OPERATOR_SUITES: dict[str, OperatorSuite] = {
    "activations": _tables,
    "add": partial(_broadcasts, "add"),
    "mul": partial(_broadcasts, "mul"),
}

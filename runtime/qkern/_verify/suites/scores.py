"""Softmax and arg max."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._backends.backend import Array
from ..._build.abi import CONSTANTS
from ..._ops.scores import softmax
from ..._ops.tensor import QTensor
from ..._reference import softmax as reference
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
)
from ..large import LARGE, large
from ..one_node import run_node
from ..steps import run_step


def softmax_case(codes: Array, scale: float) -> Case:
    """Along axis 1, like all the cases here."""
    x = QTensor(codes, scale, 0)
    return Case(
        f"softmax of {x.dtype}{list(x.shape)} with scale {x.scale}",
        lambda: softmax(x, 1).codes,
        reference.softmax(codes, 1, x.scale),
    )


def arg_max_case(codes: Array, dtype: str) -> Case:
    expected = codes.argmax(1).astype(dtype)
    outer, depth, inner = *codes.shape[:2], math.prod(codes.shape[2:])
    y, x = (array.reshape(1, 1, 1, -1) for array in (expected, codes))
    params: dict[str, Any] = {
        "shape": {"outer": outer, "depth": depth, "inner": inner},
        "y_type": CONSTANTS[f"QK_TYPE_{dtype.upper()}"],
        "x_type": CONSTANTS[f"QK_TYPE_{codes.dtype.name.upper()}"],
    }
    return Case(
        f"arg max of {codes.dtype}{list(codes.shape)}, as {dtype}",
        lambda: run_step("arg_max", (y, 1, 0), [(x, 1, 0)], "qk_arg_max_step", **params).reshape(
            expected.shape
        ),
        expected,
    )


def _in_a_model(codes: Array, dtype: str) -> Case:
    return replace(
        arg_max_case(codes, dtype), run=lambda: run_node("arg_max", dtype, codes, axis=1)
    )


def _shapes(rng: Rng, block: int) -> Iterator[Sequence[int]]:
    """Columns that are read where they lie, rows that are transposed, and rows taken singly."""
    yield from [(2, 1, 32), (1, between(rng, 2, 9), 65), (2, 256, between(rng, 33, 63))]
    yield from [(block, 2), (between(rng, 70, 300), 21)]
    yield from [(3, 1), (2, block - 1), (2, block), (3, 3 * block + 1), (2, 1001)]


def _near_ties(rng: Rng, block: int, low_bits: int) -> Case:
    """Columns with a result so near to halfway that the last bit of any step can decide it.

    Each is made to have the sum that puts one power's share nearest to halfway. It also holds a
    power with these low bits, which are the ones that the sum rounds away.
    """
    lines, count, odd_ones = 48, 64, np.empty(0, int)
    while not odd_ones.size:
        scale = float(np.float32(rng.uniform(0.056, 0.07)))  # terms then go down to 1, and 0
        powers = reference.powers(scale)
        odd_ones = np.flatnonzero(powers % 4096 == low_bits)
    terms = powers + 2048 >> 12
    distances, halves = np.mgrid[:128, 1:512:2].reshape(2, -1)
    sums = np.rint(powers[distances] / 8 / halves).astype(np.int64)
    rests = sums - terms[0] - terms[odd_ones[-1]] - terms[distances]
    fits = (rests >= 0) & (rests < terms[0] * (lines - 12))
    distances, halves, sums, rests = (values[fits] for values in (distances, halves, sums, rests))
    factors, above_one = reference.reciprocal(sums)
    misses = factors * powers[distances] + 2**30 - (halves << 53 + above_one)
    best = np.argsort(abs(misses) / powers[distances])[:count]
    chosen, rests = [np.zeros(count, int), odd_ones[-1].repeat(count), distances[best]], rests[best]
    while len(chosen) < lines:  # the largest term that fits, until the sum is made
        chosen.append(np.searchsorted(-terms, -rests))
        rests -= terms[chosen[-1]]
    return softmax_case(np.uint8(255) - np.array([chosen], np.uint8).repeat(block, 2), scale)


def _softmax(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for number, shape in enumerate(_shapes(rng, kernel.kr)):
        codes = random_codes(rng, shape, DTYPES[number % 2])
        yield softmax_case(codes, 2 ** rng.uniform(-6, -2) * (4 if shape[1] > 100 else 1))
    yield from (_near_ties(rng, kernel.kr, low_bits) for low_bits in (2047, 2048))
    # Sums from 1 to past 512, where every result is 0. What pads a row must not add to them.
    counts = np.array([1, 2, 3, 4, 31, 32, 170, 171, 255, 256, 511, 512, 513, 600])[:, None]
    yield softmax_case(np.where(np.arange(601) < counts, 9, -128).astype(np.int8), 1.0)
    yield softmax_case(np.zeros((1, 3), np.uint8), 0.1)
    # A sum that leaves 32 bits in every lane, a peak beyond line 2^16, and lines far apart.
    yield large(softmax_case(np.zeros((1, 2**13 * kernel.kr + 1), np.uint8), 0.1))
    peaked = rng.integers(0, 100, (1, 2**16 * (kernel.kr + 1)), np.uint8)
    peaked[0, [0, -2, -1]] = 250, 255, 253
    yield large(softmax_case(peaked, 0.2))
    yield large(softmax_case(random_codes(rng, (1, 2, LARGE), pick(rng, DTYPES)), 0.02))


def _sum_entries(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    """Long rows, in which a few high codes make most of the sum."""
    for number, depth in enumerate([512, 512 + kernel.kr - 1, 1001, 4096 + kernel.kr, 9001]):
        dtype = DTYPES[number % 2]
        steps = rng.integers(0, 60, (8, depth))
        steps += rng.integers(100, 196, steps.shape) * (rng.random(steps.shape) < 30 / depth)
        steps[np.arange(4), [0, -1, -kernel.kr, kernel.kr - 1]] = 255
        yield softmax_case((steps + np.iinfo(dtype).min).astype(dtype), rng.uniform(0.03, 0.06))
    for dtype in DTYPES:  # each place of a block has its turn to matter
        peaks = np.eye(kernel.kr, 512, dtype=dtype) + np.eye(kernel.kr, 512, 100, dtype)
        yield softmax_case(peaks * 99, 0.2)
    yield softmax_case(np.zeros((1, 2**13 + 1), np.uint8), 0.1)  # its sum leaves 32 bits


def _arg_max(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for number, shape in enumerate([*_shapes(rng, kernel.kr), (3, 600 * kernel.kr + 5)]):
        codes = random_codes(rng, shape, DTYPES[number % 2])
        codes &= pick(rng, [~codes.dtype.type(0), ~codes.dtype.type(63)])  # for many ties
        yield arg_max_case(codes, "int64" if number % 3 else "int32")
    for dtype in DTYPES:  # every line wins once, and then none does
        codes = np.eye(256, 260, dtype=dtype) + np.iinfo(dtype).min
        yield arg_max_case(codes[None], "int32" if dtype == np.int8 else "int64")
    yield large(arg_max_case(random_codes(rng, (1, 3, LARGE), pick(rng, DTYPES)), "int32"))


def _tensors(rng: Rng) -> Iterator[Array]:
    """One for each way of arranging the axis."""
    for shape in (2, between(rng, 2, 30), 70), (100, between(rng, 2, 30)), (2, 1001):
        yield random_codes(rng, shape, pick(rng, DTYPES))


def _any_softmax(rng: Rng) -> Iterator[Case]:
    return (softmax_case(codes, 2 ** rng.uniform(-4, -1)) for codes in _tensors(rng))


def _any_arg_max(rng: Rng) -> Iterator[Case]:
    yield from (_in_a_model(codes, pick(rng, ["int32", "int64"])) for codes in _tensors(rng))
    yield _in_a_model(rng.integers(-9, 9, (3, 21, 7)).astype(np.float32) * 2**-149, "int32")


KERNEL_SUITES: dict[str, KernelSuite] = {
    "softmax": _softmax,
    "sum_entries": _sum_entries,
    "arg_max": _arg_max,
}
OPERATOR_SUITES: dict[str, OperatorSuite] = {"softmax": _any_softmax, "arg_max": _any_arg_max}

"""Softmax and arg max."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..._backends.backend import Array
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

_STEP = 2**23  # of a result, in a term's units


def softmax_case(codes: Array, scale: float) -> Case:
    """Along axis 1, like all the cases here."""
    x = QTensor(codes, scale, 0)
    return Case(
        f"softmax of {x.dtype}{list(x.shape)} with scale {x.scale}",
        lambda: softmax(x, 1).codes,
        reference.softmax(codes, 1, x.scale),
    )


def arg_max_case(codes: Array, dtype: str) -> Case:
    return Case(
        f"arg max of {codes.dtype}{list(codes.shape)}, as {dtype}",
        lambda: run_node("arg_max", dtype, codes, axis=1),
        codes.argmax(1).astype(dtype),
    )


def _shapes(rng: Rng, block: int) -> Iterator[Sequence[int]]:
    """Columns that are read where they lie, rows that are transposed, and rows taken singly."""
    yield from [(2, 1, 32), (1, between(rng, 2, 9), 65), (2, 256, between(rng, 33, 63))]
    yield from [(block, 2), (between(rng, 70, 300), 21)]
    yield from [(3, 1), (2, block - 1), (2, block), (3, 3 * block + 1), (2, 1001)]


def _near_ties(rng: Rng, scale: float) -> Array:
    """Rows with a result so near to halfway that the last bits of the reciprocal decide it."""
    codes = rng.integers(0, 256, (2**15, 3), np.uint8)
    terms = reference.powers(scale)[codes.max(1, keepdims=True) - codes]
    factor, above_one = reference.reciprocal((terms + 2048 >> 12).sum(1, keepdims=True))
    distances = abs((terms * factor >> 31 + above_one) % _STEP - _STEP // 2).min(1)
    return np.asarray(codes[np.argpartition(distances, 64)[:64]])


def _softmax(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for number, shape in enumerate(_shapes(rng, kernel.kr)):
        codes = random_codes(rng, shape, DTYPES[number % 2])
        yield softmax_case(codes, 2 ** rng.uniform(-6, -2) * (4 if shape[1] > 100 else 1))
    scale = float(np.float32(2 ** rng.uniform(-8, -6)))
    yield softmax_case(_near_ties(rng, scale), scale)
    # Sums from 1 to past 512, where every result is 0. What pads a row must not add to them.
    counts = np.array([1, 2, 3, 4, 31, 32, 170, 171, 255, 256, 511, 512, 513, 600])[:, None]
    yield softmax_case(np.where(np.arange(601) < counts, 9, -128).astype(np.int8), 1.0)
    yield softmax_case(np.zeros((1, 3), np.uint8), 0.1)
    # A sum that leaves 32 bits in every lane, a peak at the far end, and lines far apart.
    yield large(softmax_case(np.zeros((1, 2**13 * kernel.kr + 1), np.uint8), 0.1))
    peaked = rng.integers(0, 100, (1, LARGE * kernel.kr // 32), np.uint8)
    peaked[0, -3:] = 255, 250, 253
    yield large(softmax_case(peaked, 0.2))
    yield large(softmax_case(random_codes(rng, (1, 2, LARGE), pick(rng, DTYPES)), 0.02))


def _arg_max(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for number, shape in enumerate([*_shapes(rng, kernel.kr), (3, 600 * kernel.kr + 5)]):
        codes = random_codes(rng, shape, DTYPES[number % 2])
        codes &= pick(rng, [~codes.dtype.type(0), ~codes.dtype.type(63)])  # for many ties
        yield arg_max_case(codes, "int64" if number % 3 else "int32")
    for dtype in DTYPES:  # every line wins once, and then none does
        codes = np.eye(256, 260, dtype=dtype) + np.iinfo(dtype).min
        yield arg_max_case(codes[None], "int32" if dtype == np.int8 else "int64")
    yield large(arg_max_case(random_codes(rng, (1, 3, LARGE), pick(rng, DTYPES)), "int32"))


KERNEL_SUITES: dict[str, KernelSuite] = {"softmax": _softmax, "arg_max": _arg_max}
OPERATOR_SUITES: dict[str, OperatorSuite] = {}

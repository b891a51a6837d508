"""What a suite of checks is made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from .._backends.backend import Array
from .._ops.tensor import QTensor

T = TypeVar("T")
Rng = np.random.Generator
DTYPES: tuple[np.dtype[Any], ...] = (np.dtype(np.uint8), np.dtype(np.int8))


@dataclass(frozen=True)
class KernelInfo:
    name: str
    role: str
    mr: int
    nr: int
    kr: int
    sums_pairs: int = 0
    byte_cells: int = 0
    algorithm: str = ""


@dataclass(frozen=True)
class Case:
    """`run` calls public operators, and must give `expected`: an array, or a tuple of them."""

    description: str
    run: Callable[[], Array | tuple[Array, ...]]
    expected: Array | tuple[Array, ...]
    is_large: bool = False  # it runs only once, since emulators are slow
    # For a layer that makes codes: the cases that stand in for this one, with TFLite's rounding.
    for_tflite: Callable[[], Iterable[Case]] = tuple
    # For one of those: the same with its smallest code as the zero point, as a converter writes a
    # layer with a ReLU.
    with_relu: Callable[[], Iterable[Case]] = tuple


# A kernel's suite runs with that kernel pinned, and must reach it.
KernelSuite = Callable[[Rng, KernelInfo], Iterator[Case]]
OperatorSuite = Callable[[Rng], Iterator[Case]]


def as_tuple(result: Array | tuple[Array, ...]) -> tuple[Array, ...]:
    return result if isinstance(result, tuple) else (result,)


def pick(rng: Rng, choices: Sequence[T]) -> T:
    return choices[int(rng.integers(len(choices)))]


def between(rng: Rng, low: int, high: int) -> int:
    """Both ends included."""
    return int(rng.integers(low, high + 1))


def random_codes(
    rng: Rng, shape: Sequence[int], dtype: np.dtype[Any], extreme: bool = False
) -> Array:
    limits = np.iinfo(dtype)
    if extreme:
        return np.where(rng.random(shape) < pick(rng, [0, 0.5, 1]), limits.min, limits.max).astype(
            dtype
        )
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def random_tensor(
    rng: Rng, shape: Sequence[int], dtype: np.dtype[Any] | None = None, extreme: bool = False
) -> QTensor:
    dtype = pick(rng, DTYPES) if dtype is None else dtype
    zero_point = random_codes(rng, (), dtype, extreme)
    return QTensor(random_codes(rng, shape, dtype, extreme), 2 ** rng.uniform(-7, -1), zero_point)


def wrong_elements(actual: Array, expected: Array) -> Array:
    bits = f"u{actual.dtype.itemsize}"
    return np.asarray(actual.view(bits) != expected.view(bits))


def first_difference(actual: Array | tuple[Array, ...], expected: Array | tuple[Array, ...]) -> str:
    """Empty if the bytes are equal."""
    if isinstance(expected, tuple):
        pairs = zip(actual, expected, strict=True)
        return next(filter(None, (first_difference(*pair) for pair in pairs)), "")
    assert not isinstance(actual, tuple)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"got {actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}"
    wrong = wrong_elements(actual, expected)
    if not wrong.any():
        return ""
    index = tuple(int(i) for i in np.argwhere(wrong)[0])
    return (
        f"element {list(index)} is {actual[index]}, expected {expected[index]} "
        f"({wrong.sum()} of {wrong.size} differ)"
    )

"""One shape of one operator, and its race with PyTorch's float operator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

import qkern
from qkern._backends.backend import Array
from qkern._reference.basics import quantize
from qkern.cli._timing import Timed

from ..results import OURS, Contender, Row, race

Rng = np.random.Generator
Sizes = tuple[int, ...]

SCALE, ZERO_POINT = 0.02, 125
CHECKED_BY, REFERENCE = "checked by", "reference"
FORMATS = "contiguous", "channels-last"
_QUICK = 3e7  # elements, which the reference goes through in a tenth of a second or so


@dataclass(frozen=True)
class Problem:
    ours: Callable[[], Any]
    theirs: Callable[..., Any]
    arguments: Sequence[qkern.QTensor | Array]  # `theirs` is given their real values
    reference: Callable[[], Array]
    reference_cost: int = 0  # the elements that it goes through, if far more than it is given
    either_format: bool = True  # False if the format is what the operator changes
    result: Callable[[Any], qkern.QTensor | Array] = lambda y: y  # from what `ours` returns
    notes: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable[[Rng], Problem]


def spelled(sizes: int | Sequence[int]) -> str:
    return "x".join(map(str, np.ravel(sizes)))


def described(shape: Sizes, first: bool) -> str:
    return spelled(shape) + ", channels first" * first


def random_tensor(rng: Rng, shape: Sizes, first: bool = True) -> qkern.QTensor:
    """Uniform uint8 codes: contiguous if `first`, and else channels-last."""
    if first:
        return qkern.QTensor(rng.integers(0, 256, shape, np.uint8), SCALE, ZERO_POINT)
    codes = rng.integers(0, 256, (shape[0], *shape[2:], shape[1]), np.uint8)
    return qkern.QTensor(np.moveaxis(codes, -1, 1), SCALE, ZERO_POINT)


def operand(x: qkern.QTensor) -> tuple[Array, float, int]:
    """As the reference takes it."""
    return x.codes, x.scale, x.zero_point


def measure(case: Case, seconds: float) -> Row:
    """Where the reference would be slow, qkern must be within a step of PyTorch's result."""
    problem = case.make(np.random.default_rng(0))
    sample, calls = problem.result(problem.ours()), _float_calls(problem)

    def rounded(y: Any) -> Array:
        if isinstance(sample, qkern.QTensor):
            return quantize(y.numpy(), sample.scale, sample.zero_point, sample.dtype)
        return _integers(y.numpy().astype(sample.dtype))

    quick = problem.reference_cost <= _QUICK
    expected = _integers(problem.reference()) if quick else rounded(next(iter(calls.values()))())
    notes = {CHECKED_BY: REFERENCE if quick else "PyTorch", **problem.notes}
    timed = Timed(problem.ours)
    ours = Contender(timed, expected, lambda y: _integers(problem.result(y)), not quick, notes)
    theirs = {name: Contender(Timed(call), expected, rounded, True) for name, call in calls.items()}
    return race(case.name, {OURS: ours, **theirs}, seconds)


def _integers(y: qkern.QTensor | Array) -> Array:
    """Floats are compared by their bits."""
    if isinstance(y, qkern.QTensor):
        return y.codes
    return y.view(np.int32) if y.dtype == np.float32 else y


def _float_calls(problem: Problem) -> dict[str, Callable[[], Any]]:
    """One for each memory format that PyTorch has for these arguments."""
    reals = [x.dequantize() if isinstance(x, qkern.QTensor) else x for x in problem.arguments]
    tensors = [torch.from_numpy(x).clone() for x in reals]  # NumPy aligns less than PyTorch likes
    calls = [partial(problem.theirs, *(x.contiguous() for x in tensors))]
    if problem.either_format and tensors[0].ndim == 4:
        last = [
            x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in tensors
        ]
        calls.append(partial(problem.theirs, *last))
    return dict(zip(FORMATS, calls, strict=False))

"""Rotary positions, for heads of (batch, heads, tokens, a head's size)."""

from __future__ import annotations

from ..emitter import Emitter
from ..tensors import Tensor
from .movement import concat
from .numbers import calculate
from .operator import Operator


def _rotate(
    e: Emitter, x: Tensor, cosines: Tensor, sines: Tensor, *, width: int, interleaved: bool
) -> Tensor:
    """Turns pairs of the first `width` numbers of each head, or of all if that is 0.

    The angles are (batch, tokens, pairs). A pair is two neighbours, or lies in the two halves.
    """
    (batch, heads, tokens, size), width = x.shape, width or x.shape[3]
    half = width // 2
    fitting = (batch, tokens, half), (1, tokens, half)
    if width % 2 or width > size or cosines.shape != sines.shape or sines.shape not in fitting:
        raise ValueError(f"angles of shape {sines.shape} do not fit heads of shape {x.shape}")
    cosines, sines = (e.reshape(t, (t.shape[0], 1, tokens, half)) for t in (cosines, sines))
    halves = slice(half), slice(half, width)
    neighbours = slice(0, width, 2), slice(1, width, 2)
    first, second = (x.sliced(3, part) for part in (neighbours if interleaved else halves))

    def mixed(function: str, a: Tensor, b: Tensor) -> Tensor:
        terms = (calculate(e, *pair, function="multiply") for pair in ((a, cosines), (b, sines)))
        return e.reshape(calculate(e, *terms, function=function), (*a.shape, 1))

    pairs = mixed("subtract", first, second), mixed("add", second, first)
    y = e.reshape(concat(e, *pairs, axis=4 if interleaved else 3), (batch, heads, tokens, width))
    return concat(e, y, x.sliced(3, slice(width, None)), axis=3) if width < size else y


OPERATORS = {"rotate": Operator(_rotate)}

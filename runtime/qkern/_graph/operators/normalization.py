"""Normalizations of floats of any type, in plain C. They work in float64, and round once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._ops.checks import axis_index
from ..emitter import Emitter
from ..tensors import Tensor, broadcast_shape
from .numbers import FLOAT64, calculate, mean, reduce
from .operator import Operator


def _wide(e: Emitter, function: str, x: Tensor, other: Tensor | float | None = None) -> Tensor:
    if other is not None and not isinstance(other, Tensor):
        other = e.constant(np.array(other, FLOAT64))
    return calculate(e, x, other, function=function, dtype=FLOAT64)


def _root_mean_square(e: Emitter, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return _wide(e, "sqrt", _wide(e, "add", mean(e, _wide(e, "multiply", x, x), axes), epsilon))


def _centered(e: Emitter, x: Tensor, axes: Sequence[int]) -> Tensor:
    return _wide(e, "subtract", x, mean(e, x, axes, FLOAT64))


def _scaled(
    e: Emitter, x: Tensor, gain: Tensor, offset: Tensor | None, wide: np.dtype[Any] = FLOAT64
) -> Tensor:
    """x * gain + offset, in the node's type."""
    for other in (gain, offset or gain):
        if broadcast_shape(x.shape, other.shape) != x.shape:
            raise ValueError(f"its weights, of shape {other.shape}, do not fit the shape {x.shape}")
    y = calculate(e, x, gain, function="multiply", dtype=wide if offset else e.dtype)
    return calculate(e, y, offset, function="add", dtype=e.dtype) if offset else y


def _normalized(
    e: Emitter, x: Tensor, axes: Sequence[int], epsilon: float, gain: Tensor, offset: Tensor | None
) -> Tensor:
    return _scaled(e, _wide(e, "divide", x, _root_mean_square(e, x, axes, epsilon)), gain, offset)


def _axes_from(axis: int, x: Tensor) -> range:
    return range(axis_index("axis", axis, x.rank), x.rank)


def layer_norm(
    e: Emitter, x: Tensor, gain: Tensor, offset: Tensor | None = None, *, axis: int, epsilon: float
) -> Tensor:
    """Over the axis and all that follow it."""
    axes = _axes_from(axis, x)
    return _normalized(e, _centered(e, x, axes), axes, epsilon, gain, offset) if x.size else x


def _layer_statistic(e: Emitter, x: Tensor, *, axis: int, epsilon: float | None) -> Tensor:
    """The mean that `layer_norm` subtracts or, with an epsilon, what it then multiplies by."""
    axes = _axes_from(axis, x)
    if epsilon is None:
        return mean(e, x, axes, e.dtype)
    deviation = _root_mean_square(e, _centered(e, x, axes), axes, epsilon)
    return calculate(e, e.constant(np.ones(())), deviation, function="divide", dtype=e.dtype)


def _rms_norm(e: Emitter, x: Tensor, gain: Tensor, *, axis: int, epsilon: float) -> Tensor:
    if not x.size:
        return e.empty(x.shape, e.dtype)
    return _normalized(e, x, _axes_from(axis, x), epsilon, gain, None)


def _group_norm(
    e: Emitter, x: Tensor, gain: Tensor, offset: Tensor, *, groups: int | None, epsilon: float
) -> Tensor:
    """Each channel is a group if `groups` is None. Weights are for each channel, or each group."""
    if x.rank < 2 or (groups is not None and (groups < 1 or x.shape[1] % groups)):
        raise ValueError(f"its input has shape {x.shape}, whose channels make no even groups")
    if not x.size:
        return x
    batch, channels, *rest = x.shape
    groups = groups or channels
    if gain.shape != offset.shape or gain.shape not in ((channels,), (groups,)):
        raise ValueError(f"its weights have shapes {gain.shape} and {offset.shape}, not {channels}")
    gain, offset = (
        e.reshape(weights, (groups, weights.size // groups, *[1] * len(rest)))
        for weights in (gain, offset)
    )
    grouped = e.reshape(x, (batch, groups, channels // groups, *rest))
    axes = [axis for axis in range(2, grouped.rank) if grouped.shape[axis] > 1]
    y = _normalized(e, _centered(e, grouped, axes), axes, epsilon, gain, offset)
    return e.reshape(y, x.shape)


def _scale_channels(e: Emitter, x: Tensor, gain: Tensor, offset: Tensor) -> Tensor:
    """A batch norm. The weights' axes start at x's second. Two roundings are close enough here."""
    ones = [1] * (x.rank - 1 - gain.rank)
    gain, offset = (e.reshape(weights, (*weights.shape, *ones)) for weights in (gain, offset))
    return _scaled(e, x, gain, offset, x.dtype if x.dtype.itemsize >= 4 else FLOAT64)


def _unit_length(e: Emitter, x: Tensor, *, axis: int, power: int) -> Tensor:
    """Divides by the norm of that `power`, 1 or 2. A vector of zeros stays as it is."""
    axes = [axis_index("axis", axis, x.rank)]
    if not x.size:
        return x
    terms = _wide(e, "absolute", x) if power == 1 else _wide(e, "multiply", x, x)
    norm = reduce(e, terms, axes, "add", FLOAT64)
    norm = _wide(e, "maximum", norm if power == 1 else _wide(e, "sqrt", norm), 5e-324)
    return calculate(e, x, norm, function="divide")


def _log_softmax(e: Emitter, x: Tensor, *, axis: int, flatten: bool = False) -> Tensor:
    """With `flatten`, the axis and all that follow it count as one."""
    axes = _axes_from(axis, x)[: None if flatten else 1]
    if not x.size:
        return x
    shifted = _wide(e, "subtract", x, reduce(e, x, axes, "maximum", x.dtype))
    # The largest terms are 1, and are added apart, so that a sum near 1 keeps its other digits.
    ones = _wide(e, "equal", shifted, 0)
    terms = _wide(e, "subtract", _wide(e, "exp", shifted), ones)
    ties, rest = (reduce(e, part, axes, "add", FLOAT64) for part in (ones, terms))
    excess = _wide(e, "add", _wide(e, "subtract", ties, 1), rest)
    return calculate(e, shifted, _wide(e, "log1p", excess), function="subtract", dtype=x.dtype)


OPERATORS = {
    "layer_norm": Operator(layer_norm),
    "layer_statistic": Operator(_layer_statistic),
    "rms_norm": Operator(_rms_norm),
    "group_norm": Operator(_group_norm),
    "scale_channels": Operator(_scale_channels),
    "unit_length": Operator(_unit_length),
    "log_softmax": Operator(_log_softmax),
}

"""A step is one operator of the C library, on tensors of known shape. Like a node, it is data."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._backends.backend import Array
from .._ops.layout import Axes
from .nodes import Label
from .tensors import Tensor

CodeBounds = tuple[int, int]  # the smallest and the largest code allowed


class Step(NamedTuple):
    kind: str  # as in QK_STEP_<KIND>
    y: Tensor
    x: Tensor
    other: Tensor | None
    params: dict[str, Any]
    label: Label
    shape: Axes = ()  # of its node's result, for users to see
    more: tuple[Tensor, ...] = ()  # inputs after `other`

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.y, self.x) if self.other is None else (self.y, self.x, self.other, *self.more)

    @property
    def results(self) -> tuple[Tensor, ...]:
        """A maximum pool writes its indices to `other`."""
        return self.tensors[::2] if self.kind == "max_pool" else (self.y,)

    @property
    def sources(self) -> tuple[Tensor, ...]:
        return (self.x,) if self.kind == "max_pool" else self.tensors[1:]


class Layer(NamedTuple):
    """What a step with weights needs that does not depend on shapes, so that programs share it."""

    kind: str  # of its steps
    weights: Array  # int8, as [out][height][width][in / groups]
    scales: Array  # for each output channel, like the next two
    zero_points: Array
    bias: Array | None
    rounding: str
    groups: int
    strides: Axes
    dilations: Axes

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for equal layers whose weights are one array."""
        kind, weights, scales, zero_points, bias, *options = self
        channels = [(a.dtype, a.tobytes()) for a in (scales, zero_points, bias) if a is not None]
        return kind, weights.ctypes.data, weights.shape, *channels, *options

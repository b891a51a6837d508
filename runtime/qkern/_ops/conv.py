"""Linear layers and convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._backends.float_mode import in_default_float_mode
from .checks import Activation, integer, integers, is_sequence
from .layer import StaticLayer
from .tensor import QTensor

Sizes = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]


class Linear(StaticLayer):
    """`x @ weight.T + bias`, for a weight of shape (out, in) and x of shape (..., in)."""

    _rank = 2

    @in_default_float_mode
    def __init__(
        self,
        weight: QTensor,
        bias: ArrayLike | None = None,
        *,
        activation: Activation = None,
        rounding: str = "pytorch",
    ) -> None:
        outputs, self._inputs = self._checked_weight(weight).shape
        self._keep(weight, bias, outputs, activation, rounding)
        self._create(self._weight.codes.view, in_channels=self._inputs)


class Spatial(StaticLayer):
    """A layer over one or two spatial dimensions. One is run as two, with a height of 1."""

    def _output_size(self, axis: int, size: int) -> int:
        raise NotImplementedError

    def _shapes(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        rank = self._rank
        if len(shape) not in (rank, rank - 1) or shape[1 - rank] != self._inputs:
            wanted = f"{self._inputs}, " + ("height, width" if rank == 4 else "length")
            raise ValueError(f"x has shape {shape}; it must be (batch, {wanted}) or ({wanted})")
        batch = shape[0] if len(shape) == rank else 1
        height, width = shape[-2] if rank == 4 else 1, shape[-1]
        result = (batch, self._output_size(0, height), self._output_size(1, width), self._outputs)
        if min(height, width, result[1], result[2]) < 1:
            raise ValueError(f"x has shape {shape}, too small for {self!r}")
        return (batch, height, width, self._inputs), result


def by_axis(name: str, values: Sequence[int], unit: int = 1) -> dict[str, int]:
    """The C fields for a size that has one value, or two."""
    height, width = [unit, *values][-2:]
    return {f"{name}_height": height, f"{name}_width": width}


def padding_fields(padding: Sequence[tuple[int, ...]]) -> dict[str, int]:
    (top, bottom), (left, right) = [(0, 0), *padding][-2:]
    return {"pad_top": top, "pad_bottom": bottom, "pad_left": left, "pad_right": right}


def explicit_padding(padding: Padding, dimensions: int) -> tuple[tuple[int, ...], ...]:
    """(before, after) for each dimension."""
    items: list[Any] = list(padding) if is_sequence(padding) else [padding]  # type: ignore[arg-type]
    if dimensions == 1 and len(items) == 2 and not any(map(np.iterable, items)):
        items = [items]
    if len(items) not in (1, dimensions):
        raise ValueError(
            f"padding is {padding!r}; it must be an integer, "
            "or for each dimension an integer or (before, after)"
        )
    return tuple(integers("padding", item, 2) for item in items) * (dimensions // len(items))


def _named_padding(
    name: str, extents: Sequence[int], stride: Sequence[int]
) -> tuple[tuple[int, ...], ...]:
    if name.lower() not in ("same", "valid"):
        raise ValueError(f"padding is {name!r}; the names allowed are 'same' and 'valid'")
    if name.lower() == "valid":
        return ((0, 0),) * len(extents)
    if max(stride) > 1:
        raise ValueError(f"padding='same' needs a stride of 1, not {stride}; give the amounts")
    return tuple(((extent - 1) // 2, extent // 2) for extent in extents)


def padding_amounts(
    padding: Padding, extents: Sequence[int], stride: Sequence[int]
) -> tuple[tuple[int, ...], ...]:
    """(before, after) for each dimension, from any form of padding."""
    if isinstance(padding, str):
        return _named_padding(padding, extents, stride)
    return explicit_padding(padding, len(extents))


class _Conv(Spatial):
    @in_default_float_mode
    def __init__(
        self,
        weight: QTensor,
        bias: ArrayLike | None = None,
        *,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        activation: Activation = None,
        rounding: str = "pytorch",
    ) -> None:
        outputs, group_inputs, *kernel = self._checked_weight(weight).shape
        stride = integers("stride", stride, len(kernel), 1)
        dilation = integers("dilation", dilation, len(kernel), 1)
        groups = integer("groups", groups, 1)
        if outputs % groups:
            raise ValueError(f"groups is {groups}; it must divide the {outputs} output channels")
        extents = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
        pads = padding_amounts(padding, extents, stride)

        options = {"stride": stride, "padding": pads, "dilation": dilation, "groups": groups}
        self._keep(weight, bias, outputs, activation, rounding, **options)
        self._inputs = group_inputs * groups
        slack = [sum(pad) - extent for pad, extent in zip(pads, extents, strict=True)]
        self._slack, self._stride = [-1, *slack][-2:], [1, *stride][-2:]
        self._create(
            partial(np.moveaxis, self._weight.codes, 1, -1),
            in_channels=self._inputs,
            groups=groups,
            **by_axis("kernel", kernel),
            **by_axis("stride", stride),
            **by_axis("dilation", dilation),
            **padding_fields(pads),
        )

    def _output_size(self, axis: int, size: int) -> int:
        return (size + self._slack[axis]) // self._stride[axis] + 1


class Conv1d(_Conv):
    """Weights are (out, in / groups, length). Results have channels-last strides."""

    _rank = 3


class Conv2d(_Conv):
    """Weights are (out, in / groups, height, width). Results have channels-last strides."""

    _rank = 4

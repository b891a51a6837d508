"""Transposed convolutions."""

from __future__ import annotations

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from .._backends.backend import Array
from .._backends.float_mode import in_default_float_mode
from .checks import Activation, integer, integers
from .conv import Padding, Sizes, Spatial, by_axis, padding_amounts, padding_fields
from .tensor import QTensor


class _ConvTranspose(Spatial):
    _kind = "qkern_conv_transpose"
    _params_struct = "qkern_conv_transpose_params"

    @in_default_float_mode
    def __init__(
        self,
        weight: QTensor,
        bias: ArrayLike | None = None,
        *,
        stride: Sizes = 1,
        padding: Padding = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        activation: Activation = None,
        rounding: str = "pytorch",
    ) -> None:
        self._inputs, group_outputs, *kernel = self._checked_weight(weight, (1, 0)).shape
        stride = integers("stride", stride, len(kernel), 1)
        dilation = integers("dilation", dilation, len(kernel), 1)
        extra = integers("output_padding", output_padding, len(kernel))
        groups = integer("groups", groups, 1)
        if self._inputs % groups:
            raise ValueError(
                f"groups is {groups}; it must divide the {self._inputs} input channels"
            )
        if self._inputs != groups or group_outputs != 1:  # else axis 0 is the output channel too
            self._checked_weight(weight, (1,))
        if any(n >= max(steps) for n, *steps in zip(extra, stride, dilation, strict=True)):
            raise ValueError(
                f"output_padding is {output_padding!r}; in each dimension it must be less than "
                f"the stride, {stride}, or the dilation, {dilation}"
            )
        extents = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
        pads = padding_amounts(padding, extents, stride)

        options = {"stride": stride, "padding": pads, "dilation": dilation, "groups": groups}
        self._keep(
            weight,
            bias,
            groups * group_outputs,
            activation,
            rounding,
            **options,
            output_padding=extra,
        )
        first = [extent + n - sum(pad) for extent, n, pad in zip(extents, extra, pads, strict=True)]
        self._first, self._stride = [1, *first][-2:], [1, *stride][-2:]
        self._create(
            partial(_filters, self._weight.codes, groups),
            1 if weight.axis == 0 else groups,
            in_channels=self._inputs,
            groups=groups,
            **by_axis("kernel", kernel),
            **by_axis("stride", stride),
            **by_axis("dilation", dilation),
            **by_axis("output_pad", extra, 0),
            **padding_fields(pads),
        )

    def _output_size(self, axis: int, size: int) -> int:
        return self._first[axis] + (size - 1) * self._stride[axis]


def _filters(codes: Array, groups: int) -> Array:
    return np.moveaxis(codes.reshape(groups, -1, *codes.shape[1:]), 1, -1)


class ConvTranspose1d(_ConvTranspose):
    """Weights are (in, out / groups, length). Results have channels-last strides."""

    _rank = 3


class ConvTranspose2d(_ConvTranspose):
    """Weights are (in, out / groups, height, width). Results have channels-last strides."""

    _rank = 4

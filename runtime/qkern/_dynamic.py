"""Linear layers from floats to floats."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ._backend import Array
from ._checks import Activation, floats
from ._layer import Description, Layer
from ._layout import dense
from ._tensor import QTensor


class DynamicLinear(Layer):
    """`x @ weight.T + bias` in float32, for a weight of shape (out, in) and x of shape (..., in).

    Each call quantizes x to cover its range, or with `per_row`, each row to cover its own.
    """

    _kind = "qkern_dynamic"
    _rank = 2

    def __init__(
        self,
        weight: QTensor,
        bias: ArrayLike | None = None,
        *,
        activation: Activation = None,
        per_row: bool = False,
    ) -> None:
        outputs, self._inputs = self._checked_weight(weight).shape
        if not isinstance(per_row, int | np.bool_ | np.integer) or per_row not in (0, 1):
            raise TypeError(f"per_row must be True or False, not {per_row!r}")
        if isinstance(bias, np.ndarray) and bias.dtype.kind in "iu":
            raise TypeError(
                f"bias is {bias.dtype}; it must be float, since the input's scale is not fixed"
            )
        self._per_row = int(per_row)
        bias = None if bias is None else floats("bias", bias)
        self._keep(weight, bias, outputs, activation, per_row=bool(per_row))
        self._create(self._weight.codes.view, in_channels=self._inputs)

    def _rows(self, shape: tuple[int, ...]) -> int:
        if not shape or shape[-1] != self._inputs:
            raise ValueError(f"x has shape {shape}; its last dimension must be {self._inputs}")
        return math.prod(shape[:-1])

    def __call__(self, x: ArrayLike) -> Array:
        values, backend = floats("x", x), self._backend
        rows = self._rows(values.shape)
        backend.require_room("the result", 4 * rows * self._outputs)
        values = dense(backend, values)
        y, call = np.empty((*values.shape[:-1], self._outputs), np.float32), backend.call()
        call.run(
            "qkern_dynamic_run",
            backend.context,
            self._handle.address,
            call.tensor(values, (rows, 1, 1, self._inputs)),
            call.tensor(y, (rows, 1, 1, self._outputs), 1.0, 0, True),
            self._per_row,
        )
        return y

    def describe(self, x: Array | Sequence[int]) -> Description:
        """The algorithm and the kernel for this input, or shape. Packs the weights for them now."""
        rows = self._rows(x.shape if isinstance(x, np.ndarray) else tuple(x))
        call = self._backend.call()
        sizes = {"batch": rows, "height": 1, "width": 1, "channels": self._inputs}
        tensor = call.struct("qkern_tensor", scale=1.0, **sizes)
        function = "qkern_dynamic_prepare"
        return Description(**call.fetch("qkern_conv_info", function, self._handle.address, tensor))

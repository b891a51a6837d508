"""Linear layers from floats to floats."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._backends.backend import Array
from .._backends.float_mode import in_default_float_mode
from .checks import Activation, as_array, flag, floats
from .layer import Description, Layer
from .tensor import QTensor

_FLOAT32 = np.dtype(np.float32)


class DynamicLinear(Layer):
    """`x @ weight.T + bias` in float32, for a weight of shape (out, in) and x of shape (..., in).

    Each call quantizes x to cover its range, or with `per_row`, each row to cover its own.
    """

    _kind = "qkern_dynamic"
    _rank = 2

    @in_default_float_mode
    def __init__(
        self,
        weight: QTensor,
        bias: ArrayLike | None = None,
        *,
        activation: Activation = None,
        per_row: bool = False,
    ) -> None:
        outputs, self._inputs = self._checked_weight(weight).shape
        self._per_row = int(flag("per_row", per_row))
        if hasattr(bias, "dtype") and (dtype := as_array("bias", bias).dtype).kind in "iu":
            raise TypeError(
                f"bias is {dtype}; it must be float, since the input's scale is not fixed"
            )
        bias = None if bias is None else floats("bias", bias)
        self._keep(weight, bias, outputs, activation, per_row=bool(per_row))
        self._create(self._weight.codes.view, in_channels=self._inputs)

    def __call__(self, x: ArrayLike) -> Array:
        values = floats("x", x)
        setup = self._setup((values.shape, _FLOAT32, 1.0, 0, _FLOAT32, 1.0, 0))
        return self._run(values, setup, self._per_row)

    def describe(self, x: Array | Sequence[int]) -> Description:
        """The algorithm and the kernel for this input, or shape. Packs the weights for them now."""
        return self._describe(getattr(x, "shape", x), _FLOAT32)

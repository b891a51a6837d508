"""Softmax from codes to codes, and arg max."""

from __future__ import annotations

import math

import numpy as np

from ..._ops.checks import CODE_RANGES, axis_index
from ..._ops.elementwise import Quantization
from ..._ops.scores import along
from ..emitter import Emitter
from ..tensors import Tensor
from .movement import without_axes
from .operator import Operator


def _softmax_codes(
    e: Emitter, x: Tensor, *, axis: int, beta: float, input: Quantization, output: Quantization
) -> Tensor:
    """As in TFLite, the result's type decides its codes, and `output` only says what they mean."""
    if x.dtype not in CODE_RANGES or e.dtype not in (x.dtype, np.int16):
        raise ValueError(f"it cannot make {e.dtype} from {x.dtype}")
    if not 0 <= beta < math.inf:
        raise ValueError(f"beta is {beta}; it must be finite, and not negative")
    order, sizes = along(x.shape, x.order, axis_index("axis", axis, x.rank))
    y, rate = e.empty(x.shape, e.dtype, order), float(beta) * float(input[0])
    e.emit(e.step("softmax", y, e.dense(x, order), along=sizes, rate=rate))
    return y


def arg_max(e: Emitter, x: Tensor, *, axis: int) -> Tensor:
    axis = axis_index("axis", axis, x.rank)
    if e.dtype not in (np.int32, np.int64):
        raise ValueError(f"its result is {e.dtype}; it must be int32 or int64")
    if not 0 < x.shape[axis] <= 2**31:
        raise ValueError(f"its input has shape {x.shape}; axis {axis} must have 1 to 2^31 elements")
    order, sizes = along(x.shape, x.order, axis)
    y = e.empty((*x.shape[:axis], 1, *x.shape[axis + 1 :]), e.dtype, order)
    e.emit(e.step("arg_max", y, e.dense(x, order), along=sizes), work_each=x.shape[axis])
    return without_axes(y, [axis])


OPERATORS = {"softmax_codes": Operator(_softmax_codes), "arg_max": Operator(arg_max)}

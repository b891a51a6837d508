"""Quantizing to uint8 with a scale and a zero point that are chosen as the model runs."""

from __future__ import annotations

import numpy as np

from ..emitter import Emitter
from ..tensors import Tensor
from .movement import concat, without_axes
from .numbers import FLOAT32, UINT8, calculate, reduce
from .operator import Operator


def _choose_quantization(e: Emitter, x: Tensor) -> Tensor:
    """The scale and the zero point that cover x and 0, as two floats, by ONNX's formula.

    A scale that would be 0 is 1.
    """
    if not x.size:
        return e.constant(np.array([1, 0], FLOAT32))
    zero, one, top = (e.constant(np.array(number, FLOAT32)) for number in (0, 1, 255))
    flat = e.dense(x, x.order).stored_as((x.size,))
    low, high = (
        calculate(e, reduce(e, flat, [0], function, FLOAT32), zero, function=function)
        for function in ("minimum", "maximum")
    )
    step = calculate(e, calculate(e, high, low, function="subtract"), top, function="divide")
    is_usable = calculate(e, step, function="cast", dtype=np.dtype(bool))
    is_usable = calculate(e, is_usable, function="cast", dtype=FLOAT32)
    scale = calculate(e, step, calculate(e, one, is_usable, function="subtract"), function="add")
    steps = calculate(e, zero, calculate(e, low, scale, function="divide"), function="subtract")
    zero_point = calculate(e, calculate(e, steps, top, function="minimum"), function="round")
    return concat(e, scale, zero_point, axis=0)


def _quantize_by(e: Emitter, x: Tensor, quantization: Tensor) -> Tensor:
    scale, zero_point = (without_axes(quantization.sliced(0, slice(i, i + 1)), [0]) for i in (0, 1))
    steps = calculate(e, calculate(e, x, scale, function="divide"), function="round")
    return calculate(e, steps, zero_point, function="add", dtype=UINT8)


OPERATORS = {
    "choose_quantization": Operator(_choose_quantization),
    "quantize_by": Operator(_quantize_by),
}

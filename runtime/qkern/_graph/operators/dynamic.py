"""Quantizing to uint8 with a scale and a zero point that are chosen as the model runs."""

from __future__ import annotations

from typing import Any

from ..emitter import Emitter
from ..tensors import Tensor
from ..window import Window
from .float_layers import windows
from .layers import linear_layers
from .movement import concat
from .numbers import FLOAT32, UINT8, calculate
from .operator import Operator


def _as_row(x: Tensor) -> Tensor:
    return x.stored_as((1, 1, 1, x.size))


def _choose_quantization(e: Emitter, x: Tensor) -> Tensor:
    """The scale and the zero point that cover x and 0, as two floats, by ONNX's formula.

    A scale that would be 0 is 1.
    """
    y = e.empty((2,), FLOAT32)
    e.emit(
        e.step("choose_quantization", _as_row(y), _as_row(e.dense(x, x.order))), work_each=x.size
    )
    return y


def _quantize_by(e: Emitter, x: Tensor, quantization: Tensor) -> Tensor:
    y = e.empty(x.shape, UINT8, x.order)
    e.emit(e.step("quantize_by", _as_row(y), _as_row(e.dense(x, x.order)), e.dense(quantization)))
    return y


def _dynamic_layer(e: Emitter, codes: Tensor, quantization: Tensor, *, filters: Any) -> Tensor:
    """The floats that the codes stand for, @ weights.T, with the filters' scales and float bias."""
    [layer], (outputs, inputs) = linear_layers(filters), filters["weights"].shape
    if codes.shape[-1:] != (inputs,):
        raise ValueError(f"its input has shape {codes.shape}; its last dimension must be {inputs}")
    order = [*(axis for axis in codes.order if axis != codes.rank - 1), codes.rank - 1]
    y, rows = e.empty((*codes.shape[:-1], outputs), FLOAT32, order), codes.size // inputs
    step = e.step(
        "dynamic_codes",
        y.stored_as((rows, 1, 1, outputs)),
        e.dense(codes, order).stored_as((rows, 1, 1, inputs)),
        e.dense(quantization),
        layer=layer,
        pads=(0, 0),
        bounds=None,
        multiplies=y.size * inputs,
    )
    e.emit(step, work_each=inputs)
    return y


def _code_windows(e: Emitter, codes: Tensor, quantization: Tensor, *, window: Any) -> Tensor:
    """From (batch, channels, ...) to (batch, ..., a filter's size), padded with the zero point."""
    w = Window(**window)
    zero_point = quantization.sliced(0, slice(1, 2))
    zero_point = calculate(e, zero_point, function="cast", dtype=UINT8)
    for axis, pads in enumerate(w.pads_for(codes.shape), 2):
        shapes = [(*codes.shape[:axis], size, *codes.shape[axis + 1 :]) for size in pads]
        before, after = (zero_point.broadcast(shape) for shape in shapes)
        codes = concat(e, before, codes, after, axis=axis) if any(pads) else codes
    unpadded = w._replace(pads=((0, 0),) * len(w.kernel), same=None)
    rows = windows(e, codes, window=unpadded._asdict(), groups=1)
    return e.reshape(rows, (*rows.shape[:-2], rows.shape[-1]))


OPERATORS = {
    "choose_quantization": Operator(_choose_quantization),
    "quantize_by": Operator(_quantize_by),
    "dynamic_layer": Operator(_dynamic_layer, layers=linear_layers),
    "code_windows": Operator(_code_windows),
}

"""The float operators, a float32 operation at a time, in the order of docs/arithmetic.md."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
F = np.float32
_PARTIAL_SUMS = 16
_LOG2_E = F(1.442695)
_POWER = (1, 0.693147, 0.24022242, 0.055507336, 0.009671513, 0.001326473)
_TAIL = (-1, -1.1511277, -0.45900184, -0.053105213, 0.007885673, -0.0007110116, 2.6573343e-05)
_REACH = F(5.75)


def _with_one_nan(function: Callable[..., Array]) -> Callable[..., Array]:
    @wraps(function)
    def settled(*arguments: Any) -> Array:
        with np.errstate(all="ignore"):
            y = function(*arguments)
        assert y.dtype == F
        return np.where(np.isnan(y), np.uint32(0x7FC00000), y.view(np.uint32)).view(F)

    return settled


_ARITHMETIC: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "minimum": lambda a, b: np.where((a < b) | np.isnan(a), a, b),
    "maximum": lambda a, b: np.where((a > b) | np.isnan(a), a, b),
}


@_with_one_nan
def arithmetic(function: str, a: Array, b: Array) -> Array:
    return _ARITHMETIC[function](a, b)


@_with_one_nan
def matmul(a: Array, b: Array) -> Array:
    total = np.zeros(1, F)
    for i in range(a.shape[-1]):
        total = total + a[..., i : i + 1] * b[..., i : i + 1, :]
    return total


def _series(x: Array, coefficients: Sequence[float]) -> Array:
    total = np.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + F(coefficient)
    return total


def _power_of_two(t: Array) -> Array:
    """Halves round to odd, since it is the biased exponent that is rounded to even."""
    whole = (np.rint(t.astype(np.float64) + 127) - 127).astype(F)
    powers = np.ldexp(F(1), np.nan_to_num(whole).astype(np.int32)) * (whole > -127)
    return np.asarray(_series(t - whole, _POWER) * powers)


@_with_one_nan
def gelu(x: Array) -> Array:
    distance = np.minimum(abs(x), _REACH)
    tail, last = (_power_of_two(_series(a, _TAIL)) for a in (distance, np.full(1, _REACH)))
    return np.asarray(np.where(x > 0, x, F(0)) - (tail - last) * distance)


@_with_one_nan
def sigmoid(x: Array, linear: float, cubic: float) -> Array:
    x = x.clip(-127, 128)
    t = (x * (F(cubic) * -_LOG2_E) * x + F(linear) * -_LOG2_E) * x
    return np.asarray(F(1) / (_power_of_two(t.clip(-127, 128)) + F(1)))


def _row_sums(x: Array) -> Array:
    sums = np.zeros((*x.shape[:-1], _PARTIAL_SUMS), F)
    for i in range(x.shape[-1]):
        sums[..., i % _PARTIAL_SUMS] += x[..., i]
    while sums.shape[-1] > 1:
        sums = np.add(*np.split(sums, 2, -1))
    return sums


@_with_one_nan
def softmax(x: Array) -> Array:
    """Along the last axis, like `layer_norm`."""
    powers = _power_of_two(np.maximum((x - x.max(-1, keepdims=True)) * _LOG2_E, F(-127)))
    return np.asarray(powers * (F(1) / _row_sums(powers)))


@_with_one_nan
def layer_norm(x: Array, gain: Array, offset: Array, epsilon: float) -> Array:
    centered = x - _row_sums(x) / F(x.shape[-1])
    variance = _row_sums(centered * centered) / F(x.shape[-1])
    return np.asarray(centered * (F(1) / np.sqrt(variance + F(epsilon))) * gain + offset)


@_with_one_nan
def attention(
    q: Array, k: Array, v: Array, scale: float, mask: Array | None, zeroes_nans: bool
) -> Array:
    scores = matmul(q, k) * F(scale)
    shares = softmax(scores if mask is None else scores + mask)
    return matmul(np.where(np.isnan(shares) & zeroes_nans, F(0), shares), v)


def quantize_dynamically(x: Array) -> tuple[Array, Array]:
    """ONNX's DynamicQuantizeLinear: the codes, and the scale with the zero point."""
    low, high = x.min(initial=0), x.max(initial=0)
    with np.errstate(all="ignore"):
        scale = (high - low) / F(255) or F(1)
        zero_point = np.rint(np.clip(F(0) - low / scale, 0, 255))
        codes = (np.rint(x / scale) + zero_point).clip(0, 255).astype(np.uint8)
    return codes, np.array([scale, zero_point], F)


def dynamic_layer(
    codes: Array, quantization: Array, weights: Array, scales: Array, bias: Array
) -> Array:
    """The weights are (outputs, inputs), less their zero points."""
    sums = (codes.astype(np.int64) - int(quantization[1])) @ weights.astype(np.int64).T
    with np.errstate(all="ignore"):
        return np.asarray(np.where(sums, sums.astype(F) * (scales * quantization[0]), F(0)) + bias)

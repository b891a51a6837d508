"""The activations. On codes each is a table, made with the arithmetic of the reference kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from .._backends.backend import Array
from .._ops.checks import CODE_RANGES
from . import _fixed_point as fixed
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, FLOAT64, INT8, Bounds, Quantization, round_away
from ._tables import clamped, look_up, map_floats

_Table = Callable[[Operation, Quantization, Quantization], Array]
_Floats = Callable[[Operation, int], int]


def _activation(table: _Table, floats: _Floats, op: Operation) -> int:
    if op.takes_floats():
        return map_floats(op, partial(floats, op))
    return look_up(op, op.node(), table(op, op.quantization(), op.output_quantization))


# ---- The ReLUs ----


def _relu_table(bounds: Bounds, op: Operation, x: Quantization, y: Quantization) -> Array:
    return y.codes(fixed.rescale(x.all_steps, x.over(y))).clip(*y.code_bounds(bounds))


def _relu6_table(op: Operation, x: Quantization, y: Quantization) -> Array:
    """TFLite Micro clamps int8 codes, and ignores the scale of the result."""
    return _relu_table((0, 6), op, x, x if x.dtype == INT8 else y)


def _relu(bounds: Bounds, table: _Table | None = None) -> Lowering:
    table = table or partial(_relu_table, bounds)
    return partial(_activation, table, lambda op, x: clamped(op, x, bounds))


def _leaky_table(op: Operation, x: Quantization, y: Quantization) -> Array:
    steps, slope = x.all_steps, float(x.scale) * op.option("Alpha") / float(y.scale)
    positive, negative = fixed.rescale(steps, x.over(y)), fixed.rescale(steps, slope)
    return y.codes(np.where(steps >= 0, positive, negative))


def _leaky_floats(op: Operation, x: int) -> int:
    return op.calculate("leaky_relu", x, alpha=float(op.option("Alpha")))


def _abs_table(op: Operation, x: Quantization, y: Quantization) -> Array:
    return y.codes(fixed.rescale(abs(x.all_steps), x.over(y)))


def _abs_floats(op: Operation, x: int) -> int:
    zero = op.store(0, op.output.dtype)
    larger = op.calculate("maximum", x, op.calculate("subtract", zero, x))
    return op.calculate("add", larger, zero)  # which makes -0 positive


def _prelu(op: Operation) -> int:
    """max(x, 0) + alpha * min(x, 0). One of the terms is zero, so adding them rounds nothing."""
    x, alpha = op.node(0), op.node(1)
    if op.takes_floats(0, 1):
        below = op.calculate("multiply", clamped(op, x, (-math.inf, 0)), alpha)
        return op.calculate("add", clamped(op, x, (0, math.inf)), below)
    source, y = op.quantization(), op.output_quantization
    steps, scaling = source.all_steps, {"output": y.pair, "bounds": CODE_RANGES[y.dtype]}
    above = look_up(op, x, y.codes(fixed.rescale(np.maximum(steps, 0), source.over(y))))
    negative = look_up(op, x, source.codes(np.minimum(steps, 0)))
    inputs = source.pair, op.quantization(1).pair
    below = op.emit("mul", [negative, alpha], inputs=inputs, **scaling, rounding="tflite")
    return op.emit("add", [above, below], inputs=(y.pair, y.pair), **scaling, rounding="tflite")


# ---- The curves. For int8, TFLite Micro ignores the scale that the file gives the result. ----


def _with_four_integer_bits(
    function: Callable[[Array], Array], x: Quantization, shift: int, zero_point: int
) -> Array:
    """The codes of a curve that flattens out. They are its top bits, without the lower `shift`."""
    real = float(x.scale) * 2**27
    radius = min(math.floor(math.ldexp(15, 27 - math.frexp(real)[1])), 256)
    steps = x.all_steps
    codes = fixed.shift_right(function(fixed.rescale(steps, real)), shift) + zero_point
    flat = [steps <= -radius, steps >= radius]
    return np.select(flat, [-128, 127], codes.clip(max=127)).astype(INT8)


def _of_floats(op: Operation, function: str, values: Array) -> Array:
    """With the C library's own functions, which are the same on every system."""
    return op.value(op.calculate(function, op.store(values, FLOAT32)), "table")


def _rounded(values: Array, y: Quantization) -> Array:
    return y.codes(round_away(values * (np.float32(1) / y.scale)))


def _logistic_table(op: Operation, x: Quantization, y: Quantization) -> Array:
    if x.dtype == INT8 and y.zero_point == -128:  # TFLite Micro refuses any other
        return _with_four_integer_bits(fixed.logistic, x, 23, -128)
    return _rounded(1 / (1 + _of_floats(op, "exp", -x.all_floats)), y)


def _tanh_table(op: Operation, x: Quantization, y: Quantization) -> Array:
    if x.dtype == INT8:
        return _with_four_integer_bits(fixed.tanh, x, 24, 0)
    return _rounded(_of_floats(op, "tanh", x.all_floats), y)


def _curve(floats: _Floats) -> Lowering:
    """One whose table TFLite makes in float32."""

    def table(op: Operation, x: Quantization, y: Quantization) -> Array:
        return _rounded(op.value(floats(op, op.store(x.all_floats, FLOAT32)), "table"), y)

    return partial(_activation, table, floats)


def _gelu(op: Operation, x: int) -> int:
    return op.calculate("gelu_tanh" if op.option("Approximate") else "gelu", x)


def _gelu_table(op: Operation, x: Quantization, y: Quantization) -> Array:
    """Far from zero, the last bit of the float32 factor decides which way a tie goes."""
    v = x.all_floats
    if op.option("Approximate"):
        inner = np.float32(math.sqrt(2 / math.pi)) * (v + np.float32(0.044715) * v * v * v)
        factor = 1 + _of_floats(op, "tanh", inner)
    else:
        wide = op.store(v * np.float32(math.sqrt(0.5)), FLOAT64)
        factor = (1 + op.value(op.calculate("erf", wide), "table")).astype(FLOAT32)
    return _rounded(v / 2 * factor, y)


def _short_multiplier(real: np.float32) -> tuple[int, int]:
    fraction, exponent = fixed.split_multiplier(float(real))
    return min((fraction + 2**15) >> 16, 2**15 - 1), exponent


def _hard_swish_table(op: Operation, x: Quantization, y: Quantization) -> Array:
    """x times a ramp from 0 at -3 to 1 at 3, in 16-bit fixed point."""
    fine, fine_scale = x.all_steps << 7, x.scale / np.float32(128)
    fraction, exponent = _short_multiplier(fine_scale / np.float32(3 / 2**15))
    ramp = fixed.multiply(fixed.shift_left(fine, max(exponent - 1, 0), 16), fraction, 16)
    ramp = fixed.shift_left(ramp, 1, 16) if exponent > 0 else fixed.shift_right(ramp, -exponent)
    fraction, exponent = _short_multiplier(fine_scale / y.scale)
    if exponent > 0:
        raise ValueError("the scale of its input must be less than 128 times that of its result")
    product = ((ramp + 2**15) >> 1) * fixed.multiply(fine, fraction, 16)
    return y.codes(fixed.shift_right(np.sign(product) * (abs(product) >> 15), -exponent))


def _hard_swish_floats(op: Operation, x: int) -> int:
    three, six = (op.store(number, op.output.dtype) for number in (3, 6))
    ramp = clamped(op, op.calculate("add", x, three), (0, 6))
    return op.calculate("divide", op.calculate("multiply", x, ramp), six)


LOWERINGS: dict[str, Lowering] = {
    "RELU": _relu((0, math.inf)),
    "RELU6": _relu((0, 6), _relu6_table),
    "RELU_N1_TO_1": _relu((-1, 1)),
    "RELU_0_TO_1": _relu((0, 1)),
    "LEAKY_RELU": partial(_activation, _leaky_table, _leaky_floats),
    "PRELU": _prelu,
    "LOGISTIC": partial(_activation, _logistic_table, lambda op, x: op.calculate("sigmoid", x)),
    "TANH": partial(_activation, _tanh_table, lambda op, x: op.calculate("tanh", x)),
    "ABS": partial(_activation, _abs_table, _abs_floats),
    "ELU": _curve(lambda op, x: op.calculate("elu", x, alpha=1.0)),
    "EXP": _curve(lambda op, x: op.calculate("exp", x)),
    "GELU": partial(_activation, _gelu_table, _gelu),
    "HARD_SWISH": partial(_activation, _hard_swish_table, _hard_swish_floats),
}

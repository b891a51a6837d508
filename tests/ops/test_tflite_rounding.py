"""`rounding="tflite"`, against the formula in exact rational numbers."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from tflite_models import TfliteFile

import qkern
from qkern._reference import fixed_point

HALF = Fraction(1, 2)


def scaled(value, multiplier):
    fraction, exponent = math.frexp(multiplier)
    whole = math.floor(Fraction(fraction) * 2**31 + HALF)
    if whole == 2**31:
        whole, exponent = 2**30, exponent + 1
    if exponent < -31:
        return 0
    value = min(max(value, -(2**31)), 2**31 - 1)
    high = math.floor(Fraction(value * 2 ** max(exponent, 0) * whole, 2**31) + HALF)
    return int(math.copysign(math.floor(Fraction(abs(high), 2 ** max(-exponent, 0)) + HALF), high))


def outcome(weights, scales, bias, codes, x_scale=1.0, **options):
    """The layer's codes, and the formula's."""
    x = qkern.QTensor(codes, x_scale, 0)
    weight = qkern.QTensor(weights, scales, np.zeros(len(scales), int), 0)
    layer = qkern.Linear(weight, np.int32(bias), rounding="tflite", **options)
    sums = codes.astype(np.int64) @ weights.T.astype(np.int64) + bias
    multipliers = [float(scale) * x.scale for scale in weight.scale]
    expected = [[scaled(int(s), m) for s, m in zip(row, multipliers, strict=True)] for row in sums]
    return layer(x, 1.0, 0).codes, np.clip(np.array(expected, float), -128, 127)


def test_it_rounds_twice_and_away_from_zero(target):
    x = qkern.QTensor(np.int8([[-6], [-5], [-2], [-1], [1], [2], [5], [6]]), 1.0, 0)
    layer = qkern.Linear(qkern.QTensor(np.int8([[1]]), 0.25, 0), rounding="TFLite")
    # A quarter of 1 or of 5 becomes a tie in the first rounding, which goes up for either sign.
    expected = [-2, -1, -1, 0, 1, 1, 2, 2]
    assert pickle.loads(pickle.dumps(layer))(x, 1.0, 0).codes.ravel().tolist() == expected


@pytest.mark.parametrize("exponents", [(-36, -20), (-20, -1), (-3, 12), (-40, 60)])
def test_every_size_of_multiplier_and_of_bias(target, exponents):
    rng = np.random.default_rng(exponents[1] + 100)
    for rows, most in (1, 2**31 - 1), (9, 2**31 - 1), (9, 2**30), (9, 2**20):
        scales = 2 ** rng.uniform(*exponents, 21)
        scales[::3] = 2.0 ** rng.integers(*exponents, 7) * rng.choice([1, 1.5, 1 - 2**-24], 7)
        bias = np.rint(rng.uniform(-150, 150, 21) / scales).clip(-most, most).astype(np.int64)
        weights, codes = (rng.integers(-2, 3, (n, 5), np.int8) for n in (21, rows))
        np.testing.assert_array_equal(*outcome(weights, scales, bias, codes, 1 + 2**-23))


def test_sums_at_the_ends_of_int32_saturate(target):
    depth = 66000
    weights = np.int8([[127], [-127], [127], [-127]]).repeat(depth, 1)
    codes = np.int8([[127], [-128], [0], [1]]).repeat(depth, 1)
    for bias in [0, 0, 0, 0], [2**31 - 1, -(2**31), -(2**30), 2**30]:
        actual, expected = outcome(weights, [2**-24.3, 2**-25, 2**-31, 0.7], bias, codes)
        np.testing.assert_array_equal(actual, expected)


def test_the_reference_agrees_with_the_formula():
    rng = np.random.default_rng(0)
    multipliers = 2 ** rng.uniform(-34, 9, 2000)
    multipliers[::4] = 2.0 ** rng.integers(-33, 3, 500) * rng.choice([1, 1.5, 1 - 2**-40], 500)
    ties = (rng.integers(-200, 200, 2000) + 0.5) / multipliers
    values = (ties + rng.integers(-2, 3, 2000)).clip(-(2**33), 2**33).astype(np.int64)
    expected = [scaled(int(v), m) for v, m in zip(values, multipliers, strict=True)]
    assert fixed_point.scale_by(values, multipliers).tolist() == expected


def test_a_float_bias_and_an_activation_round_away_from_zero(target):
    weight, x = qkern.QTensor(np.int8([[0]] * 4), 1.0, 0), qkern.QTensor(np.int8([[0]]), 1.0, 0)
    layer = qkern.Linear(weight, [2.5, -0.5, 99, -99], activation=(-4.5, 6.5), rounding="tflite")
    assert layer(x, 1.0, 0).codes.tolist() == [[3, -1, 7, -5]]


def test_the_sums_do_not_depend_on_the_rounding(target):
    rng = np.random.default_rng(1)
    x = qkern.QTensor(rng.integers(0, 256, (1, 32, 9, 9), np.uint8), 0.1, 3)
    for shape, groups in ((32, 32, 3, 3), 1), ((32, 32, 1, 1), 1), ((32, 1, 3, 3), 32):
        weight = qkern.QTensor(rng.integers(-128, 128, shape, np.int8), 0.01, 0)
        layer = qkern.Conv2d(weight, groups=groups, rounding="tflite")
        before = layer(x, 1.0, 128).codes
        expected = qkern.Conv2d(weight, groups=groups).accumulate(x)
        np.testing.assert_array_equal(layer.accumulate(x), expected)
        # The layer reuses its epilogue, also for the other dtype and then for the first again.
        signed = qkern.QTensor((x.codes ^ 128).view(np.int8), 0.1, 3 - 128)
        np.testing.assert_array_equal(layer(signed, 1.0, 0).codes.view(np.uint8) ^ 128, before)
        np.testing.assert_array_equal(layer(x, 1.0, 128).codes, before)


@pytest.mark.parametrize(("scale", "on_kernels"), [(1e-8, True), (0.75 * 2**-24, False)])
def test_a_dead_channel_does_not_slow_its_layer(target, scale, on_kernels):
    """Converters give it a tiny scale, so its bias fills int32. A live one like it needs C."""
    file, depth = TfliteFile(), 4 if on_kernels else 40000
    weights = np.int8([[3, -2], [127, 127], [-127, -127]]).repeat(depth // 2, 1)
    scales, bias = np.float32([2 / depth, scale, scale]), np.int32([7, 2**31 - 1, -(2**31)])
    x = file.input((5, depth), "int8", 1.0)
    operands = [x, file.constant(weights, scales), file.constant(bias, scales)]
    file.add("FULLY_CONNECTED", operands, (5, 3), "int8", 1.0)
    codes = np.int8([[-128], [-9], [0], [30], [127]]).repeat(depth, 1)
    model = qkern.load(file.to_bytes())
    np.testing.assert_array_equal(model.run(codes)[0], outcome(weights, scales, bias, codes)[1])
    assert ("_i32" not in model._runner.prepare(codes)[0].infos[0]["kernel"]) == on_kernels


@pytest.mark.parametrize("name", ["x86_64-avx2", "aarch64-neon", "aarch32-neon"])
def test_most_sums_find_a_quicker_kernel_that_agrees_on_every_pair(name):
    rng, kernels = np.random.default_rng(0), []
    a, b = (np.indices((256, 256)) - 128).astype(np.int8)
    for number in range(30):
        scales, points = np.float32(rng.uniform(0.01, 0.1, 3)), rng.integers(-128, 128, 3)
        if number == 0:  # its multipliers are too large for the quick loop
            scales, points = np.float32([1, 1, 0.01]), [0, 0, 0]
        file = TfliteFile()
        operands = [file.input(a.shape, "int8", scales[i], points[i], name="ab"[i]) for i in (0, 1)]
        file.add("ADD", operands, a.shape, "int8", scales[2], points[2])
        with qkern.target(name):
            model = qkern.load(file.to_bytes())
        left, right = (
            (x, float(s), int(z)) for x, s, z in zip((a, b), scales, points, strict=False)
        )
        steps = fixed_point.add_steps(left, right, float(scales[2]), 1)
        np.testing.assert_array_equal(
            model.run({"a": a, "b": b})[0], (steps + points[2]).clip(-128, 127)
        )
        kernels.append(model._runner.prepare({"a": a, "b": b})[0].infos[0]["kernel"])
    assert kernels[0].startswith("add_tflite")
    assert sum(not kernel.startswith("add_tflite") for kernel in kernels) >= 20

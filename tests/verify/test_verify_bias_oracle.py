"""With a huge bias, a result is within one step of real arithmetic, worked out in fractions."""

from fractions import Fraction

import numpy as np
import pytest

from qkern import Linear, QTensor
from qkern._reference.conv import centered, requantize
from qkern._verify.case import DTYPES, between, pick, random_codes


def real_steps(x, weight, bias, scale):
    """[row][channel]: the result in steps of `scale`, with no rounding and no split."""
    inputs = x.codes.astype(np.int64) - x.zero_point
    sums = inputs @ (weight.codes.astype(np.int64) - weight.zero_point[:, None]).T
    units = [Fraction(float(s)) * Fraction(x.scale) for s in weight.scale]
    biases = [
        int(b) * unit if bias.dtype == np.int32 else Fraction(float(b))
        for b, unit in zip(bias, units, strict=True)
    ]
    return [
        [(int(s) * u + b) / Fraction(scale) for s, u, b in zip(row, units, biases, strict=True)]
        for row in sums
    ]


def by_the_reference(x, weight, bias, scale, zero_point):
    filters = centered(weight.codes, weight.zero_point)
    sums, source = centered(x.codes, x.zero_point) @ filters.T, (x.codes, x.scale, x.zero_point)
    return requantize(sums, filters, bias, source, weight.scale, scale, zero_point)


def by_the_library(x, weight, bias, scale, zero_point):
    return Linear(weight, bias)(x, scale, zero_point).codes


@pytest.fixture(params=[by_the_reference, by_the_library])
def check(request):
    def checked(x, weight, bias, scale, zero_point):
        """Says how many results were in range, since saturated ones show little."""
        scale, limits = float(np.float32(scale)), np.iinfo(x.dtype)
        codes = request.param(x, weight, bias, scale, zero_point).ravel().tolist()
        real = [zero_point + steps for row in real_steps(x, weight, bias, scale) for steps in row]
        for code, value in zip(codes, real, strict=True):
            assert abs(code - min(max(value, limits.min), limits.max)) <= 1, (code, float(value))
        return sum(limits.min < value < limits.max for value in real)

    return checked


def layer(rng, depth, scales):
    """Inputs that include those with the highest and the lowest sum of the first channel."""
    dtype, codes = pick(rng, DTYPES), random_codes(rng, (len(scales), depth), DTYPES[1])
    limits = np.iinfo(dtype)
    ends = np.where([codes[0] > 0, codes[0] < 0], limits.max, limits.min).astype(dtype)
    rows = np.concatenate([ends, random_codes(rng, (3, depth), dtype)])
    x = QTensor(rows, 2 ** rng.uniform(-7, -1), random_codes(rng, (), dtype))
    return x, QTensor(codes, scales, 0, 0), limits.min + between(rng, 100, 156)


@pytest.mark.parametrize("bits", [30.9, 31.1, 32, 36, 60, 140])
def test_float_biases_from_the_edge_of_int32_to_beyond_float32(check, bits):
    rng = np.random.default_rng(int(10 * bits))
    for depth in (1, 40, 3000):
        x, weight, zero_point = layer(rng, depth, 2 ** (rng.uniform(-0.3, 0.3, 24) - bits))
        bias = np.float32(rng.choice([-1, 1], 24) * rng.uniform(0.8, 1.2, 24) * x.scale)
        assert check(x, weight, bias, x.scale / 70, zero_point) == 5 * 24
        assert check(x, weight, bias, x.scale * 2**-36, zero_point) == 0


def test_int32_biases_at_their_limits(check):
    rng = np.random.default_rng(0)
    for depth in (1, 40, 3000):
        x, weight, zero_point = layer(rng, depth, 2 ** rng.uniform(-9, -8, 24))
        bias = np.int32(np.resize([-(2**31), 2**31 - 1, 2**31 - 9999, 9999 - 2**31], 24))
        assert check(x, weight, bias, x.scale * 2**23 / 90, zero_point) == 5 * 24


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("multiplier", [2**-25, 0.001, 0.37])
def test_a_sum_that_cancels_its_bias(check, sign, multiplier):
    """Sums that span nearly all of int32 leave room for little of the bias."""
    depth = 66000
    weights = np.full((1, 2 * depth), 127, np.int8)
    weights[:, depth:] = -127
    weights[:, -1] = -1
    codes = np.repeat(np.where(sign * weights < 0, 255, 0), 60, axis=0).astype(np.uint8)
    codes[:, -1] = np.arange(60)
    bias = np.float32([sign * 255 * 127 * (depth - (sign > 0)) * multiplier])
    weight = QTensor(weights, [multiplier], 0, 0)
    assert check(QTensor(codes, 1, 0), weight, bias, 1, 128) == 60

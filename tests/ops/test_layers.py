"""Linear, Conv1d and Conv2d on random layers. `qkern verify` carries this to the other targets."""

from fractions import Fraction

import numpy as np
import pytest

import qkern
from qkern import Conv1d, Conv2d, Linear, QTensor
from qkern._backends.native import runs_natively
from qkern._reference import conv as reference
from qkern._verify.case import between, first_difference, pick, random_tensor
from qkern._verify.layers import (
    conv_case,
    expected_codes,
    random_geometry,
    random_image,
    random_requantization,
    random_weight,
)

LARGEST_MASS = (2**31 - 1) // 255  # of a filter's weights of one sign


@pytest.fixture(params=[name for name in qkern.targets() if runs_natively(name)])
def native(request):
    with qkern.target(request.param):
        yield


def centered(x):
    return reference.centered(x.codes, x.zero_point)


def test_the_reference_against_the_definition():
    rng = np.random.default_rng(0)
    x, weight = rng.integers(-255, 256, (2, 4, 6, 7)), rng.integers(-255, 256, (6, 2, 3, 2))
    sums = reference.conv2d_sums(x, weight, (2, 1), ((1, 2), (0, 3)), (1, 2), groups=2)
    assert sums.shape == (2, 6, 4, 8)
    for n, out, row, column in np.ndindex(sums.shape):
        total = 0
        for c, i, j in np.ndindex(weight.shape[1:]):
            h, w = 2 * row + i - 1, column + 2 * j
            if 0 <= h < 6 and w < 7:
                total += x[n, out // 3 * 2 + c, h, w] * weight[out, c, i, j]
        assert sums[n, out, row, column] == total


def test_random_convolutions(native):
    rng = np.random.default_rng(1)
    for i in range(120):
        kernel = pick(rng, [(1, 1), (3, 3), (3, 3), (between(rng, 1, 7), between(rng, 1, 7))])
        options, size = random_geometry(rng, kernel)
        if i % 2:  # the usual geometry, which has the fast paths
            options = {"padding": tuple((k // 2, k // 2) for k in kernel)}
        groups = pick(rng, [1, 1, 1, 2, 19])
        inputs, outputs = (pick(rng, [1, 2, 3, 16, 37, 72][: 2 if groups > 2 else 6]) for _ in "io")
        size = [side + pick(rng, [1, 1, 17]) for side in size]
        x = random_image(rng, (between(rng, 1, 2), groups * inputs, *size), extreme=i % 7 == 0)
        weight = random_weight(rng, (groups * outputs, inputs, *kernel), extreme=i % 7 == 0)
        case = conv_case(rng, x, weight, i % 3 == 0, groups=groups, **options)
        assert not first_difference(case.run(), case.expected), case.description


def test_random_linear_layers(native):
    """Some are large enough to be split into blocks."""
    rng = np.random.default_rng(2)
    for _ in range(40):
        rows, inputs, outputs = (int(2 ** rng.uniform(0, top)) for top in (9, 12, 9))
        x, weight = random_tensor(rng, (rows, inputs)), random_weight(rng, (outputs, inputs))
        sums = (centered(x).astype(float) @ centered(weight).T.astype(float)).astype(np.int64)
        chosen = bias, scale, zero_point, bounds = random_requantization(rng, x, weight.scale, sums)
        layer = Linear(weight, bias, activation=bounds)
        expected = expected_codes(x, sums, centered(weight), weight.scale, chosen)
        assert not first_difference(layer.accumulate(x), sums.astype(np.int32))
        assert not first_difference(layer(x, scale, zero_point).codes, expected)


def test_random_one_dimensional_convolutions(native):
    rng = np.random.default_rng(3)
    for _ in range(30):
        taps, groups = between(rng, 1, 9), pick(rng, [1, 1, 4])
        options, (length,) = random_geometry(rng, [taps])
        inputs, outputs = pick(rng, [1, 3, 20]), pick(rng, [1, 5, 18])
        x = random_tensor(rng, (2, groups * inputs, length + pick(rng, [0, 300])))
        weight = random_weight(rng, (groups * outputs, inputs, taps))
        geometry = (1, *options["stride"]), ((0, 0), *options["padding"]), (1, *options["dilation"])
        sums = reference.conv2d_sums(
            centered(x)[:, :, None], centered(weight)[:, :, None], *geometry, groups
        )
        actual = Conv1d(weight, groups=groups, **options).accumulate(x)
        assert not first_difference(actual, sums[:, :, 0].astype(np.int32))


@pytest.mark.parametrize("bias_type", [np.float32, np.int32])
def test_huge_biases_are_within_a_step_of_real_arithmetic(native, bias_type):
    rng = np.random.default_rng(4)
    unsaturated = total = 0
    for _ in range(25):
        inputs = pick(rng, [1, 40, 3000])
        x, weight = random_tensor(rng, (3, inputs)), random_weight(rng, (9, inputs))
        unit = [Fraction(float(scale)) * Fraction(x.scale) for scale in weight.scale]
        signs = rng.choice([-1, 1], 9)
        if bias_type is np.int32:
            bias = (signs * (2**31 - rng.integers(1, 1000, 9))).astype(np.int32)
            real = [int(b) * u for b, u in zip(bias, unit, strict=True)]
        else:
            size = 2 ** (rng.uniform(31, pick(rng, [33, 70])) + rng.uniform(0, 1, 9))
            bias = (signs * size * np.array(unit, float)).astype(np.float32)
            real = [Fraction(float(b)) for b in bias]
        limits = np.iinfo(x.dtype)
        y = Linear(weight, bias)(x, float(max(map(abs, real))) / 140, limits.min + 128)
        sums = centered(x) @ centered(weight).T
        for (row, c), code in np.ndenumerate(y.codes):
            exact = (int(sums[row, c]) * unit[c] + real[c]) / Fraction(y.scale) + y.zero_point
            assert abs(int(code) - min(max(exact, limits.min), limits.max)) <= 1
            unsaturated += limits.min < code < limits.max
            total += 1
    assert unsaturated > total / 2


def test_a_huge_bias_that_cancels_a_huge_sum(target):
    """Sums that span more than 2**31 are scaled in doubles, since floats would lose the result."""
    codes = np.full((2, 70_000), -127, np.int8)
    codes[:, 66_000:] = 127
    codes[1] *= -1
    x = np.zeros((1, 70_000), np.uint8)
    x[0, :66_000] = 255
    total = 66_000 * 127 * 255
    layer = Linear(QTensor(codes, 1, 0), np.array([total + 37, -total - 21], np.int32))
    assert layer(QTensor(x, 1, 0), 1, 100).codes.tolist() == [[137, 79]]


def test_a_deep_convolution_with_a_huge_bias_and_an_activation(native):
    rng = np.random.default_rng(5)
    x = random_image(rng, (2, 8000, 3, 2))
    weight = QTensor(rng.choice(np.array([-128, 127], np.int8), (3, 8000, 3, 3)), 1, 0, axis=0)
    bias = np.array([2**31 - 1, 0, -(2**31)], np.int32)
    sums = reference.conv2d_sums(centered(x), centered(weight), padding=((1, 1), (1, 1)))
    scale, zero_point = x.scale * 2**24.5, int(np.iinfo(x.dtype).min) + 128
    bounds = (-50 * scale, np.inf)
    y = Conv2d(weight, bias, padding=1, activation=bounds)(x, scale, zero_point)
    chosen = bias, scale, zero_point, bounds
    assert not first_difference(
        y.codes, expected_codes(x, sums, centered(weight), weight.scale, chosen)
    )
    assert (centered(y)[:, 0] > 85).all()
    assert (centered(y)[:, 2] == -50).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_weights_are_refused_just_where_a_sum_could_overflow(native, sign):
    whole, rest = divmod(LARGEST_MASS, 127)
    codes = np.zeros((2, whole + 1), np.int8)
    codes[1] = [sign * 127] * whole + [sign * rest]
    x = QTensor(np.full((1, whole + 1), 255, np.uint8), 1, 0)
    assert Linear(QTensor(codes, 1, 0)).accumulate(x).tolist() == [[0, sign * 255 * LARGEST_MASS]]
    codes[1, -1] += sign
    with pytest.raises(ValueError, match="output channel 1 could overflow int32"):
        Linear(QTensor(codes, 1, 0))


def test_per_tensor_weights_are_per_channel_weights_with_equal_values():
    rng = np.random.default_rng(6)
    x, weight = random_tensor(rng, (7, 30)), random_tensor(rng, (20, 30))
    spread = QTensor(weight.codes, [weight.scale] * 20, [weight.zero_point] * 20, axis=0)
    scale = 3000 * x.scale * weight.scale
    first, second = (Linear(w)(x, scale, 64).codes for w in (weight, spread))
    assert not first_difference(first, second)
    assert len(np.unique(first)) > 10


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        (None, [-20, -1, 0, 3, 20]),
        ("relu", [0, 0, 0, 3, 20]),
        ("ReLU6", [0, 0, 0, 3, 6]),
        ((-1.2, 3.3), [-1, -1, 0, 3, 3.5]),
        ([None, -1], [-20, -1, -1, -1, -1]),
        (np.array([2, 2]), [2] * 5),
        ((-1e300, 1e300), [-20, -1, 0, 3, 20]),
    ],
)
def test_activations(activation, expected):
    x = QTensor([[-20], [-1], [0], [3], [20]], 1, 0)
    y = Linear(QTensor([[1]], 1, 0), activation=activation)(x, 0.5, -7)
    assert y.dequantize().ravel().tolist() == expected

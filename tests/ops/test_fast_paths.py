"""The x86 algorithms as the library itself chooses them: exact, and declined when unproved."""

import numpy as np
import pytest

import qkern
from qkern._reference.conv import centered, conv2d_sums


@pytest.fixture(autouse=True)
def avx2():
    with qkern.target("x86_64-avx2"):
        yield


def bell(rng, shape):
    weights = rng.normal(size=shape)
    peaks = np.abs(weights).max(axis=(1, 2, 3), keepdims=True)
    return np.rint(weights / peaks * 127).astype(np.int8)


def check(filters, codes, zero_point=0, weight_zero_points=0, **options):
    """Compares the sums with the reference, and says which algorithm gave them."""
    weight = qkern.QTensor(filters, np.ones(len(filters)), weight_zero_points, axis=0)
    layer, x = qkern.Conv2d(weight, **options), qkern.QTensor(codes, 1.0, zero_point)
    expected = conv2d_sums(
        centered(codes, zero_point), centered(filters, weight.zero_point), **options
    )
    np.testing.assert_array_equal(layer.accumulate(x), expected)
    return layer.describe(x).algorithm


def extremes(filters):
    """For every filter, the input that drives each of its lanes highest, and lowest."""
    return (np.concatenate([filters > 0, filters < 0]) * 255).astype(np.uint8)


@pytest.mark.parametrize("depth", [384, 1000, 2304])
def test_repaired_weights_are_exact_for_the_inputs_that_maximise_every_lane(depth):
    filters = bell(np.random.default_rng(depth), (70, depth, 1, 1))
    assert check(filters, extremes(filters)) == "panel8"


def test_zero_points_beyond_int8_are_repaired():
    rng = np.random.default_rng(0)
    zero_points = rng.integers(-40, 41, 32)
    filters = (bell(rng, (32, 256, 1, 1)) // 2 + zero_points.reshape(-1, 1, 1, 1)).astype(np.int8)
    filters[:, 5], filters[:, 77] = -128, 127
    assert check(filters, extremes(filters), 3, zero_points) == "panel8"


@pytest.mark.parametrize("value", [-128, 127])
@pytest.mark.parametrize("code", [0, 255])
def test_weights_that_need_too_many_repairs_take_16_bit_operands(value, code):
    filters, codes = np.full((16, 96, 1, 1), value, np.int8), np.full((1, 96, 4, 5), code, np.uint8)
    assert check(filters, codes, 255 - code, -1 - value) == "panel16"


def weighing(mass, count):
    """3x3 filters of 228 channels, each with magnitudes that add up to `mass`."""
    one = (np.arange(9 * 228) * 128 - mass).clip(-128, 0).reshape(1, 228, 3, 3)
    return np.repeat(one, count, axis=0).astype(np.int8)


@pytest.mark.parametrize(("mass", "algorithm"), [(2**18 - 1, "winograd4"), (2**18, "winograd2")])
def test_winograd_falls_back_exactly_at_its_bound(mass, algorithm):
    filters = weighing(mass, 16)
    assert check(filters, np.zeros((1, 228, 18, 18), np.uint8), 255) == algorithm


@pytest.mark.parametrize("name", ["x86_64-avxvnni", "x86_64-avx512vnni"])
@pytest.mark.parametrize(("mass", "algorithm"), [(2**18 - 1, "winograd4"), (2**18, "gemm")])
def test_vnni_leaves_winograd_for_its_gemm_at_that_bound(name, mass, algorithm):
    filters = weighing(mass, 32)
    with qkern.target(name):
        assert check(filters, np.zeros((1, 228, 10, 10), np.uint8), 255) == algorithm


@pytest.mark.parametrize(
    ("rows", "algorithm"), [(6, "gemm"), (8, "panel8"), (9, "gemm"), (12, "panel8")]
)
def test_panels_are_used_only_if_they_are_mostly_full(rows, algorithm):
    filters = bell(np.random.default_rng(0), (128, 384, 1, 1))
    codes = np.tile(extremes(filters)[:rows], (1, 2, 1, 1))
    assert check(filters, codes, groups=2) == algorithm  # the measured GEMM takes no groups


@pytest.mark.parametrize("spread", [0, 4, 16, 32, 48, 64, 128, 1000])
@pytest.mark.parametrize("zero_point", [0, 120, 255])
def test_codes_of_any_spread_are_exact_whichever_way_the_samples_choose(spread, zero_point):
    rng = np.random.default_rng(spread)
    codes = np.clip(np.rint(rng.normal(zero_point, spread, (50, 384, 1, 1))), 0, 255)
    filters = bell(rng, (250, 384, 1, 1))
    assert check(filters, codes.astype(np.uint8), zero_point) == "measured"


@pytest.mark.parametrize("weight", [-128, -64, 63, 127])
@pytest.mark.parametrize("zero_point", [0, 255])
def test_rows_on_both_sides_of_the_measured_limits_are_exact(weight, zero_point):
    # Row n has n in every place, so some row just passes each limit of a pair or a chain. They
    # are so few among rows at the zero point that the samples choose the measured GEMM.
    distances = np.zeros((256, 40, 256), np.int16)
    distances[:, 0] = np.arange(256)[:, None]
    distances[:, 1, ::2], distances[:, 1, 1::2] = np.arange(256)[:, None], 1
    codes = abs(zero_point - distances).astype(np.uint8).reshape(-1, 256, 1, 1)
    assert check(np.full((128, 256, 1, 1), weight, np.int8), codes, zero_point) == "measured"


@pytest.mark.parametrize("value", [-128, 127])
def test_winograd_transforms_hold_their_largest_values(value):
    # These signs drive the input transform to its bound, and the zero point does so for the filter.
    signs = np.resize([1, 1, -1, -1, 1, 1, -1, -1], 34)
    image = np.where(np.outer(signs, signs) > 0, 255, 0).astype(np.uint8)
    codes = np.broadcast_to(np.stack([image, 255 - image])[:, None], (2, 64, 34, 34))
    filters = np.full((32, 64, 3, 3), value, np.int8)
    assert check(filters, codes, 0, -1 - value) == "winograd4"


@pytest.mark.parametrize("seed", range(24))
def test_layers_of_any_size_are_exact_on_any_number_of_threads(seed, threads):
    rng = np.random.default_rng(seed)
    size, stride = [(1, 1), (3, 1), (3, 1), (3, 2), (5, 1)][seed % 5]
    groups = 2 if seed % 7 == 0 else 1
    inputs, outputs = rng.integers(3, 150), rng.integers(16, 150)
    shape = (rng.integers(1, 4), groups * inputs, *rng.integers(size, 36, 2))
    codes = rng.integers(0, 256, shape).astype(np.uint8).view(np.int8 if seed % 2 else np.uint8)
    filters = bell(rng, (groups * outputs, inputs, size, size))
    options = {"stride": (stride, stride), "padding": ((1, 0), (1, 2)), "groups": groups}
    for count in (1, 2, 3, 7):
        threads(count)
        assert check(filters, codes, 9, **options) != "gemm"


@pytest.mark.parametrize("outputs", [1, 3, 4, 9, 15])
@pytest.mark.parametrize("weight_zero_point", [0, 9])
def test_deep_layers_with_few_outputs_are_exact_on_the_panel(outputs, weight_zero_point):
    rng = np.random.default_rng(outputs)
    filters = bell(rng, (2 * outputs, 512, 1, 1))
    codes = rng.integers(0, 256, (1, 1024, 5, 9), np.uint8)
    assert check(filters, codes, 7, weight_zero_point, groups=2) == "panel8"

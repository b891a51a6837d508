"""Narrow or mostly padded layers, which run as layers of another shape with the same sums."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qkern
from qkern import Conv2d, QTensor
from qkern._backends.native import runs_natively
from qkern._reference.conv import centered, conv2d_sums
from qkern._verify.case import between, first_difference, pick
from qkern._verify.layers import conv_case, random_image, random_weight


def check(case):
    assert not first_difference(case.run(), case.expected), case.description


def test_random_narrow_layers(target):
    """Rows of any width, so that most have pixels left over."""
    rng = np.random.default_rng(0)
    for _ in range(60 if runs_natively(target) else 8):
        groups = pick(rng, [1, 1, 1, 2, 3, 7, 12])
        inputs, outputs = pick(rng, [1, 1, 2, 3, 33 // groups]), pick(rng, [1, 1, 2, 3, 5])
        kernel = pick(rng, [(1, 1), (3, 3), (between(rng, 1, 4), between(rng, 1, 6))])
        options = {
            "stride": (between(rng, 1, 2), pick(rng, [1, 1, 2, 3])),
            "dilation": (between(rng, 1, 2), pick(rng, [1, 1, 2])),
            "padding": tuple(tuple(rng.integers(0, size, 2).tolist()) for size in kernel),
        }
        x = random_image(rng, (between(rng, 1, 2), groups * inputs, 8, between(rng, 100, 200)))
        weight = random_weight(rng, (groups * outputs, inputs, *kernel))
        check(conv_case(rng, x, weight, groups=groups, **options))


def test_one_layer_serves_more_shapes_than_it_keeps_recasts_for(target):
    """Each size leaves other taps in the padding, and threads race to make the recasts."""
    rng = np.random.default_rng(0)
    weight = random_weight(rng, (5, 4, 9, 9))
    options = {"padding": ((8, 8), (16, 0)), "dilation": (2, 2)}
    layer, filters = Conv2d(weight, **options), centered(weight.codes, weight.zero_point)
    images = [
        random_image(rng, (1, 4, height, width)) for height in (1, 3, 5) for width in (1, 3, 5, 7)
    ]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(layer.accumulate, images * 2))
    for x, sums in zip(images * 2, results, strict=True):
        expected = conv2d_sums(centered(x.codes, x.zero_point), filters, **options)
        assert not first_difference(sums, expected.astype(np.int32))


def test_windows_that_all_miss_the_input(target):
    weight = QTensor(np.ones((1, 2, 2, 2), np.int8), 1, 0)
    layer = Conv2d(weight, [5.0], dilation=4, padding=2)
    assert layer(QTensor(np.full((1, 2, 1, 1), 9, np.uint8), 1, 0), 1, 0).codes.item() == 5


@pytest.mark.parametrize(
    ("weight", "groups", "size", "is_depthwise"),
    [
        ((1, 1, 3, 3), 1, (4, 4), True),
        ((1, 1, 3, 3), 1, (64, 66), False),
        ((3, 1, 5, 5), 3, (64, 64), False),
        ((16, 1, 3, 3), 16, (64, 64), True),
        ((16, 1, 76, 76), 16, (80, 80), True),
        ((16, 1, 1, 8200), 16, (1, 10000), True),
    ],
)
def test_which_layers_stay_depthwise(target, weight, groups, size, is_depthwise):
    layer = Conv2d(QTensor(np.ones(weight, np.int8), 1, 0), groups=groups)
    algorithm = layer.describe((1, groups, *size)).algorithm
    assert (algorithm == "depthwise") == (is_depthwise or target == "portable")


@pytest.mark.parametrize("name", ["aarch32-neon", "aarch64-neon"])
def test_half_a_strip_stays_depthwise_on_neon(name):
    """As two groups of four, it would run on ARMv7's narrowest tile, five times as slowly."""
    with qkern.target(name):
        layer = Conv2d(QTensor(np.ones((8, 1, 3, 3), np.int8), 1, 0), padding=1, groups=8)
        assert layer.describe((1, 8, 48, 48)).algorithm == "depthwise"


def test_a_prime_number_of_narrow_groups_runs_whole_by_winograd():
    rng = np.random.default_rng(0)
    x, weight = random_image(rng, (1, 46, 30, 30)), random_weight(rng, (46, 2, 3, 3))
    with qkern.target("x86_64-avx2"):
        assert Conv2d(weight, groups=23).describe(x).algorithm == "winograd4"
        check(conv_case(rng, x, weight, groups=23))


def test_threads_do_not_change_the_bytes(threads):
    rng = np.random.default_rng(0)
    x, weight = random_image(rng, (2, 3, 150, 203)), random_weight(rng, (3, 3, 3, 3))
    case = conv_case(rng, x, weight, padding=((1, 1), (1, 1)))
    for count in (1, 3):
        threads(count)
        check(case)

"""Faults that users met in other libraries' linear layers and convolutions, on every target."""

import sys

import numpy as np
import pytest
from toolbox import run

import qkern
from qkern import Conv1d, Conv2d, Linear, QTensor
from qkern._backends.native import best_target
from qkern._backends.runners import runner_for
from qkern._build.targets import TARGETS
from qkern._build.toolchain import Sources
from qkern._ops.context import using
from qkern._verify.case import first_difference, random_tensor
from qkern._verify.layers import random_image, random_weight


def plain(values, dtype, zero_point=0):
    return QTensor(np.array(values, dtype), 1, zero_point)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (24, 192)])
def test_pairs_of_products_do_not_saturate(target, rows, columns):
    x = plain(np.full((rows, 4), 255), np.uint8)
    for weight, total in [(127, 129540), (-128, -130560)]:
        sums = Linear(plain(np.full((columns, 4), weight), np.int8)).accumulate(x)
        assert sums.tolist() == [[total] * columns] * rows


@pytest.mark.parametrize("size", [1, 16])
def test_pairs_of_products_do_not_wrap(target, size):
    both = plain([([-128] + [0] * 7) * 2] * size, np.int8)
    assert Linear(both).accumulate(both).tolist() == [[32768] * size] * size


def test_a_multiplier_above_one(target):
    layer = Linear(QTensor(np.array([[-3], [0], [1], [3], [40]], np.int8), 4.5, 0))
    assert layer(plain([1], np.uint8), 1, 128).codes.tolist() == [114, 128, 132, 142, 255]


def test_unequal_weight_zero_points(target):
    weight = QTensor(np.full((2, 1, 2, 2), 50, np.int8), 1, [10, 80], axis=0)
    y = Conv2d(weight)(plain(np.full((1, 1, 2, 2), 20), np.uint8, 10), 16, 128)
    assert y.codes.ravel().tolist() == [228, 53]


def test_a_bias_beyond_int32(target):
    layer = Linear(QTensor(np.array([[5, -7]], np.int8), 2.0**-30, 0), [3.0])
    assert layer(QTensor([9, 9], 2.0**-4, 9), 1 / 16, 100).codes.tolist() == [148]


def test_a_result_beyond_int32_saturates(target):
    layer = Linear(plain([[127], [-127], [0]], np.int8))
    assert layer(plain([255], np.uint8), 1e-9, 9).codes.tolist() == [255, 0, 9]


def test_results_round_half_to_even_before_the_zero_point(target):
    layer = Linear(plain([[1], [3], [5], [-1]], np.int8))
    assert layer(plain([1], np.uint8), 2, 3).codes.tolist() == [3, 5, 5, 3]


def test_huge_floats_and_ties(target):
    huge = qkern.quantize(np.repeat([[np.inf], [1e10], [-1e10]], 19, axis=1), 0.25, 7)
    assert huge.codes.tolist() == [[255] * 19, [255] * 19, [0] * 19]
    assert qkern.quantize([0.5, 1.5, 2.5, -0.5], 1, 3).codes.tolist() == [3, 5, 5, 3]


def test_an_even_kernel_with_same_padding(target):
    layer = Conv1d(plain([[[1, 2, 3, 4]]], np.int8), padding="same")
    y = layer(plain([[[101, 102, 103, 104]]], np.uint8, 100), 1, 0)
    assert y.codes.tolist() == [[[20, 30, 20, 11]]]


def test_an_empty_batch(target, threads):
    threads(4)
    linear, x = Linear(plain(np.ones((3, 8)), np.int8)), plain(np.ones((0, 8)), np.uint8)
    assert linear(x, 1, 0).shape == linear.accumulate(x).shape == (0, 3)
    conv = Conv2d(plain(np.ones((3, 8, 3, 3)), np.int8))
    assert conv(plain(np.ones((0, 8, 5, 5)), np.uint8), 1, 0).shape == (0, 3, 3, 3)


def test_bad_geometry_is_an_error(target):
    weight = plain(np.ones((3, 1, 1, 1)), np.int8)
    with pytest.raises(ValueError, match="groups is 4"):
        Conv2d(weight, groups=4)
    with pytest.raises(ValueError, match="stride is 0"):
        Conv2d(weight, stride=0)
    with pytest.raises(ValueError, match="too large"):
        Conv2d(weight, padding=2**30 - 1)(plain([[[[1]]]], np.uint8), 1, 0)


def test_an_image_beyond_a_32_bit_address_space():
    image = QTensor(np.broadcast_to(np.uint8(1), (1, 1, 65536, 65536)), 1, 0)
    with qkern.target("aarch32-neon"):
        for stride in (1, 65536):
            layer = Conv2d(plain([[[[2]]]], np.int8), stride=stride)
            with pytest.raises(ValueError, match="too large"):
                layer(image, 1, 0)
            with pytest.raises(ValueError, match="too large"):
                layer.describe(image)  # this reaches the C library's own check
        assert layer(plain([[[[3]]]], np.uint8), 1, 0).codes.item() == 6


def test_a_layer_never_serves_a_stale_plan(target):
    rng = np.random.default_rng(0)
    weight, bias = random_weight(rng, (5, 4, 3, 3), True), rng.standard_normal(5)
    make = lambda: Conv2d(weight, bias, padding=1, activation="relu")  # noqa: E731
    codes = random_image(rng, (1, 4, 5, 5), np.dtype(np.uint8)).codes
    other = random_image(rng, (2, 4, 3, 7), np.dtype(np.uint8)).codes
    calls = [  # each changes one thing
        (codes, 0.02, 100, 0.1, 20),
        (codes[..., ::-1], 0.02, 100, 0.1, 20),
        (other, 0.02, 100, 0.1, 20),
        (other, 0.03, 100, 0.1, 20),
        (other, 0.03, 90, 0.1, 20),
        (other, 0.03, 90, 0.2, 20),
        (other, 0.03, 90, 0.2, 30),
        (other.view(np.int8), 0.03, 90, 0.2, 30),
    ]
    layer, seen = make(), set()
    for *x, scale, zero_point in calls:
        expected = make()(QTensor(*x), scale, zero_point).codes
        assert not first_difference(layer(QTensor(*x), scale, zero_point).codes, expected)
        seen.add(expected.tobytes())
    assert len(seen) == len(calls)


@pytest.mark.parametrize("name", qkern.targets())
def test_no_length_reads_past_its_buffer(name):
    """A guest puts each buffer against a guard page. At the far one, odd sizes start oddly."""
    rng = np.random.default_rng(0)
    guest = runner_for(TARGETS[name]).guest(Sources.bundled())
    with using(guest):
        for length in range(1, 66):
            x = random_tensor(rng, (1 + length % 3 * 2, length))
            weight = random_weight(rng, (66 - length, length))
            filters = weight.codes - weight.zero_point[:, None]
            layer, sums = Linear(weight), (x.codes.astype(np.int32) - x.zero_point) @ filters.T
            for guest.touch_front_guard in (False, True):
                assert not first_difference(layer.accumulate(x), sums)
    guest.close()


FORK = """if True:
    import os, signal, sys
    import numpy as np
    import qkern

    rng = np.random.default_rng(0)
    x = qkern.quantize(rng.standard_normal((1, 32, 24, 24)))
    qkern.set_num_threads(3)
    with qkern.target(sys.argv[1]):
        layer = qkern.Conv2d(qkern.quantize(rng.standard_normal((32, 32, 3, 3))))
    expected = layer(x, 1, 128).codes.tobytes()
    for threads in (2, 5):
        if not (child := os.fork()):
            signal.alarm(120)
            qkern.set_num_threads(threads)
            os._exit(layer(x, 1, 128).codes.tobytes() != expected)
        assert os.waitpid(child, 0)[1] == 0
        assert layer(x, 1, 128).codes.tobytes() == expected
    print(len(set(expected)))
"""


@pytest.mark.parametrize("name", [best_target(), "portable", "aarch32-neon"])
def test_a_forked_child_runs_its_parents_layer(name):
    assert int(run(sys.executable, "-c", FORK, name)) > 50

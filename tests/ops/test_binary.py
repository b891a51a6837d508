import math
import tracemalloc

import numpy as np
import pytest
from elementwise_layouts import (
    DENSE,
    LAYOUTS,
    SHAPES,
    assert_result,
    channels_last,
    own_kernels,
    storage_order,
)

import qkern
from qkern import QTensor
from qkern._verify.case import DTYPES, random_codes
from qkern._verify.suites.elementwise import binary_case

NAMES = ["add", "mul"]
UNBOUNDED = (-math.inf, math.inf)


def check(name, a, b, scale=0.11, zero_point=70, bounds=UNBOUNDED, like=None):
    case = binary_case(name, a, b, scale, zero_point, bounds)
    result = case.run()
    assert_result(result, case.expected, like)
    return result


def operands(rng, a_shape, b_shape, dtype=DTYPES[0], layouts=(np.asarray, np.asarray)):
    a, b = random_codes(rng, a_shape, dtype), random_codes(rng, b_shape, dtype)
    return QTensor(layouts[0](a), 0.05, 90), QTensor(layouts[1](b), 0.03, 110)


def every_pair(dtype, scales, zero_points):
    codes = np.arange(256).astype(dtype)
    pairs = zip((codes[:, None], codes[None]), scales, zero_points, strict=True)
    return [QTensor(*fields) for fields in pairs]


@pytest.mark.parametrize("name", NAMES)
@own_kernels
def test_every_pair_of_codes(target, name):
    rng = np.random.default_rng(1)
    almost = 1 - 2**-24  # gives the largest multiplier
    ratios = [(0.5, 0.5), (0.5, 0.3), (almost, almost), (0.7, 1e-9), (2**-9.5, 2**-9.5)]
    for i, scales in enumerate([*ratios, (2**21 * almost, 3), *2 ** rng.uniform(-8, 5, (4, 2))]):
        dtype = DTYPES[i % 2]
        *points, zero_point = random_codes(rng, (3,), dtype, extreme=i % 3 == 2).tolist()
        check(name, *every_pair(dtype, scales, points), 1.0, zero_point)


def test_add_on_both_sides_of_each_condition_for_its_quick_loop():
    """On the best target of this CPU, which is quick enough to try every pair many times."""
    rng = np.random.default_rng(2)
    for i in range(500):
        shift, spare_bits = rng.integers(16, 26), rng.choice([0, 0, 3, 6, 10, 15, 16, 19])
        multipliers = [rng.integers(2**21, 2**22), rng.integers(2**19, 2**22)]
        multipliers = np.array([2**22 - 0.25] * 2 if i % 10 == 0 else multipliers)
        multipliers -= multipliers % 2**spare_bits * (i % 10 > 0)
        *points, zero_point = random_codes(rng, (3,), DTYPES[0], extreme=i % 4 == 0).tolist()
        a, b = every_pair(np.uint8, rng.permutation(multipliers) / 2.0**shift, points)
        check("add", a, b, 1.0, zero_point, ([-math.inf, -1, 0][i % 3], math.inf))


def test_add_rounds_ties_away_from_zero(target):
    a = QTensor(np.int8([-3, -1, 1, 3] * 10), 0.5, 0)
    for scale in (0.5, 0.3):
        y = qkern.add(a, QTensor(np.int8(0), scale, 0), 1, 0)
        assert y.codes.tolist() == [-2, -1, 1, 2] * 10


@pytest.mark.parametrize("name", NAMES)
@own_kernels
def test_the_result_has_the_layout_of_the_first_operand(target, name):
    rng = np.random.default_rng(3)
    for i, first in enumerate(LAYOUTS):
        for j, second in enumerate(LAYOUTS):
            for shape in (SHAPES[0], SHAPES[1 + (i + j) % 4]):
                a, b = operands(rng, shape, shape, DTYPES[j % 2], (first, second))
                check(name, a, b, bounds=(0, 6), like=a.codes)


@pytest.mark.parametrize("layout", [np.asarray, channels_last])
def test_every_way_to_broadcast_four_dimensions(layout):
    rng, shape = np.random.default_rng(4), np.array([3, 37, 11, 23])
    for keeps in np.ndindex(3, 3, 3, 3):  # in both, in a alone, or in b alone
        shapes = (np.where(np.array(keeps) == other, 1, shape) for other in (2, 1))
        check("add", *operands(rng, *shapes, layouts=(layout, layout)))


@pytest.mark.parametrize("name", NAMES)
@own_kernels
def test_broadcasts_of_other_ranks(target, name):
    rng = np.random.default_rng(5)
    for shapes in [
        ((), ()),
        ((9000,), ()),
        ((2, 9000), (2, 1)),
        ((3, 8200), (8200,)),
        ((5,), (4, 3, 5)),
        ((0, 5), (1, 5)),
        ((2, 1, 3, 1, 2, 1), (1, 3, 1, 2, 1, 5)),
    ]:
        check(name, *operands(rng, *shapes, DTYPES[1]))


def test_a_gate_on_either_side_keeps_an_image_channels_last(target):
    image, gate = operands(np.random.default_rng(6), (2, 24, 7, 7), (2, 24, 1, 1))
    image = QTensor(channels_last(image.codes), image.scale, image.zero_point)
    for pair in [(image, gate), (gate, image)]:
        assert storage_order(check("mul", *pair)) == [0, 2, 3, 1]


@pytest.mark.parametrize("layout", DENSE)
def test_no_operator_copies_a_dense_input_or_spells_out_a_broadcast(layout):
    rng, shape = np.random.default_rng(7), (2, 32, 48, 48)
    x, gate = operands(rng, shape, (2, 32, 1, 1), layouts=(layout, layout))
    reals, per_channel = x.dequantize(), QTensor(x.codes, np.ones(32), 0, 1)
    for run in [
        lambda: qkern.add(x, x, 1, 0).codes,
        lambda: qkern.mul(x, gate, 1, 0).codes,
        lambda: qkern.mul(gate, x, 1, 0).codes,
        lambda: qkern.sigmoid(x).codes,
        lambda: qkern.relu(x).codes,
        lambda: qkern.quantize(reals).codes,
        lambda: qkern.quantize(reals, axis=1).codes,
        x.dequantize,
        per_channel.dequantize,
    ]:
        run()
        tracemalloc.start()
        try:
            size, peak = run().nbytes, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert size <= peak < size + x.codes.size // 4


def test_bad_arguments():
    a, b = operands(np.random.default_rng(8), (2, 3), (4, 3))
    signed, huge = QTensor(a.codes.view(np.int8), 1, 0), QTensor(a.codes, 1e30, 0)
    for call, error, message in [
        (lambda: qkern.add(a, b, 1, 0), ValueError, r"\(2, 3\) and b has \(4, 3\)"),
        (lambda: qkern.add(a, 1.0, 1, 0), TypeError, "b must be a QTensor"),
        (lambda: qkern.mul(a, signed, 1, 0), TypeError, "one dtype"),
        (lambda: qkern.add(a, a, 0, 0), ValueError, "scale is 0"),
        (lambda: qkern.add(a, a, 1, 300), ValueError, "zero_point is 300"),
        (lambda: qkern.add(a, a, a.scale / 2**21, 0), ValueError, r"more than 2\^-21"),
        (lambda: qkern.mul(huge, huge, 1, 0), ValueError, "not a finite float"),
        (lambda: qkern.mul(a, a, 1, 0, activation="gelu"), ValueError, "activation is 'gelu'"),
    ]:
        with pytest.raises(error, match=message):
            call()

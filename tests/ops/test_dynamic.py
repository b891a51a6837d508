import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from elementwise_layouts import LAYOUTS, assert_result

from qkern import DynamicLinear, QTensor
from qkern._reference.conv import centered
from qkern._reference.elementwise import dynamic_linear
from qkern._verify.layers import random_weight
from qkern.codegen import catalog


def expected(x, weight, bias=None, bounds=(-math.inf, math.inf), per_row=False):
    rows = np.asarray(x, np.float32).reshape(-1, weight.shape[1])
    filters = centered(weight.codes, weight.zero_point)
    y = dynamic_linear(rows, filters, weight.scale, bias, bounds, per_row)
    return y.reshape(*np.shape(x)[:-1], len(filters))


def test_the_output_step_is_not_fused(target):
    # 255 makes the input's scale 1, and the sum is 10.
    weight = QTensor(np.tile(np.int8([0, 1]), (19, 1)), 0.1, 0)
    y = DynamicLinear(weight, [-1.0] * 19)([[255, 10]] * 9)
    assert_result(y, np.zeros((9, 19), np.float32))


@pytest.mark.parametrize("rows", [1, 12])
def test_sums_neither_saturate_nor_wrap(target, rows):
    for code, total in [(127, 129540), (-128, -130560)]:
        layer = DynamicLinear(QTensor(np.full((32, 4), code, np.int8), 1, 0))
        assert (layer(np.full((rows, 4), 255)) == total).all()


@pytest.mark.parametrize("per_row", [False, True])
def test_one_layer_on_inputs_of_many_shapes_layouts_and_ranges(target, per_row):
    rng = np.random.default_rng(1)
    weight, bias = random_weight(rng, (21, 37), True), rng.normal(size=21)
    layer = DynamicLinear(weight, bias, activation="relu6", per_row=per_row)
    inputs = [layout(rng.normal(size=(2, 3, 2, 37)).astype(np.float32)) for layout in LAYOUTS]
    inputs += [rng.normal(size=(3, 37)) * size for size in (0, 1e-42, 1e-5, 1e30)]
    inputs += [rng.random(37), -rng.random((1, 1, 37)), np.zeros((0, 37)), np.zeros((2, 0, 37))]
    for x in inputs:
        assert_result(layer(x), expected(x, weight, bias, (0, 6), per_row))


def test_a_row_does_not_depend_on_its_batch_with_per_row(target):
    rng = np.random.default_rng(2)
    layer = DynamicLinear(random_weight(rng, (9, 50)), per_row=True)
    x = rng.normal(size=(7, 50)) * 10.0 ** np.arange(-3, 4)[:, None]
    assert_result(layer(x), np.stack([layer(row) for row in x]))


def test_denormals_and_overflow_give_the_same_bytes(target):
    rng = np.random.default_rng(3)
    codes = rng.integers(-2, 3, (10, 6)).astype(np.int8)
    codes[0] = 0
    x = np.float32([[255, 1, 0, 3, 0, 1], [0, 0, 0, 0, 0, 0], [1e-3, 0, 0, 0, 0, 0]])
    unbounded = (-math.inf, math.inf)
    for scale, bias, bounds, size in [
        (1e-42, None, unbounded, 1),
        (1e-42, None, unbounded, 1e30),  # a denormal scale, and a normal product
        (2.0**-126, -(2.0**-126) * 2.5, unbounded, 1),  # normal terms that cancel
        (1e-45, -0.0, (0, 1), 1e-3),
        (1.0, 1e-40, unbounded, 1),
        (1.0, None, (1e-40, 1), 1),
        (1e30, 1.0, unbounded, 1e30),
        (1e36, 1.0, (-5, math.inf), 1),
    ]:
        weight, biases = QTensor(codes, scale, 0), None if bias is None else [bias] * 10
        for per_row in (False, True):
            y = DynamicLinear(weight, biases, activation=bounds, per_row=per_row)(x * size)
            assert_result(y, expected(x * size, weight, biases, bounds, per_row))
            assert not np.isnan(y).any()


@pytest.mark.parametrize("per_row", [False, True])
def test_nan_and_infinity_are_errors(target, per_row):
    layer = DynamicLinear(QTensor(np.ones((3, 40), np.int8), 1, 0), per_row=per_row)
    for position, value in [(0, np.nan), (77, -np.inf), (119, np.inf), (45, -np.nan)]:
        x = np.ones((3, 40), np.float32)
        x.flat[position] = value
        with pytest.raises(ValueError, match="NaN or infinity"):
            layer(x)


def test_a_layer_pickles_and_can_be_shared_between_threads():
    rng = np.random.default_rng(4)
    weight, bias = random_weight(rng, (30, 64)), rng.normal(size=30)
    layer = pickle.loads(pickle.dumps(DynamicLinear(weight, bias, activation="relu", per_row=True)))
    inputs = [rng.normal(size=(rows, 64)) * rows for rows in range(1, 25)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(layer, inputs), strict=True):
            assert_result(y, expected(x, weight, bias, (0, math.inf), True))


def test_describe_names_a_kernel(target):
    layer = DynamicLinear(random_weight(np.random.default_rng(5), (16, 32)))
    assert layer.describe((24, 32)).kernel in {kernel.name for kernel in catalog.all_kernels()}
    assert layer.describe(np.zeros((24, 32))) == layer.describe((24, 32))
    assert layer.target == target


def test_bad_arguments():
    weight = QTensor(np.ones((3, 8), np.int8), 1, 0)
    with pytest.raises(ValueError, match="last dimension must be 8"):
        DynamicLinear(weight)(np.ones((2, 7)))
    with pytest.raises(TypeError, match="real numbers, not QTensor"):
        DynamicLinear(weight)(weight)
    with pytest.raises(TypeError, match="bias is int32"):
        DynamicLinear(weight, np.ones(3, np.int32))
    with pytest.raises(TypeError, match="per_row"):
        DynamicLinear(weight, per_row="no")

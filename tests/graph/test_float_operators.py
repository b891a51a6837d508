"""The graph's float operators: the reference's bytes for any layout, and their errors."""

import math

import numpy as np
import pytest

from qkern._reference import floats as reference
from qkern._verify.one_node import run_node

F = np.float32


def shuffled(rng, *shape):
    """Its axes lie in any order in memory."""
    order = rng.permutation(len(shape))
    stored = rng.standard_normal([shape[axis] for axis in order]).astype(F)
    return stored.transpose(np.argsort(order))


def some_ones(rng, shape):
    return [size if rng.random() < 0.6 else 1 for size in shape][rng.integers(len(shape) + 1) :]


def assert_same(actual, expected):
    assert actual.shape == expected.shape and actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("seed", range(20))
def test_any_shapes_and_layouts_give_the_references_bytes(seed):
    rng = np.random.default_rng(seed)
    batch = list(rng.integers(1, 4, rng.integers(5)))
    queries, depth, keys, width = rng.integers(1, 40, 4)
    q = shuffled(rng, *batch, queries, depth)
    k, v = (shuffled(rng, *some_ones(rng, batch), *n) for n in ((depth, keys), (keys, width)))
    mask = shuffled(rng, *some_ones(rng, [*batch, queries, keys]))
    scores = reference.matmul(q, k)
    assert_same(run_node("matmul", F, q, k), scores)

    for function in "subtract", "divide", "maximum":
        for operands in (scores, mask), (mask, scores):
            result = run_node("calculate", F, *operands, function=function)
            assert_same(result, reference.arithmetic(function, *operands))

    # Its scale is an input here, so it takes several steps.
    options = {"axis": -1, "onwards": False, "zeroes_nans": False}
    result = run_node("attention", F, q, k, v, np.array(0.3, F), mask, **options)
    assert_same(result, reference.attention(q, k, v, 0.3, mask, False))

    axis = int(rng.integers(q.ndim))
    rows, (gain, offset) = np.moveaxis(q, axis, -1), shuffled(rng, 2, q.shape[axis])
    result = run_node("softmax_floats", F, q, axis=axis, onwards=False)
    assert_same(np.moveaxis(result, axis, -1), reference.softmax(rows))
    weights = (x.reshape(-1, *[1] * (q.ndim - 1 - axis)) for x in (gain, offset))
    result = run_node("normalize", F, q, *weights, axes=[axis], onwards=False, epsilon=1e-5)
    assert_same(np.moveaxis(result, axis, -1), reference.layer_norm(rows, gain, offset, 1e-5))


def test_a_product_that_takes_many_tasks():
    rng = np.random.default_rng(0)
    a, b = shuffled(rng, 600, 300), shuffled(rng, 300, 75)
    assert_same(run_node("matmul", F, a, b), reference.matmul(a, b))


def test_the_errors_are_within_those_that_the_docs_give():
    x = np.linspace(-80, 80, 400_001, dtype=F)
    x = np.concatenate([x, x / F(12), x / F(1e4)])
    wide = x.astype(np.float64)
    exact = wide * np.frompyfunc(math.erfc, 1, 1)(-wide / math.sqrt(2)).astype(float) / 2
    assert (abs(run_node("gelu_floats", F, x) - exact) <= 3e-7 * np.maximum(abs(wide), 1)).all()

    relative = 1e-7 * (3 + abs(wide))
    result = run_node("sigmoid_floats", F, x, linear=1, cubic=0)
    assert (abs(result * (1 + np.exp(-wide)) - 1) <= relative).all()
    pairs = np.stack([x, np.zeros_like(x)], 1)
    result = run_node("softmax_floats", F, pairs, axis=1, onwards=False)[:, 0]
    assert (abs(result * (1 + np.exp(-wide)) - 1) <= relative).all()


def test_the_ends_of_the_curves_are_exact():
    x = np.array([-np.inf, -1e30, -100, 100, 1e30, np.inf], F)
    assert run_node("gelu_floats", F, x).tolist() == np.maximum(x, 0).tolist()
    assert run_node("sigmoid_floats", F, x, linear=1, cubic=0).tolist() == [0, 0, 0, 1, 1, 1]
    shares = run_node("softmax_floats", F, x[:5], axis=0, onwards=False)
    assert shares.tolist() == [0, 0, 0, 0, 1]

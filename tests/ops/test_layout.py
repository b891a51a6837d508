import itertools

import numpy as np
import pytest
from layouts import LAYOUTS, has_layout, on_each_engine, stored

import qkern
from qkern import QTensor
from qkern._ops import layout as layout_module
from qkern._ops.context import current_backend
from qkern._verify.case import DTYPES, random_codes, random_tensor
from qkern._verify.layers import random_weight


def halved(x):
    return QTensor(x.codes, x.scale / 2, x.zero_point)


OPERATORS = {
    "max_pool2d": lambda x: qkern.max_pool2d(x, 3, 2, 1).codes,
    "indices": lambda x: qkern.max_pool2d(x, 3, 2, 1, return_indices=True)[1],
    "avg_pool2d": lambda x: qkern.avg_pool2d(x, 3, 1, 1).codes,
    "adaptive_avg_pool2d": lambda x: qkern.adaptive_avg_pool2d(x, (2, 3)).codes,
    "constant pad": lambda x: qkern.pad(x, (1, 2, 0, 1, 1, 1), value=0.3).codes,
    "replicate pad": lambda x: qkern.pad(x, (1, 2, 2, 1), "replicate").codes,
    "concat of channels": lambda x: qkern.concat([x, halved(x)], 1).codes,
    "concat of rows": lambda x: qkern.concat([x, halved(x)], 2).codes,
}


@pytest.fixture
def copies(monkeypatch):
    """The shapes of the arrays that were copied to change their layout."""
    shapes, rearranged = [], layout_module._rearranged

    def record(backend, array):
        shapes.append(array.shape)
        return rearranged(backend, array)

    monkeypatch.setattr(layout_module, "_rearranged", record)
    return shapes


@pytest.mark.parametrize("dtype", DTYPES)
def test_operators_return_the_layout_that_they_were_given(target, dtype):
    x = random_tensor(np.random.default_rng(1), (2, 9, 4, 5), dtype)
    for name, operator in OPERATORS.items():
        expected = operator(x)
        for layout in LAYOUTS:
            y = operator(stored(x, layout))
            assert np.array_equal(y, expected), (name, layout)
            assert has_layout(y, layout), (name, layout, y.strides)


@pytest.mark.parametrize("name", OPERATORS)
def test_dimensions_of_size_one(name, copies):
    for shape in itertools.product((1, 2), (1, 3), (1, 4), (1, 5)):
        x = random_tensor(np.random.default_rng(2), shape)
        expected = OPERATORS[name](x)
        for layout in LAYOUTS:
            copies.clear()
            y = OPERATORS[name](stored(x, layout))
            assert np.array_equal(y, expected), (shape, layout)
            if layout in ("contiguous", "channels_last"):
                assert not copies, (shape, layout)
                # A lone channel of a lone pixel has the same strides in both.
                assert has_layout(y, layout) or shape[1:] == (1, 1, 1), (shape, layout, y.strides)


@on_each_engine
def test_three_dimensions_keep_their_layout(target, copies):
    x = random_tensor(np.random.default_rng(3), (3, 10, 12))
    interleaved = QTensor(x.codes.transpose(1, 2, 0).copy().transpose(2, 0, 1), x.scale, 0)
    y = qkern.max_pool2d(interleaved, 2).codes
    assert y.transpose(1, 2, 0).flags.c_contiguous
    assert np.array_equal(y, qkern.max_pool2d(x, 2).codes)
    y = qkern.max_pool1d(stored(x, "channels_last"), 2).codes
    assert has_layout(y, "channels_last")
    assert np.array_equal(y, qkern.max_pool1d(x, 2).codes)
    assert not copies


def test_concat_takes_the_layout_of_its_first_tensor():
    x = random_tensor(np.random.default_rng(4), (2, 3, 4, 5))
    for first, second in itertools.permutations(("contiguous", "channels_last")):
        assert has_layout(qkern.concat([stored(x, first), stored(x, second)], 1).codes, first)


def test_a_chain_changes_layout_once_at_most(target, copies):
    rng = np.random.default_rng(5)

    def conv(x, outputs, groups=1):
        weight = random_weight(rng, (outputs, x.shape[1] // groups, 3, 3))
        return qkern.Conv2d(weight, padding=1, groups=groups)(x, 0.1, 100)

    def chain(x):
        x = qkern.max_pool2d(qkern.hardswish(conv(x, 16), 0.1, 20), 3, 2, 1)
        x = conv(qkern.pad(qkern.relu(x), (1, 1, 1, 1), "reflect"), 16, groups=16)
        x = qkern.avg_pool2d(qkern.concat([x, qkern.sigmoid(x)], 1), 2)
        x = qkern.pad(qkern.tanh(qkern.adaptive_avg_pool2d(conv(x, 8), 1)), (1, 0, 0, 1))
        return conv(qkern.concat([conv(x, 1)] * 2, 1), 4)

    image = random_tensor(rng, (2, 3, 12, 12), DTYPES[0])
    chain(stored(image, "channels_last"))
    assert copies == []
    chain(image)
    assert copies == [(2, 12, 12, 3)]


@pytest.mark.parametrize(
    "shape", [(2, 3, 37, 41), (1, 70, 9, 13), (3, 17, 20, 5), (1, 130, 1, 333)]
)
@on_each_engine
def test_dense_transposes_with_a_kernel(target, shape, monkeypatch):
    codes, calls = random_codes(np.random.default_rng(6), shape, DTYPES[1]), []
    transposed = layout_module.transposed
    monkeypatch.setattr(
        layout_module, "transposed", lambda *args: calls.append(1) or transposed(*args)
    )
    for order in ((0, 2, 3, 1), (0, 3, 1, 2), (2, 3, 0, 1)):
        result = layout_module.dense(current_backend(), codes.transpose(order))
        assert result.flags.c_contiguous
        assert np.array_equal(result, codes.transpose(order))
    assert len(calls) == 3


def test_dense_takes_any_view():
    codes = random_codes(np.random.default_rng(7), (5, 19, 9, 21), DTYPES[0])
    assert layout_module.dense(current_backend(), codes) is codes
    views = [codes, codes[:, ::-1, 1:], np.broadcast_to(codes[:, :1], codes.shape), codes * 0.5]
    for view, order in itertools.product(views, itertools.permutations(range(4))):
        result = layout_module.dense(current_backend(), view.transpose(order))
        assert result.flags.c_contiguous
        assert np.array_equal(result, view.transpose(order))

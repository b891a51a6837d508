"""A small model that is run again and again takes a shorter way through Python."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tflite_models import TfliteFile, random_codes, small_network

import qkern

NETWORK = small_network().to_bytes()


def images(count, batch=1):
    return list(random_codes(np.random.default_rng(count), (count, batch, 8, 8, 3), "int8"))


def first_run(x):
    return qkern.load(NETWORK).run(x)[0]


@pytest.fixture
def model():
    model = qkern.load(NETWORK)
    for x in images(2):
        model.run(x)
    assert model._runner._idle[0].rerun
    return model


def test_each_result_is_a_new_array(model):
    tried = images(5)
    results = [model.run(x)[0] for x in tried] + [model.run({"image": x})[0] for x in tried]
    gc.collect()
    assert all(y.flags.owndata and y.flags.c_contiguous for y in results)
    assert [y.tolist() for y in results] == [first_run(x).tolist() for x in tried] * 2


def test_other_inputs_take_the_long_way(model, threads):
    (x,), (pair,) = images(1), images(1, batch=2)
    scale, zero_point = model.quantizations["image"]
    for given in [
        x[:, ::-1],
        np.asfortranarray(x),
        x.tolist(),
        qkern.QTensor(x, scale, zero_point),
    ]:
        for tried in [x, x, x, given, given, given, pair, pair, pair]:
            np.testing.assert_array_equal(model.run(tried)[0], first_run(tried))
    threads(3)
    np.testing.assert_array_equal(model.run(pair)[0], first_run(pair))


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda x: x.view(np.uint8), TypeError),
        (lambda x: x[:, :1], ValueError),  # which would broadcast
        (lambda x: {"picture": x}, ValueError),
        (lambda x: {"image": x, "more": x}, ValueError),
    ],
)
def test_bad_inputs_are_still_refused(model, spoil, error):
    with pytest.raises(error):
        model.run(spoil(images(1)[0]))


def test_several_inputs_and_outputs_and_a_failing_step():
    file = TfliteFile()
    table, index = file.input((4,), "int8", 1.0, name="table"), file.input((2,), "int32", name="at")
    picked = file.move("GATHER", [table, index], (2,), axis=0)
    model = qkern.load(
        file.to_bytes([picked, file.add("ADD", [picked, picked], (2,), "int8", 1.0)])
    )
    for n in range(4):
        found = model.run({"at": np.int32([n, 0]), "table": np.int8([5, 6, 7, 8])})
        assert [y.tolist() for y in found] == [[5 + n, 5], [10 + 2 * n, 10]]
    with pytest.raises(ValueError, match="GATHER"):
        model.run({"at": np.int32([4, 0]), "table": np.int8([5, 6, 7, 8])})


def test_threads_share_the_model(model):
    tried = images(8)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: model.run(x)[0].tolist(), tried * 100))
    assert found == [first_run(x).tolist() for x in tried] * 100

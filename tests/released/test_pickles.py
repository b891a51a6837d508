"""Released pickles load, and give the released results."""

import io
import lzma
import pickle

import numpy as np
import pytest

import qkern
from released import DATA
from released.results import fingerprint


class Unpickler(pickle.Unpickler):
    """NumPy 2 wrote the arrays, and names a module that NumPy 1 has under another name."""

    def find_class(self, module, name):
        if np.__version__.startswith("1."):
            module = module.replace("numpy._core", "numpy.core")
        return super().find_class(module, name)


def load(name):
    with open(DATA / f"{name}.pickle", "rb") as file:
        return Unpickler(file).load()


@pytest.fixture(scope="module")
def layers():
    return load("layers")


def test_layers_give_the_released_results(layers):
    assert len({type(layer) for layer, _, _ in layers.values()}) == 6
    results = {name: fingerprint(layer(*x)) for name, (layer, x, _) in layers.items()}
    assert results == {name: result for name, (_, _, result) in layers.items()}


def test_layers_keep_their_rounding():
    cases = load("second/layers")
    results = {name: fingerprint(layer(*x)) for name, (layer, x, _) in cases.items()}
    assert results == {name: result for name, (_, _, result) in cases.items()}
    assert results["Conv2d tflite"] != results["Conv2d pytorch"]


def test_models_give_the_released_results():
    """Among them they have every form of node. As in test_models.py, floats may round otherwise."""
    pickles = pickle.loads(lzma.decompress((DATA / "second/models.pickle.xz").read_bytes()))
    assert pickles
    for number, data in enumerate(pickles):
        model, inputs, outputs = Unpickler(io.BytesIO(data)).load()
        for got, wanted in zip(model.run(inputs), outputs, strict=True):
            assert (got.dtype.name, got.shape) == (wanted.dtype.name, wanted.shape), number
            if got.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, 1e-5, 1e-6, err_msg=f"model {number}")
            else:
                np.testing.assert_array_equal(got, wanted, f"model {number}")


def test_a_layer_returns_to_the_target_that_it_was_made_under(layers):
    assert layers["made under portable"][0].target == "portable"
    assert layers["Linear"][0].target == qkern.Linear(qkern.quantize([[1.0]])).target


def test_tensors_keep_their_values_and_their_layout():
    tensors = load("tensors")
    found = {name: fingerprint((x, x.dequantize())) for name, (x, _) in tensors.items()}
    assert found == {name: content for name, (_, content) in tensors.items()}
    assert tensors["channels-last"][0].codes.transpose(0, 2, 3, 1).flags.c_contiguous


def test_the_earliest_pickles_still_load():
    """The file holds (layer, input, result) triples."""
    stored = load("layers-0.1")
    assert [type(layer) for layer, _, _ in stored] == [qkern.Linear, qkern.Conv1d, qkern.Conv2d]
    for layer, x, y in stored:
        assert layer(x, y.scale, y.zero_point).codes.tolist() == y.codes.tolist()

"""Files that qkern 0.1.0 saved still load, and give the bytes that it gave."""

import io
import lzma
import pickle
import pickletools

import pytest
import torch
from peers.record_released_torch import FOLDER, SECOND
from peers.torch_models import MODELS, build
from torch import nn

from qkern.torch import quantize_dynamic

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*deprecated")


def released(name):
    return torch.load(FOLDER / f"{name}.pt", weights_only=False)


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_module(name):
    model, x, y = released(name).values()
    assert len(y.unique()) > 10 and torch.equal(model(x), y)


@pytest.mark.parametrize("name", MODELS)
def test_a_module_and_a_state_of_the_second_release(name):
    cases = torch.load(io.BytesIO(lzma.decompress(SECOND.read_bytes())), weights_only=False)
    (model, state, x, y), fresh = cases[name], build(name, seed=1)[0]
    assert torch.equal(model(x), y) and not torch.equal(fresh(x), y)
    fresh.load_state_dict(state)
    assert torch.equal(fresh(x), y)


def test_a_saved_activation():
    model, (x, y) = released("images")["model"], released("images-activation").values()
    assert torch.equal(model.dequant(model.module(x)), y)


def test_a_dynamic_state():
    state, x, y = released("dynamic-state").values()
    model = build("dynamic", seed=1)[0]
    assert not torch.equal(model(x), y)
    model.load_state_dict(state)
    assert torch.equal(model(x), y)


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_module_is_whole(name):
    (model, x, y), fresh = released(name).values(), build(name, seed=1)[0]
    assert repr(model) == repr(fresh) and not any(child.training for child in model.modules())
    assert [vars(child).keys() for child in model.modules()] == [
        vars(child).keys() for child in fresh.modules()
    ]
    fresh.load_state_dict(model.state_dict())
    assert torch.equal(fresh(x), y)
    assert torch.equal(pickle.loads(pickle.dumps(model))(x), y)
    assert torch.equal(torch.jit.trace(model, -x)(x), y)
    assert torch.equal(torch.export.export(model, (-x,)).module()(x), y)


def test_a_saved_module_keeps_its_settings_and_what_it_shared():
    layer = released("images")["model"].module[2]
    assert (layer.padding, layer.out_channels) == ((2, 1), 4)
    assert type(layer.scale) is float and type(layer.zero_point) is int
    model = released("dynamic")["model"]
    assert model[2] is model[3]


@pytest.mark.parametrize("name", MODELS)
def test_new_files_name_no_private_module(name):
    data = pickle.dumps([build(name)[0], released("images-activation")["x"]], protocol=2)
    names = {
        text for code, text, _ in pickletools.genops(io.BytesIO(data)) if code.name == "GLOBAL"
    }
    assert {text for text in names if "qkern" in text} == {"qkern.torch _blank", "qkern QTensor"}


@pytest.mark.parametrize(("key", "inputs", "outputs"), [("0", 8, 6), ("2", 6, 6)])
@pytest.mark.parametrize("bias", [False, True])
def test_a_dynamic_state_decides_on_the_bias(key, inputs, outputs, bias):
    state = {"_extra_state": released("dynamic-state")["state"][f"{key}._extra_state"]}
    layer, x = quantize_dynamic(nn.Linear(inputs, outputs, bias)), torch.randn(3, inputs)
    layer.load_state_dict(state)
    assert list(state) == ["_extra_state"]
    assert torch.equal(layer(x), released("dynamic")["model"][int(key)](x))


def test_a_dynamic_state_of_another_shape_changes_nothing():
    state = {"_extra_state": released("dynamic-state")["state"]["2._extra_state"]}
    layer, x = quantize_dynamic(nn.Linear(5, 6)), torch.randn(3, 5)
    before = layer(x)
    with pytest.raises(RuntimeError, match="size mismatch for weight_codes"):
        layer.load_state_dict(state)
    assert torch.equal(layer(x), before)

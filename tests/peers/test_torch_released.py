"""Files that qkern 0.1.0 saved still load, and give the bytes that it gave."""

import pytest
import torch
from peers.record_released_torch import FOLDER
from peers.torch_models import MODELS, build

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*deprecated")


def released(name):
    return torch.load(FOLDER / f"{name}.pt", weights_only=False)


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_module(name):
    model, x, y = released(name).values()
    assert len(y.unique()) > 10 and torch.equal(model(x), y)


def test_a_saved_activation():
    model, (x, y) = released("images")["model"], released("images-activation").values()
    assert torch.equal(model.dequant(model.module(x)), y)


def test_a_dynamic_state():
    state, x, y = released("dynamic-state").values()
    model = build("dynamic", seed=1)[0]
    assert not torch.equal(model(x), y)
    model.load_state_dict(state)
    assert torch.equal(model(x), y)

"""`quantize_dynamic` of Hugging Face's models, with their `Conv1D` and their tied heads."""

import copy
import io

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from torch import nn
from transformers.pytorch_utils import Conv1D

from qkern.torch import quantize_dynamic

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*deprecated")

TOKENS = torch.arange(14).view(2, 7) * 7


def gpt2():
    sizes = {"vocab_size": 100, "n_positions": 32, "n_embd": 32, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=None, eos_token_id=None)
    return transformers.GPT2LMHeadModel(config)


def bert():
    sizes = {"hidden_size": 32, "intermediate_size": 128, "max_position_embeddings": 32}
    config = transformers.BertConfig(
        vocab_size=100, num_hidden_layers=2, num_attention_heads=2, **sizes
    )
    return transformers.BertForMaskedLM(config)


def float_model(make, seed=0):
    torch.manual_seed(seed)
    model = make().eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):  # they start as zeros, which would hide a lost one
            parameter.normal_(0, 0.05)
    return model


def logits(model):
    return model(TOKENS).logits


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def assert_close_to_float(ours, model):
    assert (logits(ours) - logits(model)).norm() < 0.02 * logits(model).norm()


@pytest.fixture(params=[gpt2, bert])
def make(request):
    return request.param


def test_every_layer_converts_and_the_model_shrinks(make):
    ours = quantize_dynamic(model := float_model(make))
    assert [m for m in ours.modules() if isinstance(m, nn.Linear | Conv1D)] == []
    assert len(saved(ours.state_dict())) < 0.7 * len(saved(model.state_dict()))
    assert_close_to_float(ours, model)


def test_tying_again_changes_nothing(make):
    ours = quantize_dynamic(float_model(make))
    before, state = logits(ours), copy.deepcopy(ours.state_dict())
    ours.tie_weights()
    assert torch.equal(logits(ours), before)
    torch.testing.assert_close(ours.state_dict(), state, rtol=0, atol=0)


def test_tying_brings_the_head_up_to_date(make):
    ours = quantize_dynamic(model := float_model(make))
    for each in model, ours:
        each.get_input_embeddings().weight.mul_(-2)
        if make is bert:
            each.cls.predictions.bias.add_(1)
    ours.tie_weights()
    assert torch.equal(logits(ours), logits(quantize_dynamic(model)))


@pytest.mark.parametrize("tie", [False, True])
def test_copies_and_states(make, tie, tmp_path):
    ours = quantize_dynamic(float_model(make))
    if tie:
        ours.tie_weights()
    ours.save_pretrained(tmp_path)
    copies = [copy.deepcopy(ours), torch.load(io.BytesIO(saved(ours)), weights_only=False)]
    for state in ours.state_dict(), safetensors.torch.load_file(tmp_path / "model.safetensors"):
        copies.append(quantize_dynamic(float_model(make, seed=1)))
        copies[-1].load_state_dict(state)
    for other in copies:
        assert torch.equal(logits(other), logits(ours))
        other.tie_weights()
        assert torch.equal(logits(other), logits(ours))


def test_generating_with_a_cache_gives_the_most_likely_tokens():
    ours = quantize_dynamic(float_model(gpt2))
    tokens = ours.generate(TOKENS, attention_mask=torch.ones_like(TOKENS), max_new_tokens=6)
    assert tokens.shape == (2, 13)
    assert torch.equal(ours(tokens).logits[:, 6:-1].argmax(-1), tokens[:, 7:])


def test_a_conv1d_is_the_linear_layer_of_its_transpose():
    torch.manual_seed(0)
    conv, linear, x = Conv1D(5, 12), nn.Linear(12, 5), torch.randn(2, 3, 12)
    conv.weight.data, conv.bias.data = linear.weight.data.T.contiguous(), linear.bias.data
    ours, expected = quantize_dynamic(conv), quantize_dynamic(linear)
    assert (ours.nx, ours.nf) == ours.weight.shape == (12, 5)
    np.testing.assert_array_equal(ours.weight.dequantize(), expected.weight.dequantize().T)
    for form in ours, torch.jit.trace(ours, x), torch.export.export(ours, (x,)).module():
        assert torch.equal(form(x), expected(x))

    for weight in conv.weight, ours.weight:
        other = quantize_dynamic(Conv1D(5, 12))
        other.weight, other.bias = weight, conv.bias
        assert torch.equal(other(x), expected(x))


def test_a_state_in_which_a_conv1d_is_float_still_loads():
    conv, ours, x = Conv1D(5, 12), quantize_dynamic(Conv1D(5, 12)), torch.randn(3, 12)
    ours.load_state_dict(conv.state_dict())
    assert torch.equal(ours(x), quantize_dynamic(conv)(x))
    with pytest.raises(RuntimeError, match=r"weight has shape \(12, 6\)"):
        ours.load_state_dict(Conv1D(6, 12).state_dict())


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("weight", torch.zeros(6, 12), ValueError, "resize the float model"),
        ("bias", nn.Parameter(torch.zeros(6)), ValueError, "resize the float model"),
        ("weight", None, TypeError, "weight must be a float tensor"),
        ("weight", torch.full((5, 12), torch.nan), ValueError, "NaN|finite"),
    ],
)
def test_an_unfit_parameter_leaves_the_layer_as_it_was(name, value, error, message):
    ours, x = quantize_dynamic(nn.Linear(12, 5)), torch.randn(3, 12)
    before = ours(x)
    with pytest.raises(error, match=message):
        setattr(ours, name, value)
    assert torch.equal(ours(x), before)

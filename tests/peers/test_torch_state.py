"""A `state_dict` holds the whole model, and nothing that is done to a module corrupts it."""

import copy
import gc
import io
import pickle
import weakref

import pytest
import safetensors.torch
import torch
import transformers
from peers.torch_models import MODELS, build, quantized
from torch import nn

import qkern
from qkern.torch import convert, quantize_dynamic

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*deprecated", "ignore:must run observer")


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_state_carries_the_whole_model(name, assign):
    (a, x), b, file = build(name), build(name, seed=1)[0], io.BytesIO()
    assert not torch.equal(a(x), b(x))
    torch.save(b.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert {type(value) for value in state.values()} == {torch.Tensor}
    a.load_state_dict(state, assign=assign)
    assert torch.equal(a(x), b(x))
    for key, tensor in a.state_dict().items():
        if not key.startswith("2."):  # shared with 3, whose tensors are assigned later
            assert (tensor.data_ptr() == state[key].data_ptr()) == assign


def test_a_state_loads_when_pytorch_swaps_tensors(monkeypatch):
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    (a, x), b = build("dynamic"), build("dynamic", seed=1)[0]
    a.load_state_dict(b.state_dict())
    assert torch.equal(a(x), b(x))


def test_a_state_with_one_scale_fits_a_model_with_many():
    x = torch.randn(4, 6)
    a, b = (convert(quantized(nn.Sequential(nn.Linear(6, 5)), x, (), many)) for many in (1, 0))
    a.load_state_dict(b.state_dict())
    assert torch.equal(a(x), b(x))


def test_missing_and_unexpected_keys():
    model = build("signed")[0]
    state = model.state_dict()
    del state["module.0.output_scale"]
    state["module.0.weight"] = torch.ones(1)
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*0\.output_scale.*Unexpected.*0\.weight"):
        model.load_state_dict(state)
    missing, unexpected = model.load_state_dict(state, strict=False)
    assert (missing, unexpected) == (["module.0.output_scale"], ["module.0.weight"])
    with pytest.raises(RuntimeError, match="Missing"):
        model.load_state_dict({})


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    ("key", "spoil", "message"),
    [
        ("weight_codes", lambda t: t[:1], "size mismatch for weight_codes"),
        ("weight_codes", torch.Tensor.float, "weight_codes is torch.float32"),
        ("weight_codes", torch.Tensor.byte, "weight_codes is torch.uint8"),
        ("weight_codes", lambda t: t.to("meta"), "no values"),
        ("weight_scale", torch.Tensor.half, "weight_scale is torch.float16"),
        ("weight_scale", torch.neg, "must be positive"),
        ("weight_zero_point", lambda t: t + 300, "zero_point is 300"),
        ("bias", torch.Tensor.tolist, "bias must be a tensor"),
        ("output_scale", lambda t: t * torch.nan, "output_scale is nan"),
        ("output_zero_point", lambda t: t * 0 + 256, "output_zero_point is 256"),
    ],
)
def test_an_unfit_state_is_refused_and_leaves_the_layer_as_it_was(key, spoil, message, assign):
    (model, x), state = build("signed"), build("signed", seed=1)[0].module[0].state_dict()
    before, state[key] = model(x), spoil(state[key])
    with pytest.raises(RuntimeError, match=message):
        model.module[0].load_state_dict(state, assign=assign)
    assert torch.equal(model(x), before)


def test_a_state_for_the_other_type_of_code_is_refused():
    with pytest.raises(RuntimeError, match=r"output_zero_point is torch\.int8"):
        build("images")[0].quant.load_state_dict(build("signed")[0].quant.state_dict())


CHANGES = {
    "half": lambda model: model.half().float(),
    "double": lambda model: model.double(),
    "to": lambda model: model.to("cpu", torch.bfloat16, memory_format=torch.channels_last),
    "type": lambda model: model.type(torch.float16),
    "share_memory": lambda model: model.share_memory(),
    "deepcopy": copy.deepcopy,
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "deepcopy for inference": torch.inference_mode()(copy.deepcopy),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("name", ["images", "dynamic"])
def test_casts_and_copies_change_nothing(name, change):
    (model, x), other = build(name), build(name, seed=1)[0]
    y, state = model(x), copy.deepcopy(model.state_dict())
    changed = change(model)
    assert torch.equal(changed(x), y)
    torch.testing.assert_close(changed.state_dict(), state, rtol=0, atol=0)
    changed.load_state_dict(other.state_dict())
    assert torch.equal(changed(x), other(x))
    assert changed is model or torch.equal(model(x), y)


def replace_data(module, name, values):
    getattr(module, name).data = values


WRITES = {
    "in place": lambda module, name, values: module.state_dict()[name].copy_(values),
    "through data": lambda module, name, values: getattr(module, name).data.copy_(values),
    "through NumPy": lambda module, name, values: (
        getattr(module, name).numpy().__setitem__(..., values.numpy())
    ),
    "new data": replace_data,
    "new tensor": setattr,
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("name", ["weight_codes", "weight_scale", "weight_zero_point", "bias"])
def test_no_write_leaves_stale_weights(name, write):
    layer, x = quantize_dynamic(nn.Linear(200, 100)), torch.randn(2, 200)
    before, values = layer(x), getattr(layer, name).flip(0) + 1
    write(layer, name, values)
    assert not torch.equal(layer(x), before) and torch.equal(layer(x), copy.deepcopy(layer)(x))
    assert layer.weight.codes.tolist() == layer.weight_codes.tolist()


@pytest.mark.parametrize("for_inference", [False, True])
def test_a_write_to_a_single_code_is_seen(for_inference):
    layer, x = quantize_dynamic(nn.Linear(200, 100)), torch.ones(2, 200)
    with torch.inference_mode(for_inference):
        layer.load_state_dict(copy.deepcopy(layer.state_dict()), assign=True)
        assert layer.weight_codes.is_inference() == for_inference
        before = layer(x)
        layer.weight_codes[0, 1] ^= 64
        assert (layer(x) != before).sum() == 2


def test_a_graph_whose_scales_were_rounded_refuses_to_run():
    layer, x = quantize_dynamic(nn.Linear(8, 4)), torch.randn(2, 8)
    with pytest.raises(RuntimeError, match="must stay float32"):
        torch.jit.trace(layer, x).half()(x)


def test_packed_weights_end_with_their_module():
    layer = quantize_dynamic(nn.Linear(8, 4))
    packed = weakref.ref(layer.weight.codes)
    assert packed() is not None
    del layer
    gc.collect()
    assert packed() is None


def test_a_layer_runs_on_the_target_of_the_call():
    layer = quantize_dynamic(nn.Linear(8, 4))
    with qkern.target("portable"):
        assert layer._packed(*layer.buffers()).target == "portable"
    assert layer._packed(*layer.buffers()).target == qkern.Linear(layer.weight).target


def test_a_shared_layer_stays_shared(tmp_path):
    (a, x), b = build("dynamic"), build("dynamic", seed=1)[0]
    safetensors.torch.save_model(b, tmp_path / "model.safetensors")
    safetensors.torch.load_model(a, tmp_path / "model.safetensors")
    assert a[2] is a[3] and torch.equal(a(x), b(x)) and isinstance(a[2].weight, qkern.QTensor)


@pytest.mark.parametrize("name", ["images", "rows", "signed"])
def test_safetensors(name):
    (a, x), b = build(name), build(name, seed=1)[0]
    a.load_state_dict(safetensors.torch.load(safetensors.torch.save(b.state_dict())))
    assert torch.equal(a(x), b(x))


@pytest.mark.parametrize("kind", ["BertModel", "BertForMaskedLM"])
@torch.no_grad()
def test_save_pretrained(kind, tmp_path):
    config = transformers.BertConfig(
        vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2
    )
    a, b = (quantize_dynamic(getattr(transformers, kind)(config)) for _ in range(2))
    b.save_pretrained(tmp_path)
    a.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    tokens = torch.randint(50, (2, 7))
    assert torch.equal(a(tokens)[0], b(tokens)[0])

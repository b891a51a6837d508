"""Small encoders with random weights, as PyTorch exports them, against PyTorch itself."""

import numpy as np
import pytest
import torch
import transformers

import qkern

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = SIZES | {"intermediate_size": 24, "vocab_size": 50}
ENCODERS = {
    "roberta": TEXT,  # whose positions are a running sum
    "mpnet": TEXT,  # whose relative positions go through a logarithm
    "modernbert": TEXT | {"pad_token_id": 0},  # with rotary positions
    "gpt2": SIZES | {"vocab_size": 50, "use_cache": False},  # with a causal mask
    "dinov2": SIZES | {"image_size": 16, "patch_size": 4},  # which resizes its positions
}


class HiddenStates(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, mask=None):
        return self.model(x, **{} if mask is None else {"attention_mask": mask})[0]


def inputs(name, batch, length):
    if name == "dinov2":
        return {"x": torch.randn(batch, 3, 4 * length, 12)}
    mask = torch.arange(length) < length - torch.arange(batch)[:, None]
    return {"x": torch.randint(3, 50, (batch, length)), "mask": mask.long()}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [14, 20])
@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_at_other_sizes_than_its_example(name, opset, tmp_path):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **ENCODERS[name])
    module, example = (
        HiddenStates(transformers.AutoModel.from_config(config)).eval(),
        inputs(name, 2, 5),
    )
    axes = {0: "batch", 2 if name == "dinov2" else 1: "length"}
    torch.onnx.export(
        module,
        tuple(example.values()),
        tmp_path / "model.onnx",
        input_names=list(example),
        dynamic_axes=dict.fromkeys(example, axes),
        opset_version=opset,
        dynamo=False,
    )
    model = qkern.load(tmp_path / "model.onnx")
    for batch, length in (1, 3), (3, 21):
        given = inputs(name, batch, length)
        [got] = model.run({key: tensor.numpy() for key, tensor in given.items()})
        np.testing.assert_allclose(got, module(**given).detach().numpy(), atol=2e-5)

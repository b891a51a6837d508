"""PyTorch's exports of quantization-aware training, against ONNX Runtime with no rewriting."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnx_models import steps
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx

import qkern

pytestmark = pytest.mark.filterwarnings("ignore")


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave = quantization.QuantStub(), quantization.DeQuantStub()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU())
        depthwise = nn.Conv2d(16, 16, 3, 1, 1, groups=16, bias=False)
        self.branch = nn.Sequential(depthwise, nn.BatchNorm2d(16))
        self.join = nn.quantized.FloatFunctional()
        self.wide = nn.Sequential(nn.Conv2d(16, 24, 1), nn.ReLU())
        self.mix, self.pool = nn.Linear(24, 20), nn.AdaptiveAvgPool1d(1)
        self.head = nn.Linear(20, 30)

    def forward(self, x):
        x = self.stem(self.enter(x))
        x = self.wide(self.join.add(x, self.branch(x)))
        x = self.mix(x.flatten(2).transpose(1, 2)).transpose(1, 2)
        return self.leave(self.head(self.pool(x).flatten(1)))


def images(count):
    """With a colour cast each, which survives the pool."""
    return torch.randn(count, 3, 12, 12) + 2 * torch.randn(count, 3, 1, 1)


def untrained():
    torch.manual_seed(0)
    network = Network()
    for norm in network.stem[1], network.branch[1]:
        nn.init.normal_(norm.weight)  # so half of the gains are negative
        nn.init.normal_(norm.bias, 0, 0.3)
    return network.train()


def qconfig(per_channel):
    weight = quantization.default_weight_fake_quant
    if per_channel:
        weight = quantization.default_per_channel_weight_fake_quant
    activation = quantization.FakeQuantize.with_args(quant_min=0, quant_max=255)
    return quantization.QConfig(activation, weight)


def eager(per_channel, fused=True):
    network = untrained()
    network.qconfig = qconfig(per_channel)
    groups = [["stem.0", "stem.1", "stem.2"], ["branch.0", "branch.1"], ["wide.0", "wide.1"]]
    return quantization.prepare_qat(
        quantization.fuse_modules_qat(network, groups) if fused else network
    )


def traced(per_channel):
    mapping = quantization.QConfigMapping().set_global(qconfig(per_channel))
    return quantize_fx.prepare_qat_fx(untrained(), mapping, (images(2),))


def trained(network):
    for _ in range(30):
        network(images(8))
    network.apply(quantization.disable_observer)
    return network.eval()


NETWORKS = {
    "fused": lambda per_channel: trained(eager(per_channel)),
    "unfused": lambda per_channel: trained(eager(per_channel, fused=False)),
    "traced": lambda per_channel: trained(traced(per_channel)),
    "converted": lambda per_channel: quantization.convert(trained(eager(per_channel))),
    "traced and converted": lambda per_channel: quantize_fx.convert_fx(
        trained(traced(per_channel))
    ),
}


def compared(path, x):
    """Our model, and its distances from ONNX Runtime in steps of the last quantization."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    [theirs] = onnxruntime.InferenceSession(path, options).run(None, {"x": x})
    model, levels = qkern.load(path), np.unique(theirs)
    assert len(levels) > 50
    return model, abs(model.run(x)[0] - theirs) / np.diff(levels).min()


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_an_export(tmp_path, name, per_channel):
    path, network, x = str(tmp_path / "m.onnx"), NETWORKS[name](per_channel), images(16)
    torch.onnx.export(network, (x,), path, input_names=["x"], opset_version=17, dynamo=False)
    model, distances = compared(path, x.numpy())
    assert distances.max() < 1.01 and distances.mean() < 0.2
    layers = [step for step in steps(model, {"x": x.numpy()}) if step.kind == "conv"]
    # Where nothing quantizes the pool's result, the head is the one layer in float.
    assert [step.y.dtype for step in layers] == [np.uint8] * (4 if "fused" in name else 5)

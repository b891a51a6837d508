"""Every layer of a pretrained ResNet-18, on a photograph's activations, against QNNPACK."""

import numpy as np
import pytest
import torch
from qnnpack_vectors import LAYERS, load, run_qkern, run_qnnpack
from torch.nn.utils import fuse_conv_bn_eval

import qkern
from benchmarks import networks

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")


def float_layers():
    """Each layer, with its batch norm folded in, and the input that the photograph gives it."""
    network, inputs = networks.resnet("resnet18"), {}
    modules = list(network.named_modules())
    for _, module in modules:
        module.register_forward_pre_hook(lambda module, x: inputs.update({module: x[0]}))
    assert network(torch.from_numpy(networks.photographs()[:1])).argmax() == 285  # a cat
    for i, (name, module) in enumerate(modules):
        if isinstance(module, torch.nn.Conv2d):
            yield name, fuse_conv_bn_eval(module, modules[i + 1][1]), inputs[module]
        elif isinstance(module, torch.nn.Linear):
            yield name, module, inputs[module]


def quantized(layer, x):
    weight = layer.weight.numpy()
    flat = weight.reshape(len(weight), -1)
    low, high = flat.min(1, initial=0), flat.max(1, initial=0)
    scales = np.maximum((high - low) / 255, np.finfo(np.float32).eps)  # as PyTorch's observers
    zero_points = np.rint(-low / scales).astype(np.int32) - 128
    zero_points[zero_points == 0] = 1
    codes, y = qkern.quantize(x.numpy()), qkern.quantize(layer(x).numpy())
    return {
        "x": codes.codes,
        "x_scale": codes.scale,
        "x_zero_point": codes.zero_point,
        "weight": qkern.quantize(weight, scales, zero_points, np.int8, axis=0).codes,
        "scales": scales,
        "zero_points": zero_points,
        "bias": layer.bias.numpy(),
        "scale": y.scale,
        "zero_point": y.zero_point,
    }


def safe_channels(data):
    """Those where QNNPACK's int32 sum cannot wrap."""
    filters = data["weight"].reshape(len(data["bias"]), -1) - data["zero_points"][:, None]
    bias = np.abs(data["bias"].astype(np.float64)) / (data["scales"] * data["x_scale"])
    return bias + 255 * np.abs(filters).sum(1) < 2**31


@pytest.fixture(scope="module")
def layers():
    found = []
    with torch.no_grad():
        for name, layer, x in float_layers():
            data, options = quantized(layer, x), {}
            if isinstance(layer, torch.nn.Conv2d):
                options = {"stride": layer.stride[0], "padding": layer.padding[0]}
            found.append((name, data, options, run_qnnpack(data, **options)))
    return found


def test_the_comparison_covers_the_network(layers):
    assert len(layers) == 21
    safe = np.concatenate([safe_channels(data) for _, data, _, _ in layers])
    assert safe.mean() > 0.99
    for _, data, _, theirs in layers:
        assert data["zero_points"].all()
        assert len(np.unique(data["zero_points"])) > 10
        assert len(np.unique(theirs)) > 50


@pytest.mark.parametrize("name", ["aarch32-neon", "aarch64-neon", "x86_64-sse2", "x86_64-avx2"])
def test_every_layer_gives_qnnpacks_bytes(layers, name):
    with qkern.target(name):
        for layer, data, options, theirs in layers:
            ours, safe = run_qkern(data, **options), safe_channels(data)
            np.testing.assert_array_equal(ours[:, safe], theirs[:, safe], layer, strict=True)


@pytest.mark.parametrize("name", LAYERS)
def test_the_recorded_vectors_are_qnnpacks(name):
    data = load(name)
    np.testing.assert_array_equal(run_qnnpack(data, **LAYERS[name][2]), data["y"], strict=True)

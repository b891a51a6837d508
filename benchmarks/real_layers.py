"""The 1x1 and linear layers of pretrained networks, with the inputs that they have there.

Real inputs are mostly small or zero, unlike uniform ones, and a kernel's speed may depend on that.
Each is quantized as a calibration would do it: over its whole range in eight samples.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

import qkern
from qkern._backends.backend import Array
from qkern.cli._workloads import Shape, conv, linear, symmetric

from .problems import Problem

_RESNET, _MOBILENET, _MINILM = "resnet50", "mobilenet_v2", "minilm"
_TOKENS = 100  # about as many as the sentences have in all


def _resnet_layers() -> Iterator[tuple[str, Shape]]:
    """One of each shape. A stage's first block has two of its own, and the others are alike."""
    inputs, size = 64, 56
    for stage in range(1, 5):
        width, stride = 32 << stage, min(stage, 2)
        yield f"layer{stage}.0.conv1", conv(1, inputs, width, size)
        if stride > 1:
            yield f"layer{stage}.0.downsample.0", conv(1, inputs, 4 * width, size, stride)
        inputs, size = 4 * width, size // stride
        yield f"layer{stage}.1.conv1", conv(1, inputs, width, size)
        yield f"layer{stage}.1.conv3", conv(1, width, inputs, size)
    yield "fc", linear(1, inputs, 1000)


def _mobilenet_layers() -> Iterator[tuple[str, Shape]]:
    """The first two, the pair that each stage repeats, and the last."""
    yield from (("1.2", conv(1, 32, 16, 112)), ("2.0", conv(1, 16, 96, 112)))
    for block, width, size in (3, 24, 56), (5, 32, 28), (8, 64, 14), (12, 96, 14), (15, 160, 7):
        yield f"{block}.0", conv(1, width, 6 * width, size)
        yield f"{block}.4", conv(1, 6 * width, width, size)
    yield "18", conv(1, 320, 1280, 7)


# By network, and by the name of the module in it.
LAYERS = {
    _RESNET: dict(_resnet_layers()),
    _MOBILENET: dict(_mobilenet_layers()),
    _MINILM: {
        "encoder.layer.2.attention.self.query": linear(_TOKENS, 384, 384),
        "encoder.layer.2.intermediate.dense": linear(_TOKENS, 384, 1536),
        "encoder.layer.2.output.dense": linear(_TOKENS, 1536, 384),
    },
}


def problem(network: str, name: str) -> Problem:
    shape, (weight, bias, inputs) = LAYERS[network][name], _recorded(network)[name]
    if shape.kernel:
        x = qkern.quantize(np.moveaxis(inputs, 1, -1))
        codes = np.moveaxis(x.codes[:1].copy(), -1, 1)  # channels-last
    else:
        x = qkern.quantize(inputs)
        codes = x.codes[: shape.size].copy()
    filters = symmetric(weight)
    units = (bias / (filters.scale * x.scale)).round().clip(-(2**30), 2**30).astype(np.int32)
    return Problem(shape, qkern.QTensor(codes, x.scale, x.zero_point), filters, units)


@cache
def _recorded(network: str) -> dict[str, tuple[Array, Array, Array]]:
    """The weights, bias and inputs of each layer, in floats."""
    import torch

    model, run, real_rows = _minilm() if network == _MINILM else _of_images(network)
    inputs = {}
    layers = {name: model.get_submodule(name) for name in LAYERS[network]}
    for layer in layers.values():
        layer.register_forward_pre_hook(lambda layer, x: inputs.update({layer: x[0][real_rows]}))
    with torch.inference_mode():
        run()
    return {
        name: (layer.weight.detach().numpy(), layer.bias.detach().numpy(), inputs[layer].numpy())
        for name, layer in layers.items()
    }


def _of_images(network: str) -> tuple[Any, Callable[[], object], Any]:
    """The model with its normalizations folded in, what runs it, and which rows are not padding."""
    import torch
    from torch.fx.experimental.optimization import fuse

    from . import networks

    model = fuse(networks.resnet(network)) if network == _RESNET else networks.mobilenet_v2()
    return model, lambda: model(torch.from_numpy(networks.photographs())), slice(None)


def _minilm() -> tuple[Any, Callable[[], object], Any]:
    from . import networks

    model, tokens = networks.minilm()
    return model, lambda: model(**tokens), tokens["attention_mask"].bool()

"""Small models that between them hold every module that qkern.torch makes."""

from functools import cache

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized as nnq

import qkern.torch


def quantized(body, x, fuse=(), per_channel=False, dtype=torch.quint8):
    """PyTorch's own static quantization of `body`, between stubs, calibrated on `x`."""
    torch.backends.quantized.engine = "qnnpack"
    body.eval()
    if fuse:
        body = quantization.fuse_modules(body, fuse)
    model = quantization.QuantWrapper(body)
    weight = "default_per_channel_weight_observer" if per_channel else "default_weight_observer"
    activation = quantization.MinMaxObserver.with_args(dtype=dtype)
    model.qconfig = quantization.QConfig(activation, getattr(quantization, weight))
    quantization.prepare(model, inplace=True)(x)
    return quantization.convert(model)


class Branches(nn.Module):
    """Pickles name this class, so it keeps its name, its module and its `forward`."""

    def __init__(self):
        super().__init__()
        for name in ("add", "add_relu", "mul", "cat", "scalars"):
            self.add_module(name, nnq.FloatFunctional())

    def forward(self, x):
        y = self.scalars.mul_scalar(self.scalars.add_scalar(x, 0.4), -0.5)
        parts = self.add.add(x, y), self.add_relu.add_relu(x, y), self.mul.mul(x, y)
        return self.cat.cat(parts, 1)


def _images(x):
    body = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, 2, 1), nn.ReLU()),
        *(nn.Conv2d(4, 4, 3, padding=(2, 1), padding_mode="reflect"), nn.ReLU()),
        nn.Conv2d(4, 6, 3, 1, 2, 2, 2, bias=False),
        nn.Flatten(),
        *(nn.Linear(144, 8), nn.ReLU()),
        nn.Dropout(),
        nn.Linear(8, 12),
    )
    return quantized(body, x, [["0", "1"], ["2", "3"], ["6", "7"]], per_channel=True)


def _rows(x):
    body = nn.Sequential(
        nn.ConvTranspose2d(3, 4, 3, 2, 1, 1),
        nn.Flatten(2),
        *(nn.Conv1d(4, 4, 5, 4, 1), nn.ReLU()),
        nn.Conv1d(4, 4, 3, 4, 1, padding_mode="reflect"),
        nn.ConvTranspose1d(4, 2, 3, 2, groups=2),
    )
    return quantized(body, x, [["2", "3"]])


def _activations(x):
    model = quantized(nn.Sequential(nn.LeakyReLU(0.3), nn.ELU(0.7), nn.Hardswish()), x)
    model.module.extend([nnq.ReLU6(), nnq.ReLU6(inplace=True), nnq.Sigmoid(1 / 256, 0)])
    return model


def _signed(x):
    return quantized(nn.Sequential(nn.Conv2d(3, 2, 3), nn.MaxPool2d(2)), x, dtype=torch.qint8)


def _float_model(x):
    shared = nn.Linear(6, 6, bias=False)
    return nn.Sequential(nn.Linear(x.shape[-1], 6), nn.ReLU(), shared, shared, nn.Linear(6, 3))


# For each name: the function of qkern.torch, and what makes its argument from a sample input.
MODELS = {
    "images": ("convert", _images),
    "rows": ("convert", _rows),
    "activations": ("convert", _activations),
    "branches": ("convert", lambda x: quantized(Branches(), x)),
    "signed": ("convert", _signed),
    "dynamic": ("quantize_dynamic", _float_model),
}


@cache
def _original(name, seed):
    torch.manual_seed(seed)
    x = torch.randn(2, 3, 8, 8) * (2 + seed) + seed
    return MODELS[name][1](x), x


def build(name, seed=0):
    """Our module and an input. Each seed gives other weights, scales and zero points."""
    model, x = _original(name, seed)
    return getattr(qkern.torch, MODELS[name][0])(model), x

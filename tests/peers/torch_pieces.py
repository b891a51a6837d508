"""A float module for each thing that `convert` takes. Each takes images of shape (4, 8, 8)."""

import torch
from torch import nn
from torch.ao.nn import quantized as nnq
from torch.nn import functional


class Forward(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.f = function, nnq.FloatFunctional()

    def forward(self, x):
        return self.function(self.f, x)


def relu_on_a_view(f, x):
    x = x.clone()
    x[:, :2].relu_()
    return x


def gated(f, x):
    return f.mul(torch.sigmoid(functional.adaptive_avg_pool2d(x, 1)), x)


PIECES = {
    "conv1d": lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 6, 5, 2, 1), nn.MaxPool1d(2)),
    "transposed": lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1),
    "transposed1d": lambda: nn.Sequential(nn.Flatten(2), nn.ConvTranspose1d(4, 6, 3, 2)),
    "reflecting conv": lambda: nn.Conv2d(4, 6, 3, padding=1, padding_mode="reflect"),
    "pads": lambda: nn.Sequential(nn.ReflectionPad2d(2), nn.ConstantPad2d((1, 0, 2, 1), 0.7)),
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu6": lambda: nn.Sequential(Forward(lambda f, x: f.mul_scalar(x, 3.0)), nn.ReLU6(True)),
    "hardtanh": nn.Hardtanh,
    "leaky_relu": lambda: nn.LeakyReLU(0.2),
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "upsample": lambda: nn.Upsample(scale_factor=2),
    "ceil mode": lambda: nn.MaxPool2d(3, 2, ceil_mode=True),
    "add": lambda: Forward(lambda f, x: f.add(x, torch.sigmoid(x))),
    "mul": lambda: Forward(lambda f, x: f.mul(x, x.transpose(2, 3))),
    "matmul": lambda: Forward(lambda f, x: f.matmul(x[:, :, :5], x.transpose(2, 3))),
    "small add_scalar": lambda: Forward(lambda f, x: f.add_scalar(x, 0.5)),
    "large add_scalar": lambda: Forward(lambda f, x: f.add_scalar(x, 7.0)),
    "negative add_scalar": lambda: Forward(lambda f, x: f.add_scalar(x, -7.0)),
    "mul_scalar": lambda: Forward(lambda f, x: f.mul_scalar(f.mul_scalar(x, 0.25), -2.0)),
    "mean": lambda: Forward(lambda f, x: x.mean([2, 3], keepdim=True)),
    "views": lambda: Forward(
        lambda f, x: torch.cat(x.chunk(2, dim=1)[::-1], 1)[..., 1:].flatten(1)
    ),
    "in place": lambda: Forward(relu_on_a_view),
    "avg_pool1d": lambda: nn.Sequential(nn.Flatten(2), nn.AvgPool1d(3, 2, 1), nn.AvgPool1d(3)),
    "NumPy's keywords": lambda: Forward(
        lambda f, x: torch.concatenate([x, x], axis=1).mean(axis=(2, 3), keepdims=True)
    ),
    "tensors as scalars": lambda: Forward(
        lambda f, x: f.mul_scalar(f.add_scalar(x, torch.tensor(2.0)), torch.tensor(0.5))
    ),
    "restacked": lambda: Forward(lambda f, x: torch.stack(x.flip(1).unbind(1), -1).movedim(1, 2)),
    "shaped as": lambda: Forward(lambda f, x: x.select(0, -1).expand_as(x).flatten().view_as(x)),
    "unshuffled": lambda: nn.Sequential(nn.PixelUnshuffle(2), nn.Dropout3d()),
    "functional activations": lambda: Forward(
        lambda f, x: functional.hardsigmoid(functional.leaky_relu(torch.clamp(x, -1, 2), 0.371))
    ),
    "in-place activations": lambda: nn.Sequential(
        Forward(lambda f, x: x.clone()), nn.Hardtanh(-1, 2, True), nn.Dropout(inplace=True)
    ),
    "gate": lambda: nn.Sequential(nn.Conv2d(4, 6, 1), nn.Hardswish(), Forward(gated)),
    "add_relu": lambda: Forward(lambda f, x: f.add_relu(x, x.flip(3))),
    "joined": lambda: Forward(lambda f, x: f.cat((x, torch.sigmoid(x)), 1)),
    "tuples": lambda: Forward(lambda f, x: torch.stack((torch.cat((x, x), 2),) * 2, 1)),
    "linear": lambda: nn.Sequential(nn.Linear(8, 5), nn.ReLU()),
    "average": lambda: nn.Sequential(nn.AvgPool2d(3, 1, 1), nn.AdaptiveAvgPool2d((None, 2))),
    "adaptive 1d": lambda: nn.Sequential(nn.Flatten(2), nn.AdaptiveAvgPool1d(4)),
    "row mean": lambda: Forward(lambda f, x: x.mean(-1)),
    "stretched": lambda: nn.Upsample(scale_factor=(2.1, 1.5)),
    "sized by a shape": lambda: Forward(
        lambda f, x: functional.interpolate(functional.max_pool2d(x, 2), x.shape[2:])
    ),
    "shuffled": lambda: nn.Sequential(nn.ChannelShuffle(2), nn.PixelShuffle(2)),
    "rearranged": lambda: Forward(
        lambda f, x: x.split(3, 2)[1].repeat(1, 2, 1, 1).permute(0, 3, 1, 2).unsqueeze(1).squeeze(1)
    ),
    "viewed": lambda: Forward(lambda f, x: x.view(x.size(0), -1, 2).expand(3, -1, -1, -1)[1]),
    "attributes": lambda: Forward(lambda f, x: x.data.mT.flatten(1).T.to(x.dtype).T),
}
# PyTorch has no quantized operator for these, or one that rounds in another way.
ONLY_OURS = {
    "bilinear": lambda: nn.UpsamplingBilinear2d(scale_factor=2),
    "bilinear, stretched": lambda: nn.Upsample(None, (2.1, 1.5), "bilinear", None, True),
    "linear rows": lambda: nn.Sequential(nn.Flatten(2), nn.Upsample(70, mode="linear")),
    "matmul with a vector": lambda: Forward(lambda f, x: f.matmul(x[0, 0, 0], x)),
    "replicated": lambda: nn.Sequential(nn.Conv2d(4, 4, 2), nn.ReplicationPad2d((1, 2, 0, 3))),
}

"""The layers that `qkern bench` and the comparisons in benchmarks/ time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch

import numpy as np
from numpy.typing import ArrayLike

from .._backends.backend import Array
from .._ops.conv import Conv2d, Linear
from .._ops.quantize import quantize
from .._ops.tensor import QTensor


@dataclass(frozen=True)
class Shape:
    """A convolution of a square image, padded by half its kernel, or a linear layer."""

    inputs: int
    outputs: int
    size: int  # the image's side, or a linear layer's rows
    kernel: int = 0  # 0 for a linear layer
    stride: int = 1
    groups: int = 1
    batch: int = 1

    @property
    def name(self) -> str:
        if not self.kernel:
            return f"linear {self.size} x {self.inputs} to {self.outputs}"
        window = f"{self.kernel}x{self.kernel}" + f"/{self.stride}" * (self.stride > 1)
        if self.groups > 1:
            return f"depthwise {window}, {self.inputs}, at {self.size}"
        return f"{window}, {self.inputs} to {self.outputs}, at {self.size}"

    @property
    def padding(self) -> int:
        return self.kernel // 2

    @property
    def weight_shape(self) -> tuple[int, ...]:
        window = (self.kernel, self.kernel) if self.kernel else ()
        return (self.outputs, self.inputs // self.groups, *window)

    @property
    def macs(self) -> int:
        pixels = math.ceil(self.size / self.stride) ** 2 if self.kernel else self.size
        return self.batch * pixels * math.prod(self.weight_shape)

    def random_input(self, rng: np.random.Generator) -> QTensor:
        """Uniform uint8 codes, channels-last."""
        pixels = (self.batch, self.size, self.size) if self.kernel else (self.batch * self.size,)
        codes = rng.integers(0, 256, (*pixels, self.inputs), np.uint8)
        return QTensor(np.moveaxis(codes, -1, 1), 0.02, 125)

    def gaussian_weight(self, rng: np.random.Generator) -> QTensor:
        return symmetric(rng.standard_normal(self.weight_shape, np.float32))

    def layer(self, weight: QTensor, bias: ArrayLike | None = None) -> Linear | Conv2d:
        if not self.kernel:
            return Linear(weight, bias)
        return Conv2d(weight, bias, stride=self.stride, padding=self.padding, groups=self.groups)


def symmetric(weight: Array) -> QTensor:
    """int8, with each output channel scaled to a largest magnitude of 127."""
    largest = np.abs(weight).reshape(len(weight), -1).max(1)
    return quantize(weight, np.maximum(largest, 1e-12) / 127, 0, np.int8, axis=0)


def linear(rows: int, inputs: int, outputs: int) -> Shape:
    return Shape(inputs, outputs, rows)


def conv(kernel: int, inputs: int, outputs: int, size: int, stride: int = 1) -> Shape:
    return Shape(inputs, outputs, size, kernel, stride)


def depthwise(kernel: int, channels: int, size: int, stride: int = 1) -> Shape:
    return Shape(channels, channels, size, kernel, stride, groups=channels)


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether any pattern, with * and ? as wildcards, occurs in the name. No pattern means all."""
    return not patterns or any(fnmatch(name, f"*{pattern.lower()}*") for pattern in patterns)


# From BERT, ResNet and MobileNet.
LAYERS = (
    linear(128, 768, 768),
    linear(128, 768, 3072),
    linear(32, 384, 1536),
    linear(1, 2048, 1000),
    linear(1024, 1024, 1024),
    conv(7, 3, 64, 224, stride=2),
    conv(3, 3, 32, 224, stride=2),
    conv(3, 64, 64, 56),
    conv(3, 256, 256, 14),
    conv(3, 512, 512, 7),
    conv(3, 128, 256, 28, stride=2),
    conv(1, 256, 64, 56),
    conv(1, 256, 1024, 14),
    conv(1, 16, 96, 112),
    conv(1, 144, 24, 56),
    depthwise(3, 32, 112),
    depthwise(3, 144, 56, stride=2),
    depthwise(3, 576, 14),
    depthwise(5, 240, 28),
)

"""A layer with its data and its exact result, as every contender is given it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

import qkern
from qkern._backends.backend import Array
from qkern._reference import conv as reference
from qkern.cli._workloads import Shape, symmetric

Rng = np.random.Generator
Weights = Callable[[Shape, Rng], qkern.QTensor | None]

_CONVOLUTIONAL_MODELS = ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k")
_TRANSFORMERS = ("sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased")


@dataclass(frozen=True)
class Problem:
    shape: Shape
    x: qkern.QTensor
    weight: qkern.QTensor
    bias: Array  # int32, in accumulator units
    zero_point: int = 128

    @cached_property
    def filters(self) -> Array:
        return reference.centered(self.weight.codes, self.weight.zero_point)

    @cached_property
    def sums(self) -> Array:
        shape, x = self.shape, reference.centered(self.x.codes, self.x.zero_point)
        if not shape.kernel:
            return np.asarray(x.astype(np.float64) @ self.filters.T.astype(np.float64), np.int64)
        padding = [(shape.padding, shape.padding)] * 2
        return reference.conv2d_sums(
            x, self.filters, [shape.stride] * 2, padding, groups=shape.groups
        )

    @property
    def unit(self) -> Array:
        """What a sum of 1 stands for, in each channel."""
        return np.asarray(self.weight.scale * np.float32(self.x.scale))

    @cached_property
    def scale(self) -> float:
        """The codes span four standard deviations on each side."""
        return float(np.float32((np.moveaxis(self.sums, 1, -1) * self.unit).std() / 32))

    @cached_property
    def expected(self) -> Array:
        x = (self.x.codes, self.x.scale, self.x.zero_point)
        return reference.requantize(
            self.sums, self.filters, self.bias, x, self.weight.scale, self.scale, self.zero_point
        )

    def with_one_zero_point(self) -> Problem:
        """The same codes, for a peer that takes no zero point per channel."""
        weight, points = self.weight, self.weight.zero_point
        if (points == points[0]).all():
            return self
        point = points[np.flatnonzero(points)[0]]
        return replace(self, weight=qkern.QTensor(weight.codes, weight.scale, point, 0))


def chain(shapes: Sequence[Shape], weights: Weights) -> list[Problem]:
    """Each layer reads the exact result of the one before. Empty if there are no such weights."""
    rng = np.random.default_rng(0)
    problems: list[Problem] = []
    x = shapes[0].random_input(rng)
    for shape in shapes:
        if (weight := weights(shape, rng)) is None:
            return []
        problem = Problem(shape, x, weight, rng.integers(-4000, 4000, shape.outputs, np.int32))
        problems.append(problem)
        x = qkern.QTensor(problem.expected, problem.scale, problem.zero_point)
    return problems


def gaussian(shape: Shape, rng: Rng) -> qkern.QTensor:
    return shape.gaussian_weight(rng)


def with_zero_points(shape: Shape, rng: Rng) -> qkern.QTensor:
    """Gaussian, with each channel's own range spread over all the codes."""
    return qkern.quantize(rng.standard_normal(shape.weight_shape), dtype=np.int8, axis=0)


def worst_case(shape: Shape, rng: Rng) -> qkern.QTensor:
    """-128 and 127 at random, which defeats every bound that a packer might prove."""
    codes = rng.choice(np.array([-128, 127], np.int8), shape.weight_shape)
    return qkern.QTensor(codes, 1 / 128, 0, axis=0)


def trained(shape: Shape, rng: Rng) -> qkern.QTensor | None:
    """The first weights of this shape in a few pretrained networks, if they have any."""
    models = _CONVOLUTIONAL_MODELS + (() if shape.kernel else _TRANSFORMERS)
    found = (weight for model in models for weight in _tensors(model, shape.weight_shape))
    return next(map(symmetric, found), None)


def _tensors(model: str, shape: tuple[int, ...]) -> Iterator[Array]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from safetensors import safe_open

    path = try_to_load_from_cache(model, "model.safetensors")
    path = path if isinstance(path, str) else hf_hub_download(model, "model.safetensors")
    with safe_open(path, "numpy") as file:
        for name in sorted(file.keys()):
            if tuple(file.get_slice(name).get_shape()) == shape and "embeddings" not in name:
                yield file.get_tensor(name)

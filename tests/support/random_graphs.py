"""Seeded random ONNX models, rich in the patterns that the graph's passes look for."""

import math
from typing import NamedTuple

import numpy as np
from onnx_models import Builder


class Image(NamedTuple):
    name: str
    shape: tuple


class _Grower:
    """Each method of the second half takes an image, and gives another's name and shape."""

    def __init__(self, seed, scale):
        self.b, self.scale = Builder(seed), scale
        self.random = self.b.random
        self.dtype = self.pick(np.uint8, np.int8)
        shape = self.pick(1, 1, 2), self.channels(), self.size(), self.size()
        self.images = [Image(self.qdq(self.b.image(*shape)), shape)]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def channels(self):
        return self.pick(1, 3, 8, 16, 20, 32, 40, 70) * self.pick(1, self.scale)

    def size(self):
        return int(self.random.integers(3, 9 * self.scale))

    def qdq(self, name):
        dtype = self.dtype if self.random.random() < 0.93 else self.pick(np.uint8, np.int8)
        scale, zero_point = self.pick((0.031, 120), (0.031, 120), (0.02, 0), (0.047, 99))
        return self.b.qdq(name, scale, zero_point + np.iinfo(dtype).min, dtype)

    def grow(self):
        x = self.pick(*self.images[-1:] * 4, *self.images)
        name, shape = self.pick(
            *(self.conv, self.conv, self.residual, self.residual, self.padded_conv, self.branches),
            *(self.transposed_conv, self.activation, self.arithmetic, self.concat, self.pool),
            *(self.resize, self.shuffle, self.transpose, self.slice, self.dense, self.mean),
        )(x)
        if math.prod(shape) < 12000 * self.scale**3:
            self.images.append(Image(self.qdq(name), shape))

    def like(self, x):
        return self.pick(*(image.name for image in self.images if image.shape == x.shape))

    def layer(self, x, outputs, keep_size=False):
        batch, inputs, *sizes = x.shape
        groups = self.pick(1, 1, math.gcd(inputs, outputs), math.gcd(inputs, outputs, 2))
        kernel, dilation = self.pick(1, 1, 3, 3, 3, 5), self.pick(1, 1, 1, 2)
        stride, pad = 1 if keep_size else self.pick(1, 1, 2), kernel // 2 * dilation
        weights = self.b.weights(outputs, inputs // groups, kernel, kernel, axis=self.pick(0, None))
        options = {"pads": [pad] * 4, "strides": [stride] * 2, "dilations": [dilation] * 2}
        bias = self.random.normal(size=outputs)
        y = self.b.node("Conv", x.name, weights, bias, group=groups, **options)
        return y, (batch, outputs, *(-(-size // stride) for size in sizes))

    # ---- Ways to grow ----

    def conv(self, x, outputs=None, keep_size=False):
        y = Image(*self.layer(x, outputs or self.pick(self.channels(), x.shape[1]), keep_size))
        y = y._replace(name=self.pick(str, self.qdq)(y.name))
        return self.pick(tuple, self.activation)(y)

    def residual(self, x):
        y = self.qdq(self.conv(x, x.shape[1], keep_size=True)[0])
        total = Image(self.b.node("Add", *self.random.permutation([y, self.like(x)])), x.shape)
        return self.pick(tuple, self.activation)(total)

    def padded_conv(self, x):
        top, left, bottom, right = self.random.integers(0, 3, 4).tolist()
        pads, mode = (
            [0, 0, top, left, 0, 0, bottom, right],
            self.pick("constant", "constant", "edge"),
        )
        value = self.pick(0.0, 0.0, 0.62)
        y = self.b.node("Pad", x.name, pads, value, mode=mode)
        shape = *x.shape[:2], x.shape[2] + top + bottom, x.shape[3] + left + right
        return self.conv(Image(self.qdq(y) if value else y, shape))

    def branches(self, x):
        parts = [self.conv(x, keep_size=True) for _ in range(self.pick(2, 3))]
        y = self.b.node("Concat", *(name for name, _ in parts), axis=1)
        return y, (x.shape[0], sum(shape[1] for _, shape in parts), *x.shape[2:])

    def transposed_conv(self, x):
        outputs, kernel = self.pick(1, 8, 20), self.pick(1, 2, 3)
        weights = self.b.weights(x.shape[1], outputs, kernel, kernel)
        y = self.b.node("ConvTranspose", x.name, weights, strides=[2, 2])
        return y, (x.shape[0], outputs, *(2 * size - 2 + kernel for size in x.shape[2:]))

    def activation(self, x):
        operator, *bounds = self.pick(["Relu"], ["Clip", -0.5, 1.0], ["HardSwish"], ["Sigmoid"])
        return self.b.node(operator, x.name, *bounds), x.shape

    def arithmetic(self, x):
        channels = self.qdq(self.random.normal(size=(x.shape[1], 1, 1)))
        other = self.pick(self.like(x), channels, self.qdq(self.mean(x)[0]))
        return self.b.node(self.pick("Add", "Mul", "Sub"), x.name, other), x.shape

    def concat(self, x):
        axis = self.pick(0, 1, 2, 3)
        shape = tuple(size * 2 if i == axis else size for i, size in enumerate(x.shape))
        return self.b.node("Concat", x.name, self.like(x), axis=axis), shape

    def pool(self, x):
        options = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2]}
        y = self.b.node(self.pick("MaxPool", "AveragePool"), x.name, **options)
        return y, (*x.shape[:2], *(-(-size // 2) for size in x.shape[2:]))

    def resize(self, x):
        shape = *x.shape[:2], self.size(), self.size()
        return self.b.node("Resize", x.name, "", "", shape), shape

    def shuffle(self, x):
        groups = self.b.node("Reshape", x.name, [0, math.gcd(x.shape[1], 4), -1, *x.shape[2:]])
        mixed = self.b.node("Transpose", groups, perm=[0, 2, 1, 3, 4])
        return self.b.node("Reshape", mixed, self.b.node("Shape", x.name)), x.shape

    def transpose(self, x):
        perm = self.pick([0, 1, 3, 2], [0, 2, 3, 1], [0, 3, 1, 2])
        return self.b.node("Transpose", x.name, perm=perm), tuple(x.shape[i] for i in perm)

    def slice(self, x):
        axis, step = self.pick(1, 2, 3), self.pick(1, 2, -1)
        start, end = (-1, -999) if step < 0 else (self.pick(0, x.shape[axis] // 2), 999)
        length = len(range(x.shape[axis])[start:end:step])
        shape = tuple(length if i == axis else size for i, size in enumerate(x.shape))
        return self.b.node("Slice", x.name, [start], [end], [axis], [step]), shape

    def dense(self, x):
        outputs = self.pick(5, 33)
        y = self.qdq(self.b.node("MatMul", x.name, self.b.weights(x.shape[3], outputs)))
        total = self.b.node("Add", y, self.qdq(self.random.normal(size=outputs)))
        return self.activation(Image(total, (*x.shape[:3], outputs)))

    def mean(self, x):
        axes = self.pick([2, 3], [2, 3], [1], [0, 3])
        shape = tuple(1 if i in axes else size for i, size in enumerate(x.shape))
        return self.b.node("ReduceMean", x.name, axes), shape


def random_graph(seed, scale=1):
    """A model and its input. A `scale` of 3 has layers that are worth Winograd, and threads."""
    grower = _Grower(seed, scale)
    for _ in range(12):
        grower.grow()
    last, other = grower.images[-1].name, grower.pick(*grower.images).name
    ends = [last, grower.pick(other, grower.b.node("Softmax", other, axis=1))]
    ends += [image.name for image in grower.images[2::4]]
    return grower.b.model(*dict.fromkeys(ends)), grower.b.feeds

"""Random TFLite networks, made of the blocks that converters write for published architectures.

One operator at a time cannot show a fault in fusing, in layouts or in the arena.
"""

import numpy as np
from tflite_models import SAME, VALID, TfliteFile, random_codes, random_parameters

BLOCKS = []


def block(function):
    BLOCKS.append(function)
    return function


class Network:
    """Each method takes an image of (batch, height, width, channels), and returns another."""

    def __init__(self, seed, dtype):
        self.rng, self.dtype, self.file = np.random.default_rng(seed), dtype, TfliteFile()
        self.lowest = int(np.iinfo(dtype).min)

    def number(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def zero_point(self):
        return self.lowest + self.number(80, 170)

    def add(self, operator, inputs, shape, scale, zero_point=None, **options):
        zero_point = self.zero_point() if zero_point is None else zero_point
        return self.file.add(operator, inputs, shape, self.dtype, scale, zero_point, **options)

    def constant(self, shape, scale):
        codes = random_codes(self.rng, shape, self.dtype)
        return self.file.constant(codes, np.float32(scale), self.zero_point())

    def conv(self, x, outputs=None, size=1, stride=1, padding=SAME):
        """A depthwise one, if it is given no outputs."""
        batch, *sizes, channels = x.shape
        weights = (outputs, size, size, channels) if outputs else (1, size, size, channels)
        *parameters, _ = random_parameters(self.file, self.rng, x, weights, 0 if outputs else 3)
        sizes = [-(-(n - (size - 1) * (padding == VALID)) // stride) for n in sizes]
        options = {"stride_w": stride, "stride_h": stride, "padding": padding}
        options["fused_activation_function"] = self.rng.choice([0, 0, 1, 3])
        name = "CONV_2D" if outputs else "DEPTHWISE_CONV_2D"
        options |= {} if outputs else {"depth_multiplier": 1}
        shape = batch, *sizes, outputs or channels
        return self.add(name, [x, *parameters], shape, self.rescaled(x, *parameters), **options)

    def rescaled(self, x, weights, bias):
        """Changes the weights' scales, so that a result of the scale returned fills its range."""
        scale = np.float32(self.rng.uniform(0.03, 0.08))
        depth = weights.data.size // bias.data.size
        weights.scale = np.float32(weights.scale * scale / (x.scale * 0.4 * np.sqrt(depth)))
        bias.scale = np.float32(x.scale) * weights.scale
        return scale

    def combine(self, operator, a, b):
        scale = a.scale * b.scale * 100 if operator == "MUL" else a.scale + b.scale
        shape, activation = np.broadcast_shapes(a.shape, b.shape), self.rng.choice([0, 0, 0, 1])
        return self.add(operator, [a, b], shape, scale, fused_activation_function=activation)

    def logistic(self, x):
        return self.add("LOGISTIC", [x], x.shape, 1 / 256, self.lowest)

    def join(self, parts, axis):
        first = parts[0]
        for i, x in enumerate(parts[1:], 1):
            if self.dtype == "int8":  # uint8 files leave that to the concatenation
                parts[i] = self.add("QUANTIZE", [x], x.shape, first.scale, first.zero_point)
        shape = np.concatenate([np.zeros(x.shape) for x in parts], axis).shape
        return self.file.move("CONCATENATION", parts, shape, axis=axis)

    def pool(self, name, x, size, stride):
        sizes = [-(-n // stride) for n in x.shape[1:3]]
        window = {"filter_width": size, "filter_height": size, "padding": SAME}
        window |= {"stride_w": stride, "stride_h": stride}
        return self.file.move(name, [x], (x.shape[0], *sizes, x.shape[3]), **window)

    def transpose(self, x, axes):
        return self.file.move("TRANSPOSE", [x, axes], np.take(x.shape, axes))

    def reshape(self, x, shape):
        return self.file.move("RESHAPE", [x, shape], np.zeros(x.shape).reshape(shape).shape)


@block
def inverted_residual(n, x):
    y = n.conv(n.conv(x, n.number(4, 40)), size=n.number(1, 2) * 2 + 1)
    return n.combine("ADD", x, n.conv(y, x.shape[3]))


@block
def padded_by_keras(n, x):
    pads = [[0, 0], [n.number(0, 1), 2], [n.number(0, 1), 2], [0, 0]]
    x = n.file.move("PAD", [x, pads], np.add(x.shape, np.sum(pads, 1)))
    return n.conv(x, n.number(0, 1) * n.number(4, 24), 3, n.number(1, 2), VALID)


@block
def squeeze_and_excite(n, x):
    means = n.add("MEAN", [x, [1, 2]], (x.shape[0], 1, 1, x.shape[3]), x.scale / 2, keep_dims=True)
    return n.combine("MUL", x, n.logistic(n.conv(n.conv(means, 4), x.shape[3])))


@block
def swish(n, x):
    x = n.conv(x, n.number(4, 24), 3)
    return n.combine("MUL", x, n.logistic(x))


@block
def hard_swish(n, x):
    x = n.conv(x, n.number(4, 24))
    if n.number(0, 1):
        return n.add("HARD_SWISH", [x], x.shape, x.scale * 0.7)
    ramp = n.combine("MUL", n.combine("ADD", x, n.constant((), 0.02)), n.constant((1,), 0.01))
    return n.combine("MUL", ramp, x)


@block
def batch_norm_left_unfolded(n, x):
    x = n.combine("MUL", x, n.constant(x.shape[3:], 0.01))
    return n.combine("SUB" if n.number(0, 1) else "ADD", x, n.constant(x.shape[3:], 0.01))


@block
def inception(n, x):
    pooled = n.pool("MAX_POOL_2D" if n.number(0, 1) else "AVERAGE_POOL_2D", x, 3, 1)
    return n.join([n.conv(x, n.number(1, 9)), n.conv(x, 8, 3), n.conv(pooled, 3), x], 3)


@block
def u_net(n, x):
    y = n.conv(n.pool("MAX_POOL_2D", x, 2, 2), n.number(4, 20), 3)
    shape = (*x.shape[:3], y.shape[3])
    if kind := n.number(0, 2):
        name = "RESIZE_BILINEAR" if kind == 1 else "RESIZE_NEAREST_NEIGHBOR"
        y = n.file.move(name, [y, shape[1:3]], shape, half_pixel_centers=True)
    else:
        weights, bias, _ = random_parameters(n.file, n.rng, y, (shape[3], 3, 3, shape[3]))
        scale, window = n.rescaled(y, weights, bias), {"stride_w": 2, "stride_h": 2}
        y = n.add("TRANSPOSE_CONV", [shape, weights, y, bias], shape, scale, **window)
    return n.conv(n.join([y, x], -1), n.number(4, 20), 3)


@block
def shuffle(n, x):
    x = n.conv(x, 2 * n.number(2, 9))
    halves = [n.file.tensor((*x.shape[:3], x.shape[3] // 2), n.dtype, x.scale, x.zero_point)]
    halves.append(n.file.tensor(halves[0].shape, n.dtype, x.scale, x.zero_point))
    n.file.operator("SPLIT", [3, x], halves, num_splits=2)
    y = n.reshape(n.join([halves[0], n.conv(halves[1], size=3)], 3), (*x.shape[:3], 2, -1))
    return n.reshape(n.transpose(y, [0, 1, 2, 4, 3]), x.shape)


@block
def channels_first_as_from_pytorch(n, x):
    planes = n.transpose(x, [0, 3, 1, 2])
    y = n.combine("ADD", planes, n.transpose(n.conv(x, x.shape[3], 3), [0, 3, 1, 2]))
    y = n.combine("MUL", n.join([y, planes], 1), n.constant((2 * x.shape[3], 1, 1), 0.01))
    return n.conv(n.transpose(y, [0, 2, 3, 1]), n.number(4, 20))


@block
def focus(n, x):
    shape = (x.shape[0], *(-(-size // 2) for size in x.shape[1:3]), x.shape[3])
    parts = [
        n.file.move("STRIDED_SLICE", [x, [0] * 4, [0] * 4, [1, a, b, 1]], shape, **_WHOLE)
        for a, b in [(2, 2), (-2, 2), (2, -2)]
    ]
    return n.conv(n.join(parts, 3), n.number(4, 20), 3)


_WHOLE = {"begin_mask": 15, "end_mask": 15}


def network(seed, dtype):
    """The file's bytes, its input, and the count of its outputs: a detector's head, and more."""
    n = Network(seed, dtype)
    shape = n.number(1, 2), n.number(4, 20), n.number(4, 20), n.number(1, 4)
    images = [n.file.input(shape, dtype, np.float32(0.03), n.zero_point())]
    for _ in range(n.number(2, 6)):
        images.append(BLOCKS[n.number(0, len(BLOCKS) - 1)](n, images[-1]))
    boxes = n.join([n.reshape(n.conv(x, 12, 3), (shape[0], -1, 4)) for x in images[-2:]], 1)
    outputs = [n.logistic(boxes), images[-1], images[n.number(1, len(images) - 2)]]
    return n.file.to_bytes(outputs), random_codes(n.rng, shape, dtype), len(outputs)

"""Inputs that every NumPy repeats: RandomState's stream is frozen, and default_rng's is not."""

import numpy as np

import qkern


class Samples:
    """`dtype` is that of the activations."""

    def __init__(self, dtype):
        self.dtype, self.random = dtype, np.random.RandomState(0)

    def codes(self, shape, dtype):
        return self.random.randint(0, 256, shape, np.uint8).view(dtype)

    def floats(self, *shape):
        return self.codes(shape, np.uint8).astype(np.float32) / np.float32(17) - np.float32(6)

    def zero(self, unsigned_code):
        return unsigned_code + int(np.iinfo(self.dtype).min)

    def tensor(self, *shape, scale=0.031, zero=121):
        return qkern.QTensor(self.codes(shape, self.dtype), scale, self.zero(zero))

    def channels_last(self, batch, channels, *plane):
        x = self.tensor(batch, *plane, channels)
        return qkern.QTensor(np.moveaxis(x.codes, -1, 1), x.scale, x.zero_point)

    def per_channel(self, *shape, axis=0, zero_points=False):
        channels = np.arange(shape[axis])
        zeros = channels % 7 - 3 if zero_points else 0
        return qkern.QTensor(self.codes(shape, np.int8), (channels % 9 + 4) / 7000, zeros, axis)

    def per_tensor(self, *shape):
        return qkern.QTensor(self.codes(shape, np.uint8), 0.0011, 131)

    def int32_bias(self, count):
        return self.random.randint(-30000, 30000, count, np.int32)

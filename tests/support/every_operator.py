"""Runs each operator on fixed data, and prints a digest of every result. Needs only NumPy."""

import hashlib
import json
import platform
import struct

import numpy as np

import qkern

random = np.random.RandomState(0)


def codes(shape, dtype=np.uint8):
    return random.randint(0, 256, shape, np.uint8).view(dtype)


def weight(*shape):
    scales = np.arange(1, shape[0] + 1) / 8192
    return qkern.QTensor(codes(shape, np.int8), scales, 0, axis=0)


def results(dtype):
    x, other = (qkern.QTensor(codes((2, 18, 9, 11), dtype), 1 / 32, zero) for zero in (100, 7))
    out, floats, bias = (1 / 8, 90), codes((5, 37)) / np.float32(17) - 3, np.arange(18) / 4
    strided = qkern.Conv2d(weight(18, 9, 3, 2), bias, stride=2, padding=1, groups=2)
    maxima, indices = qkern.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)
    transposed = qkern.QTensor(codes((18, 5, 3, 3)), 1 / 2048, 131)
    return {
        "conv": strided(x, *out),
        "sums": strided.accumulate(x),
        "depthwise": qkern.Conv2d(weight(18, 1, 3, 3), groups=18, activation="relu6")(x, *out),
        "linear": qkern.Linear(weight(18, 11), bias)(x, *out),
        "transposed": qkern.ConvTranspose2d(transposed, stride=2, output_padding=1)(x, *out),
        "dynamic": qkern.DynamicLinear(weight(18, 37), bias, per_row=True)(floats),
        "quantize": qkern.quantize(floats, dtype=dtype, axis=0),
        "dequantize": x.dequantize(),
        "gelu": qkern.gelu(x, *out),
        "leaky_relu": qkern.leaky_relu(x, 0.2),
        "relu": qkern.relu(x),
        "add": qkern.add(x, other, *out, activation=(-1, 5)),
        "mul": qkern.mul(x, other, *out),
        "concat": qkern.concat([x, other], 1, *out),
        "pad": qkern.pad(x, (2, -1, 0, 3), "reflect"),
        "max_pool": maxima,
        "indices": indices,
        "avg_pool": qkern.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        "adaptive_avg_pool": qkern.adaptive_avg_pool2d(x, (2, 3)),
    }


def digest(result):
    array = getattr(result, "codes", result)
    data = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return f"{array.dtype} {array.shape} {hashlib.sha256(data).hexdigest()}"


def refuses_what_cannot_fit():
    """4 GB of output, from a few bytes of input."""
    layer = qkern.Conv2d(weight(1, 1, 1, 1), padding=32768)
    try:
        layer(qkern.QTensor(codes((1, 1, 1, 1)), 1.0, 0), 1.0, 0)
    except (ValueError, MemoryError):
        return True
    return False


if __name__ == "__main__":
    from qkern._backends.native import best_target

    word = struct.calcsize("P")
    digests = [{k: digest(v) for k, v in results(dtype).items()} for dtype in (np.uint8, np.int8)]
    assert word == 8 or refuses_what_cannot_fit()
    print(json.dumps([platform.machine(), word, best_target(), digests]))

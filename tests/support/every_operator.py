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


def model_state(unit):
    """What the pickle of a small model holds, since making one from a file would need onnx."""
    u1, f4, scaling = np.dtype("u1"), np.dtype("f4"), (unit, 100)
    filters = {"weights": codes((18, 3, 3, 18), np.int8), "scales": np.full(18, 3e-4, f4)}
    filters |= {"zero_points": np.zeros(18, "i4"), "bias": None, "rounding": "onnx", "groups": 1}
    window = {"kernel": (3, 3), "strides": (1, 1), "dilations": (1, 1), "pads": (), "same": "upper"}
    result = {"output": (unit * 1.5, 90), "bounds": (3, 250)}
    nodes = [
        ("input", (), f4, {}),
        ("quantize", (0,), u1, {"output": scaling}),
        ("conv", (1,), u1, {"filters": filters, "window": window, "input": scaling} | result),
        ("look_up", (2,), u1, {"table": codes(256)}),
        ("add", (3, 1), u1, {"inputs": (scaling, scaling)} | result),
        ("softmax", (4,), f4, {"axis": 1, "scale": 0.03}),
        ("calculate", (5, 0), f4, {"function": "multiply"}),
    ]
    nodes = [(*node, ("", node[0])) for node in nodes]
    ends = {"inputs": [("x", f4, None)], "outputs": [("y", 6)]}
    return {"version": 1, "nodes": nodes, "target": None} | ends


def run_model(state, x):
    model = qkern.Model.__new__(qkern.Model)
    model.__setstate__(state)
    return model.run(x)[0]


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
        "matmul": qkern.matmul(x, qkern.QTensor(other.codes.swapaxes(2, 3), 1 / 512, 7), *out),
        "concat": qkern.concat([x, other], 1, *out),
        "pad": qkern.pad(x, (2, -1, 0, 3), "reflect"),
        "max_pool": maxima,
        "indices": indices,
        "avg_pool": qkern.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        "adaptive_avg_pool": qkern.adaptive_avg_pool2d(x, (2, 3)),
        "softmax": qkern.softmax(x, 1),
        "nearest": qkern.interpolate(x, scale_factor=2.1),
        "bilinear": qkern.interpolate(x, (20, 17), mode="bilinear"),
        "model": run_model(model_state(1 / 32), x.dequantize()),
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

"""Calls of every public operator. A result's name starts with that of its operator."""

import numpy as np

import qkern
from released.results import fingerprint
from released.samples import Samples


def static_layers(s):
    """The wide ones are large enough for the fast paths."""
    image, wide, line = s.tensor(2, 6, 9, 11), s.channels_last(1, 64, 28, 28), s.tensor(2, 6, 23)
    weight, plain, bias = s.per_channel, s.per_tensor, s.floats
    uneven = {"stride": (2, 1), "padding": ((0, 1), (2, 0)), "dilation": (1, 2), "groups": 2}
    doubling = {"stride": 2, "padding": 1, "output_padding": 1}
    return {
        "Linear": (qkern.Linear(weight(19, 11), bias(19)), image),
        "Linear one row": (qkern.Linear(plain(70, 300), s.int32_bias(70)), s.tensor(300)),
        "Linear wide": (qkern.Linear(weight(96, 256), activation="relu"), s.tensor(128, 256)),
        "Conv1d": (qkern.Conv1d(weight(7, 6, 5), bias(7), stride=2, padding=(1, 3)), line),
        "Conv1d same": (qkern.Conv1d(plain(6, 1, 4), padding="same", groups=6), line),
        "Conv2d": (qkern.Conv2d(weight(10, 3, 3, 2, zero_points=True), bias(10), **uneven), image),
        "Conv2d no batch": (qkern.Conv2d(plain(9, 3, 7, 7), stride=2), s.tensor(3, 20, 21)),
        "Conv2d 1x1": (qkern.Conv2d(weight(48, 64, 1, 1), s.int32_bias(48)), wide),
        "Conv2d 3x3": (qkern.Conv2d(weight(64, 64, 3, 3), bias(64), padding=1), wide),
        "Conv2d depthwise": (
            qkern.Conv2d(weight(64, 1, 3, 3), bias(64), padding=1, groups=64, activation="relu6"),
            wide,
        ),
        "Conv2d depthwise 5x5": (qkern.Conv2d(plain(64, 1, 5, 5), stride=2, groups=64), wide),
        "Conv2d multiplier": (
            qkern.Conv2d(weight(12, 1, 3, 3), groups=6, activation=(-0.5, None)),
            image,
        ),
        "ConvTranspose1d": (qkern.ConvTranspose1d(plain(6, 2, 5), stride=3, groups=2), line),
        "ConvTranspose2d": (
            qkern.ConvTranspose2d(weight(6, 5, 3, 3, axis=1), bias(5), **doubling),
            image,
        ),
    }


def layers(s):
    results = {}
    for name, (layer, x) in static_layers(s).items():
        results[name] = layer(x, 0.083, s.zero(110))
        results[f"{name} sums"] = layer.accumulate(x)
    halves = qkern.Linear(qkern.QTensor(np.int8([[1], [-1]]), 0.5, 0))
    results["Linear ties"] = halves(s.tensor(200, 1, scale=1.0), 1.0, s.zero(127))
    x, weight, bias = s.floats(3, 5, 37), s.per_channel(18, 37), s.floats(18)
    return results | {
        "DynamicLinear": qkern.DynamicLinear(s.per_tensor(18, 37))(x),
        "DynamicLinear per row": qkern.DynamicLinear(weight, bias, per_row=True)(x),
        "DynamicLinear relu": qkern.DynamicLinear(weight, bias, activation="relu")(x),
    }


def conversions(s):
    x, dtype = s.floats(3, 5, 7), s.dtype
    edges = np.float32([*np.arange(-8, 8) / 2, np.inf, -np.inf, np.nan, 1e30, -0.0])
    per_axis = qkern.quantize(x, dtype=dtype, axis=1)
    return {
        "quantize": qkern.quantize(x, 0.047, s.zero(100), dtype),
        "quantize by range": qkern.quantize(x, dtype=dtype),
        "quantize per axis": per_axis,
        "quantize ties and extremes": qkern.quantize(edges, 1.0, s.zero(127), dtype),
        "QTensor dequantize": s.channels_last(2, 5, 3, 4).dequantize(),
        "QTensor dequantize per axis": per_axis.dequantize(),
    }


def activations(s):
    x = qkern.QTensor(np.arange(256, dtype=np.uint8).view(s.dtype), 0.043, s.zero(131))
    output = 0.023, s.zero(20)
    fixed = qkern.relu, qkern.sigmoid, qkern.hardsigmoid, qkern.tanh, qkern.leaky_relu
    return {
        **{f.__name__: f(x) for f in fixed},
        **{f.__name__: f(x, *output) for f in (qkern.hardswish, qkern.silu, qkern.gelu)},
        "leaky_relu rescaled": qkern.leaky_relu(x, 0.2, *output),
        "elementwise": qkern.elementwise(np.square, x, *output),
    }


def arithmetic(s):
    a, b = s.channels_last(2, 19, 9, 11), s.tensor(2, 19, 9, 11, scale=0.017, zero=7)
    row, output = s.tensor(19, 1, 1, scale=0.062, zero=128), (0.062, s.zero(91))
    results = {}
    for f in qkern.add, qkern.mul:
        results[f.__name__] = f(a, b, *output)
        results[f"{f.__name__} broadcast"] = f(b, row, *output)
        results[f"{f.__name__} with ties"] = f(a, row, *output, activation=(-1, 5))
    return results


def pools(s):
    x, last, line = s.tensor(2, 5, 9, 11), s.channels_last(2, 19, 12, 11), s.tensor(2, 5, 23)
    return {
        "max_pool1d": qkern.max_pool1d(line, 3),
        "max_pool1d indices": qkern.max_pool1d(line, 3, 2, 1, 2, True, True),
        "max_pool2d": qkern.max_pool2d(last, 3, 2, 1),
        "max_pool2d indices": qkern.max_pool2d(x, (3, 2), 2, 1, (1, 2), True, True),
        "avg_pool2d with ties": qkern.avg_pool2d(last, 2),
        "avg_pool2d padded": qkern.avg_pool2d(last, 3, 2, 1, ceil_mode=True),
        "avg_pool2d without padding": qkern.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        "adaptive_avg_pool2d": qkern.adaptive_avg_pool2d(x, (2, None)),
        "adaptive_avg_pool2d global": qkern.adaptive_avg_pool2d(last, 1),
    }


def movement(s):
    x, last = s.tensor(2, 5, 9, 11), s.channels_last(2, 5, 9, 11)
    other = s.tensor(2, 5, 9, 11, scale=0.017, zero=7)
    return {
        "pad": qkern.pad(last, (1, 2)),
        "pad with a value": qkern.pad(x, (1, 0, -2, 3, 1, 1), value=0.7),
        "pad reflect": qkern.pad(x, (2, -1, 0, 3), "reflect"),
        "pad replicate": qkern.pad(last, (2, 1, 4, 0), "replicate"),
        "concat": qkern.concat([last, last], 1),
        "concat rescaled": qkern.concat([x, other], -1, 0.062, s.zero(91)),
    }


def operator_results():
    return {
        f"{name} {dtype.__name__}": fingerprint(result)
        for dtype in (np.uint8, np.int8)
        for family in (layers, conversions, activations, arithmetic, pools, movement)
        for name, result in family(Samples(dtype)).items()
    }

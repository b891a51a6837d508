"""What goes into the pickles."""

import numpy as np

import qkern
from released.results import fingerprint
from released.samples import Samples


def layer_cases():
    """Each is a layer, the arguments of a call, and the result."""
    s, signed = Samples(np.uint8), Samples(np.int8)
    weight, plain, bias, int32_bias = s.per_channel, s.per_tensor, s.floats, s.int32_bias
    matrix, line, image = s.tensor(3, 6), signed.tensor(2, 4, 9), s.channels_last(1, 4, 6, 7)
    uneven = {"stride": (2, 1), "padding": ((0, 1), (2, 0)), "dilation": (1, 2), "groups": 2}
    static = {
        "Linear": (qkern.Linear(plain(5, 6)), matrix),
        "Linear options": (qkern.Linear(weight(5, 6), bias(5), activation="relu"), matrix),
        "Linear int32 bias": (qkern.Linear(weight(5, 6, zero_points=True), int32_bias(5)), matrix),
        "Conv1d": (qkern.Conv1d(plain(3, 4, 2), int32_bias(3), padding="same"), line),
        "Conv1d options": (
            qkern.Conv1d(weight(6, 2, 3), bias(6), stride=2, padding=(1, 2), dilation=2, groups=2),
            line,
        ),
        "Conv2d": (qkern.Conv2d(plain(3, 4, 3, 3), int32_bias(3)), image),
        "Conv2d options": (
            qkern.Conv2d(weight(6, 2, 3, 2), bias(6), **uneven, activation=(-1, None)),
            image,
        ),
        "Conv2d depthwise": (
            qkern.Conv2d(weight(4, 1, 3, 3), bias(4), groups=4, activation="relu6"),
            image,
        ),
        "ConvTranspose1d": (qkern.ConvTranspose1d(plain(4, 3, 2), int32_bias(3)), line),
        "ConvTranspose1d depthwise": (
            qkern.ConvTranspose1d(weight(4, 1, 3), bias(4), stride=3, output_padding=2, groups=4),
            line,
        ),
        "ConvTranspose2d": (qkern.ConvTranspose2d(plain(4, 2, 2, 2), int32_bias(2)), image),
        "ConvTranspose2d options": (
            qkern.ConvTranspose2d(
                weight(4, 3, 3, 2, axis=1), bias(6), **uneven, output_padding=1, activation="relu"
            ),
            image,
        ),
    }
    with qkern.target("portable"):
        static["made under portable"] = qkern.Conv2d(weight(3, 4, 1, 1), bias(3)), image
    with qkern.target("aarch32-neon"):
        static["made under aarch32-neon"] = qkern.Linear(weight(5, 6), bias(5)), matrix
    calls = {name: (layer, (x, 0.043, 70)) for name, (layer, x) in static.items()}
    per_row = qkern.DynamicLinear(weight(5, 6), bias(5), activation=(-2, 3), per_row=True)
    calls["DynamicLinear"] = qkern.DynamicLinear(plain(5, 6)), (s.floats(3, 6),)
    calls["DynamicLinear options"] = per_row, (s.floats(3, 6),)
    return {name: (f, x, fingerprint(f(*x))) for name, (f, x) in calls.items()}


def tensor_cases():
    """Each is a tensor, and what it holds."""
    s = Samples(np.int8)
    last = s.channels_last(2, 3, 4, 5)
    tensors = {
        "per tensor": Samples(np.uint8).tensor(3, 4),
        "scalar": s.tensor(),
        "per axis": s.per_channel(2, 3, 4, axis=2, zero_points=True),
        "channels-last": last,
        "channels-last per axis": qkern.QTensor(last.codes, [0.1, 0.2, 0.3], [-1, 0, 5], axis=1),
    }
    return {name: (x, fingerprint((x, x.dequantize()))) for name, x in tensors.items()}

"""The operators and layers that the second release added."""

import numpy as np

import qkern
from released.results import fingerprint
from released.samples import Samples


def rounding_layers(s):
    """Each is a layer and the arguments of a call. Their scales make many ties."""
    weight = qkern.QTensor(np.int8([1, -1, 3]).reshape(3, 1, 1, 1), [0.25, 0.5, 0.125], 0, axis=0)
    found = {}
    for rounding in "pytorch", "onnx", "tflite":
        layers = {
            "Linear": qkern.Linear(s.per_channel(3, 8), s.floats(3), rounding=rounding),
            "Conv1d": qkern.Conv1d(s.per_tensor(2, 1, 2), rounding=rounding),
            "Conv2d": qkern.Conv2d(weight, rounding=rounding),
            "ConvTranspose1d": qkern.ConvTranspose1d(s.per_tensor(1, 2, 2), rounding=rounding),
            "ConvTranspose2d": qkern.ConvTranspose2d(s.per_tensor(1, 2, 2, 2), rounding=rounding),
        }
        for name, layer in layers.items():
            shape = (1, 1, 4, 8) if "2d" in name else (2, 1, 8)
            scale = 1 if name == "Conv2d" else 0.25
            found[f"{name} {rounding}"] = layer, (s.tensor(*shape, scale=1), scale, s.zero(127))
    return found


def results(s):
    x, last, output = s.tensor(2, 3, 5, 7), s.channels_last(1, 19, 5, 7), (0.31, s.zero(110))
    return {name: layer(*x) for name, (layer, x) in rounding_layers(s).items()} | {
        "matmul": qkern.matmul(x, s.tensor(3, 7, 18), *output),
        "matmul options": qkern.matmul(
            x, Samples(np.int8).tensor(7), *output, activation="relu", rounding="tflite"
        ),
        "softmax": qkern.softmax(x),
        "softmax of channels": qkern.softmax(last, 1),
        "interpolate": qkern.interpolate(x, scale_factor=2.3),
        "interpolate exact": qkern.interpolate(last, (4, 9), mode="nearest-exact"),
        "interpolate linear": qkern.interpolate(s.tensor(2, 3, 9), 14, mode="linear"),
        "interpolate bilinear": qkern.interpolate(last, scale_factor=2, mode="bilinear"),
        "interpolate corners": qkern.interpolate(x, (8, 6), mode="bilinear", align_corners=True),
    }


def operator_results():
    return {
        f"{name} {dtype.__name__}": fingerprint(result)
        for dtype in (np.uint8, np.int8)
        for name, result in results(Samples(dtype)).items()
    }

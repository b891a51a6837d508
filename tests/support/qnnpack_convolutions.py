"""Depthwise and transposed layers for comparing with PyTorch's QNNPACK engine.

With PyTorch installed, `python tests/support/qnnpack_convolutions.py` records its results again.
"""

from pathlib import Path

import numpy as np
from qnnpack_vectors import FIELDS, random_layer, run_qkern, run_qnnpack

import qkern

FILE = Path(__file__).parents[1] / "data" / "qnnpack-convolutions.npz"
# The shape of the input, that of the weights with the output channels first, and the options.
LAYERS = {
    "depthwise-3x3s2": ((1, 24, 7, 8), (24, 1, 3, 3), {"stride": 2, "padding": 1, "groups": 24}),
    "depthwise-5x5": ((1, 17, 5, 7), (17, 1, 5, 5), {"padding": 2, "groups": 17}),
    "depthwise-ties": ((1, 16, 5, 5), (16, 1, 1, 2), {"dilation": 2, "groups": 16}),
    "depthwise-multiplier": ((1, 6, 30), (18, 1, 4), {"groups": 6}),
    "transposed-1d": ((2, 5, 9), (7, 5, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
    "transposed-2d": ((1, 9, 4, 3), (10, 9, 4, 4), {"stride": 2, "padding": 1}),
    "transposed-dilated": ((1, 4, 3, 3), (6, 4, 2, 3), {"stride": 3, "dilation": 2}),
    "transposed-ties": ((1, 2, 4, 4), (12, 2, 2, 2), {"stride": 2}),
}


def load(name):
    with np.load(FILE) as file:
        return {field: file[f"{name}.{field}"] for field in [*FIELDS, "y"]}


def random_data(rng, name):
    return random_layer(rng, *LAYERS[name][:2], ties=name.endswith("ties"))


def ours(name, data):
    options = LAYERS[name][2]
    if name.startswith("depthwise"):
        return run_qkern(data, **options)
    x = qkern.QTensor(data["x"], data["x_scale"], data["x_zero_point"])
    weight = qkern.QTensor(data["weight"].swapaxes(0, 1), data["scales"], data["zero_points"], 1)
    kind = qkern.ConvTranspose1d if data["x"].ndim == 3 else qkern.ConvTranspose2d
    return kind(weight, data["bias"], **options)(x, data["scale"], data["zero_point"]).codes


def theirs(name, data):
    run = run_qnnpack if name.startswith("depthwise") else _transposed_in_qnnpack
    return run(data, **LAYERS[name][2])


def _transposed_in_qnnpack(data, stride=1, padding=0, output_padding=0, dilation=1):
    """It has per-channel scales right only on axis 1, with one group."""
    import torch

    torch.backends.quantized.engine = "qnnpack"
    values = {field: torch.tensor(data[field]) for field in FIELDS}
    x = torch._make_per_tensor_quantized_tensor(
        values["x"], float(data["x_scale"]), int(data["x_zero_point"])
    )
    weight = torch._make_per_channel_quantized_tensor(
        values["weight"].transpose(0, 1).contiguous(),
        values["scales"].double(),
        values["zero_points"].long(),
        1,
    )
    axes = weight.ndim - 2
    name = f"conv_transpose{axes}d"
    geometry = [[size] * axes for size in (stride, padding, output_padding, dilation)]
    packed = getattr(torch.ops.quantized, f"{name}_prepack")(weight, values["bias"], *geometry, 1)
    y = getattr(torch.ops.quantized, name)(x, packed, float(data["scale"]), int(data["zero_point"]))
    return y.int_repr().numpy()


if __name__ == "__main__":
    rng, arrays = np.random.default_rng(0), {}
    for name in LAYERS:
        data = random_data(rng, name)
        data["y"] = theirs(name, data)
        arrays |= {f"{name}.{field}": value for field, value in data.items()}
    np.savez_compressed(FILE, **arrays)

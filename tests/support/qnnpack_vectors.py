"""Small layers with QNNPACK's results, kept so that the comparison outlives PyTorch's int8 types.

With PyTorch installed, `python tests/support/qnnpack_vectors.py` records them again.
"""

from pathlib import Path

import numpy as np

import qkern

FILE = Path(__file__).parents[1] / "data" / "qnnpack-layers.npz"
# The shapes of the input and of the weights, and the options.
LAYERS = {
    "linear": ((9, 37), (21, 37), {}),
    "linear-ties": ((16, 2), (24, 2), {}),
    "conv1d": ((2, 5, 19), (7, 5, 4), {"stride": 2, "padding": 1}),
    "first": ((1, 3, 13, 12), (10, 3, 7, 7), {"stride": 2, "padding": 3}),
    "3x3-relu": ((1, 16, 8, 8), (17, 16, 3, 3), {"padding": 1, "activation": "relu"}),
    "1x1-ties": ((1, 3, 6, 5), (12, 3, 1, 1), {}),
    "grouped": ((1, 6, 9, 7), (9, 2, 3, 2), {"dilation": 2, "groups": 3}),
    "depthwise": ((1, 19, 6, 7), (19, 1, 3, 3), {"padding": 1, "groups": 19}),
}
FIELDS = "x x_scale x_zero_point weight scales zero_points bias scale zero_point".split()


def load(name):
    with np.load(FILE) as file:
        return {field: file[f"{name}.{field}"] for field in [*FIELDS, "y"]}


def run_qkern(data, **options):
    x = qkern.QTensor(data["x"], data["x_scale"], data["x_zero_point"])
    weight = qkern.QTensor(data["weight"], data["scales"], data["zero_points"], axis=0)
    kind = {2: qkern.Linear, 3: qkern.Conv1d, 4: qkern.Conv2d}[data["weight"].ndim]
    return kind(weight, data["bias"], **options)(x, data["scale"], data["zero_point"]).codes


def run_qnnpack(data, stride=1, padding=0, dilation=1, groups=1, activation=None):
    import torch

    torch.backends.quantized.engine = "qnnpack"
    values = {field: torch.tensor(data[field]) for field in FIELDS}
    x = torch._make_per_tensor_quantized_tensor(
        values["x"], float(data["x_scale"]), int(data["x_zero_point"])
    )
    weight = torch._make_per_channel_quantized_tensor(
        values["weight"], values["scales"].double(), values["zero_points"].long(), 0
    )
    axes = weight.ndim - 2
    name = f"conv{axes}d" if axes else "linear"
    geometry = [[stride] * axes, [padding] * axes, [dilation] * axes, groups] if axes else []
    packed = getattr(torch.ops.quantized, f"{name}_prepack")(weight, values["bias"], *geometry)
    operator = getattr(torch.ops.quantized, f"{name}_{activation}" if activation else name)
    return operator(x, packed, float(data["scale"]), int(data["zero_point"])).int_repr().numpy()


def random_layer(rng, x_shape, weight_shape, ties):
    outputs, depth = weight_shape[0], np.prod(weight_shape[1:])
    limit = 4 if ties else 128  # small sums, halved or quartered, often end in .5
    scales = rng.choice([0.5, 0.25, 1.5], outputs) if ties else rng.uniform(0.002, 0.01, outputs)
    return {
        "x": rng.integers(128 - 8 * limit if ties else 0, 128 + limit, x_shape).astype(np.uint8),
        "x_scale": np.float32(1 if ties else 0.037),
        "x_zero_point": np.int32(113),
        "weight": rng.integers(-limit, limit, weight_shape).astype(np.int8),
        "scales": scales.astype(np.float32),
        "zero_points": (rng.choice([-1, 1], outputs) * rng.integers(1, 2 + limit // 4, outputs)),
        "bias": rng.standard_normal(outputs).astype(np.float32),
        "scale": np.float32(1 if ties else 0.031 * np.sqrt(depth)),
        "zero_point": np.int32(121),
    }


if __name__ == "__main__":
    rng, arrays = np.random.default_rng(0), {}
    for name, (x_shape, weight_shape, options) in LAYERS.items():
        data = random_layer(rng, x_shape, weight_shape, ties=name.endswith("ties"))
        data["y"] = run_qnnpack(data, **options)
        arrays |= {f"{name}.{field}": value for field, value in data.items()}
    np.savez_compressed(FILE, **arrays)

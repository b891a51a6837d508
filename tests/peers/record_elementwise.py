"""Runs elementwise operators on PyTorch's QNNPACK engine. As a script, it records the vectors:

PYTHONPATH=tests/support python tests/peers/record_elementwise.py
"""

import numpy as np
import torch
from elementwise_vectors import FILE, OPERATORS

from qkern._reference.elementwise import dynamic_parameters

RECORDED_CASES = 6


def _tensor(codes, scale, zero_point):
    return torch._make_per_tensor_quantized_tensor(torch.tensor(codes), scale, zero_point)


def _clear_of_ties(x, scale):
    """At a tie, PyTorch's quantize differs from ONNX Runtime's and from qkern's."""
    return np.where(np.abs(x / scale % 1 - 0.5) < 1e-3, 0, x).astype(np.float32)


def _dynamic(rng):
    x = (rng.normal(rng.normal(), 1, (5, 24)) * 2 ** rng.uniform(-12, 4)).astype(np.float32)
    ends = (x == x.min()) | (x == x.max())
    x = np.where(ends, x, _clear_of_ties(x, dynamic_parameters(x)[0]))
    codes = rng.integers(-128, 128, (11, 24)).astype(np.int8)
    scales = (2 ** rng.uniform(-9, -5, 11)).astype(np.float32)
    bias = rng.normal(0, np.abs(x).max(), 11).astype(np.float32)
    weight = torch._make_per_channel_quantized_tensor(
        torch.tensor(codes), torch.tensor(scales).double(), torch.zeros(11, dtype=torch.int64), 0
    )
    packed = torch.ops.quantized.linear_prepack(weight, torch.tensor(bias))
    y = torch.ops.quantized.linear_dynamic(torch.tensor(x), packed, False).numpy()
    return {"a": x, "b": codes, "weight_scales": scales, "bias": bias, "y": y}


def make_case(name, rng, index):
    """Inputs, and PyTorch's result as "y". Every third case has scales that provoke ties."""
    torch.backends.quantized.engine = "qnnpack"
    exponents = rng.uniform(-7, -2, 3) if index % 3 else rng.integers(-6, -2, 3)
    scales = np.float32(2.0**exponents)
    zero_points = rng.integers(0, [256, 256, 255])  # QNNPACK refuses a ReLU that leaves one code
    (sa, sb, scale), (za, zb, zero_point) = scales.tolist(), zero_points.tolist()
    case = {"scales": scales, "zero_points": zero_points}
    if name == "dynamic":
        return case | _dynamic(rng)
    if name == "quantize":
        x = _clear_of_ties((rng.uniform(-20, 275, 100) - zero_point) * scale, scale)
        y = torch.quantize_per_tensor(torch.tensor(x), scale, zero_point, torch.quint8)
        return case | {"a": x, "y": y.int_repr().numpy()}

    case["a"] = np.arange(256, dtype=np.uint8).reshape(1, 256)
    a = _tensor(case["a"], sa, za)
    if name == "dequantize":
        return case | {"y": a.dequantize().numpy()}
    if name.startswith("add"):
        case["b"] = rng.integers(0, 256, (1, 256)).astype(np.uint8)
        y = getattr(torch.ops.quantized, name)(a, _tensor(case["b"], sb, zb), scale, zero_point)
    elif name == "hardswish":
        y = torch.ops.quantized.hardswish(a, scale, zero_point)
    else:
        y = getattr(torch.nn.functional, name)(a)
    return case | {"y": y.int_repr().numpy()}


if __name__ == "__main__":
    arrays = {}
    for name in OPERATORS:
        rng = np.random.default_rng(0)
        cases = [make_case(name, rng, index) for index in range(RECORDED_CASES)]
        arrays |= {f"{name}/{key}": np.stack([case[key] for case in cases]) for key in cases[0]}
    np.savez_compressed(FILE, **arrays)

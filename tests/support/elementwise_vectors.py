"""qkern's side of the comparison with PyTorch, for live cases and for recorded ones."""

from pathlib import Path

import numpy as np

import qkern

FILE = Path(__file__).parents[1] / "data" / "qnnpack-elementwise.npz"
OPERATORS = "quantize dequantize sigmoid hardsigmoid hardswish tanh add add_relu dynamic".split()


def run(name, case):
    """`case` has the arrays that peers/record_elementwise.py makes."""
    (sa, sb, scale), (za, zb, zero_point) = case["scales"], case["zero_points"]
    if name == "quantize":
        return qkern.quantize(case["a"], scale, zero_point).codes
    if name == "dynamic":
        weight = qkern.QTensor(case["b"], case["weight_scales"], 0, axis=0)
        return qkern.DynamicLinear(weight, case["bias"])(case["a"])
    a = qkern.QTensor(case["a"], sa, za)
    if name.startswith("add"):
        b, activation = qkern.QTensor(case["b"], sb, zb), name.removeprefix("add").strip("_")
        return qkern.add(a, b, scale, zero_point, activation=activation or None).codes
    if name == "dequantize":
        return a.dequantize()
    return getattr(qkern, name)(a, *((scale, zero_point) if name == "hardswish" else ())).codes


def recorded(name):
    with np.load(FILE) as file:
        arrays = {key.split("/")[1]: file[key] for key in file if key.split("/")[0] == name}
    return [dict(zip(arrays, values, strict=True)) for values in zip(*arrays.values(), strict=True)]

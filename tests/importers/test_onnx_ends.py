"""The scales and zero points that the graph records for inputs and outputs."""

import numpy as np
from onnx_models import Builder

from qkern.onnx._lower import import_graph


def test_codes_keep_their_meaning_when_they_are_moved():
    b = Builder()
    x = b.node("Transpose", b.input(np.zeros((2, 3), np.int8)))
    x = b.node("Sigmoid", b.node("DequantizeLinear", x, 0.25, np.int8(-3)))
    y = b.node("Flatten", b.node("QuantizeLinear", x, 0.5))
    assert import_graph(b.model(y, x)).quantizations == {"x": (0.25, -3), y: (0.5, 0)}


def test_an_operator_with_built_in_scales_describes_both_ends():
    b = Builder()
    x, weights = b.input(np.zeros((2, 3), np.uint8)), np.ones((3, 4), np.int8)
    y = b.node("QLinearMatMul", x, 0.5, np.uint8(7), weights, 1.0, np.int8(0), 2.0, np.uint8(9))
    assert import_graph(b.model(y)).quantizations == {"x": (0.5, 7), y: (2.0, 9)}


def test_codes_with_several_scales_have_no_one_meaning():
    b = Builder()
    twice, by_axis = (b.input(np.zeros((2, 3), np.uint8)) for _ in range(2))
    results = [b.node("DequantizeLinear", twice, scale) for scale in (0.5, 0.25)]
    results.append(b.node("DequantizeLinear", by_axis, [1.0, 2.0, 3.0], np.zeros(3, np.uint8)))
    assert import_graph(b.model(*results)).quantizations == {}

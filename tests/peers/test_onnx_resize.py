"""Resize, against ONNX Runtime."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx_models import Builder

import qkern


def both(b, *outputs):
    model, options = b.model(*outputs), onnxruntime.SessionOptions()
    for output in model.graph.output:
        output.ClearField("type")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    theirs = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, b.feeds)
    return zip(qkern.load(model).run(b.feeds), theirs, strict=True)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizing_in_opset_10(mode):
    b = Builder(opset=10)
    x, scales = b.image(1, 2, 9, 10), itertools.product([0.4, 1, 1.7], [0.75, 2])
    outputs = [b.node("Resize", x, [1.0, 1, *pair], mode=mode) for pair in scales]
    for ours, theirs in both(b, *outputs):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize(
    "origin", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
@pytest.mark.parametrize("zero_point", [np.uint8(120), np.int8(-9)])
def test_smooth_resizing_of_codes_is_within_a_step(mode, origin, zero_point):
    b, options = Builder(), {"mode": mode, "coordinate_transformation_mode": origin}
    x, outputs = b.qdq(b.image(2, 3, 13, 22), 0.02, zero_point, type(zero_point)), []
    for sizes in ([[1.0, 1, 2, 2]], [[1, 1, 0.7, 1.3]], ["", [2, 3, 31, 9]], ["", [2, 3, 1, 50]]):
        y = b.node("Resize", x, "", *sizes, **options)
        outputs += [b.node("QuantizeLinear", y, scale, zero_point) for scale in (0.02, 0.007)]
    for ours, theirs in both(b, *outputs):
        assert ours.shape == theirs.shape and abs(ours.astype(int) - theirs).max() <= 1

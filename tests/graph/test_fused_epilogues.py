"""A table and an add in the epilogue of every algorithm, against the separate operators."""

from itertools import product

import numpy as np
from onnx_models import Builder, steps
from tflite_models import RELU, SAME, TfliteFile, random_codes, random_parameters

import qkern
from qkern._backends.native import runs_natively
from qkern._ops.context import default_backend, using

LAYERS = [  # x, the weights' shape, options
    ((2, 20, 9, 7), (20, 20, 1, 1), {}),
    ((1, 150, 12, 12), (150, 150, 1, 1), {}),  # several threads share its channels
    ((1, 70, 1, 3), (70, 70, 1, 1), {}),
    ((1, 48, 13, 22), (48, 48, 3, 3), {}),  # Winograd, with ragged tiles
    ((1, 36, 6, 6), (36, 12, 3, 3), {"groups": 3}),
    ((2, 40, 21, 40), (40, 1, 3, 3), {"groups": 40}),
    ((1, 72, 19, 45), (72, 1, 5, 5), {"groups": 72}),
    ((1, 5, 11, 9), (5, 1, 3, 3), {"groups": 5, "dilation": 2}),
    ((1, 3, 30, 67), (3, 3, 3, 3), {}),  # recasts: of pixels, with some left over, and of groups
    ((1, 24, 12, 12), (24, 2, 3, 3), {"groups": 12}),
]


def test_fusing_changes_no_byte(target, threads):
    for count, (shape, filters, options) in product(
        [1, 3] if runs_natively(target) else [3], LAYERS
    ):
        threads(count)
        b, dilation = Builder(), options.get("dilation", 1)
        codes = b.random.integers(0, 256, shape, np.uint8)
        weights = b.random.integers(-128, 128, filters, np.int8)
        x = b.node("DequantizeLinear", b.input(codes), 0.03, np.uint8(100))
        pad, scale = filters[2] // 2 * dilation, 0.02 / weights[0].size ** 0.5
        geometry = {
            "pads": [pad] * 4,
            "dilations": [dilation] * 2,
            "group": options.get("groups", 1),
        }
        y = b.qdq(
            b.node("Conv", x, b.node("DequantizeLinear", weights, scale), **geometry), 0.05, 128
        )
        y = b.node("Relu", b.node("Add", b.qdq(b.node("LeakyRelu", y, alpha=0.5), 0.05, 128), x))
        model = qkern.load(b.model(b.node("QuantizeLinear", y, 0.04, np.uint8(9))))
        assert [step.kind for step in steps(model, b.feeds) if step.kind != "copy"] == ["conv"]

        with using(default_backend()):
            x = qkern.QTensor(codes, 0.03, 100)
            layer = qkern.Conv2d(
                qkern.QTensor(weights, scale, 0), padding=pad, rounding="onnx", **options
            )
            y = layer(x, 0.05, 128).dequantize()
            bent = np.rint(np.where(y < 0, y * np.float32(0.5), y) / np.float32(0.05)) + 128
            bent = qkern.QTensor(bent.astype(np.uint8), 0.05, 128)
            expected = qkern.add(bent, x, 0.04, 9, activation="relu").codes
        assert len(np.unique(expected)) > 50
        np.testing.assert_array_equal(model.run(codes)[0], expected, str(filters))


def test_fusing_changes_no_byte_with_tflites_rounding(target, threads):
    threads(3)
    for shape, filters, options in LAYERS:
        rng, file, step = np.random.default_rng(0), TfliteFile(), options.get("dilation", 1)
        image = (shape[0], *shape[2:], shape[1])
        window = {"padding": SAME, "stride_w": 1, "stride_h": 1}
        window |= {"dilation_w_factor": step, "dilation_h_factor": step}
        x = file.input(image, "int8", 0.03, -28)
        if filters[1] == 1:
            operator, window = "DEPTHWISE_CONV_2D", window | {"depth_multiplier": 1}
            *weights, scale = random_parameters(file, rng, x, (1, *filters[2:], filters[0]), 3)
        else:
            operator, stored = "CONV_2D", (filters[0], *filters[2:], filters[1])
            *weights, scale = random_parameters(file, rng, x, stored)
        layer = file.add(operator, [x, *weights], image, "int8", scale, 5, **window)
        bent = file.add("LEAKY_RELU", [layer], image, "int8", scale, 5, alpha=0.5)
        y = file.add("ADD", [bent, x], image, "int8", 0.04, -119, fused_activation_function=RELU)

        codes = random_codes(rng, image, "int8")
        model = qkern.load(file.to_bytes([y]))
        assert [step.kind for step in steps(model, codes)] == ["conv"]
        with using(default_backend()):  # what is an output cannot be fused away
            expected = qkern.load(file.to_bytes([y, bent, layer])).run(codes)[0]
        assert len(np.unique(expected)) > 50
        np.testing.assert_array_equal(model.run(codes)[0], expected, str(filters))


def test_pointers_that_a_plan_keeps_lead_to_the_same_bytes(target, threads):
    """Only models keep them, so the layer by itself is the reference."""
    threads(1)
    for seed in range(12):
        b = Builder()
        rng, channels, size = np.random.default_rng(seed), [3, 16, 40][seed % 3], 1 + seed % 3
        stride, pad = rng.integers(1, 3, 2).tolist(), rng.integers(0, 3)
        codes = rng.integers(0, 256, (1 + seed % 2, channels, *rng.integers(5, 14, 2)), np.uint8)
        weights, zero_point = (
            rng.integers(-127, 128, (9, channels, size, 2), np.int8),
            np.int8(seed // 8),
        )
        x = b.node("DequantizeLinear", b.input(codes), 0.03, np.uint8(100))
        w = b.node("DequantizeLinear", weights, 0.002, zero_point)
        y = b.node("Conv", x, w, pads=[int(pad)] * 4, strides=stride)
        model = qkern.load(b.model(b.node("QuantizeLinear", y, 0.05, np.uint8(128))))
        with using(default_backend()):
            weight = qkern.QTensor(weights, 0.002, zero_point)
            layer = qkern.Conv2d(weight, stride=stride, padding=int(pad), rounding="onnx")
            expected = layer(qkern.QTensor(codes, 0.03, 100), 0.05, 128).codes
        np.testing.assert_array_equal(model.run(codes)[0], expected, str(seed))


def test_a_layer_that_finishes_in_c_fuses_too():
    """Its bias leaves int32 beside sums that span half of it."""
    b, depth = Builder(), 70000
    x = b.node("DequantizeLinear", b.input(np.zeros((3, depth), np.uint8)), 1.0)
    weights = b.node("DequantizeLinear", np.tile(np.int8([[-128], [127]]), (depth // 2, 2)), 1.0)
    y = b.qdq(b.node("Gemm", x, weights, [3e9, 6e9]), 1e8, 0)
    y = b.node("Add", y, b.qdq(np.float32([1e8, 2e8]), 1e8, 0))
    model = qkern.load(b.model(b.node("QuantizeLinear", y, 1e8, np.uint8(0))))
    assert [step.kind for step in steps(model, b.feeds)] == ["conv"]
    assert model._runner.prepare(b.feeds)[0].infos[0]["kernel"].startswith("gemm_i32")
    assert model.run(b.feeds)[0].tolist() == [[31, 62]] * 3

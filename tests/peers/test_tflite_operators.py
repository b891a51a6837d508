"""Every TFLite operator against its oracle, with random shapes, options and scales."""

import numpy as np
import pytest
from peers.tflite_oracles import expected, litert, micro
from tflite_cases import KINDS
from tflite_models import TfliteFile, random_codes, small_network
from tflite_networks import network

import qkern
from qkern.tflite._lower import LOWERINGS

FC = "FULLY_CONNECTED"


def test_every_operator_has_cases():
    assert {kind.operator for kind in KINDS} == set(LOWERINGS)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_an_operator(kind):
    for seed in range(30 if kind.dtype in ("int8", "uint8") else 8):
        outputs, tolerance = expected(kind, seed)
        for ours, theirs in zip(kind.run(seed), outputs, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), seed
            assert abs(ours.astype(float) - theirs).max() <= tolerance, seed


@pytest.mark.parametrize("floats", [False, True])
def test_a_network_whose_steps_are_fused(floats):
    for seed in range(10):
        data, rng = small_network(seed, floats=floats).to_bytes(), np.random.default_rng(seed)
        image = random_codes(rng, (1, 8, 8, 3), "int8")
        image = image.astype(np.float32) / 100 if floats else image
        np.testing.assert_array_equal(qkern.load(data).run(image), micro(data, [image], 1))


@pytest.mark.parametrize(("dtype", "oracle"), [("int8", micro), ("uint8", litert)])
def test_networks_of_the_blocks_that_converters_write(dtype, oracle):
    variety = []
    for seed in range(150):
        data, image, count = network(seed, dtype)
        outputs = oracle(data, [image], count)
        for ours, theirs in zip(qkern.load(data).run(image), outputs, strict=True):
            np.testing.assert_array_equal(ours, theirs, f"seed {seed}", strict=True)
        variety.append(len(np.unique(outputs[1])))
    assert np.median(variety) > 50  # a network whose codes all saturate would show nothing


@pytest.mark.parametrize(
    ("operator", "dtype", "channels"),
    [
        (operator, dtype, channels)
        for operator in ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", FC]
        for dtype, channels in [("int8", ()), ("int8", 512), ("uint8", ())]
        if (operator, dtype) != (FC, "uint8")  # LiteRT rounds once here
    ],
)
def test_every_bit_of_a_multiplier_counts(operator, dtype, channels):
    """Neighbouring sums of about 2^29 cross from one code to the next.

    So this fails if two scales are multiplied in float32.
    """
    rng, ones = np.random.default_rng(0), (1,) if operator == FC else (1, 1, 1)
    axis, shape = 3 * (operator == "DEPTHWISE_CONV_2D"), (*ones, 512)
    options = {} if operator == FC else {"stride_w": 1, "stride_h": 1}
    options |= {"depth_multiplier": 512} if axis else {}
    for _ in range(10):
        file, (sx, sw, sy) = TfliteFile(), np.float32(rng.uniform(1, 2, 3) * [1e-4, 1e-4, 0.1])
        sums = np.int32(int(100.5 * float(sy) / float(sx) / float(sw)) + np.arange(-256, 256))
        x, scales = file.input((*ones, 1), dtype, sx), np.full(channels, sw)
        weights = file.constant(np.ones(shape if axis else shape[::-1], dtype), scales, axis=axis)
        operands = [shape, weights, x] if operator == "TRANSPOSE_CONV" else [x, weights]
        file.add(
            operator, [*operands, file.constant(sums, sx * scales)], shape, dtype, sy, **options
        )
        data, zero = file.to_bytes(), np.zeros(x.shape, dtype)
        [codes] = (micro if dtype == "int8" else litert)(data, [zero], 1)
        assert set(codes.flat) == {100, 101}
        np.testing.assert_array_equal(qkern.load(data).run(zero)[0], codes)


def test_every_bit_of_a_products_multiplier_counts():
    """Neighbouring sums of about 2^28 cross from one code to the next."""
    rng, depth = np.random.default_rng(0), 4000
    for _ in range(10):
        file, (sa, sb) = TfliteFile(), np.float32(rng.uniform(1, 2, 2) * 1e-4)
        a, b = np.full((1, depth), 127, np.int8), np.full((depth, 256), 127, np.int8)
        a[0, 0], b[0] = -127, np.arange(-128, 128)
        sy = np.float32(float(sa) * float(sb) * ((a[0] + 128.0) @ (b[:, 128] + 128.0)) / 100.5)
        operands = [file.input(x.shape, "int8", scale, -128) for x, scale in [(a, sa), (b, sb)]]
        file.add("BATCH_MATMUL", operands, (1, 256), "int8", sy, adj_x=False)
        model = qkern.load(data := file.to_bytes())
        [codes] = micro(data, [a, b], 1)
        assert set(codes.flat) == {100, 101}
        feed = {x.name: array for x, array in zip(model.inputs, (a, b), strict=True)}
        np.testing.assert_array_equal(model.run(feed)[0], codes)


@pytest.mark.parametrize(("dtype", "oracle"), [("int8", micro), ("uint8", litert)])
@pytest.mark.parametrize(
    ("operator", "scales"),
    [("MUL", [0.0315, 0.03176, 0.04689])]
    + [(name, [0.003192, 0.005808]) for name in ("QUANTIZE", "RELU")],
)
def test_scales_for_which_float32_would_give_other_codes(operator, scales, dtype, oracle):
    file, codes = TfliteFile(), np.arange(128, dtype=dtype)
    inputs = np.meshgrid(codes, codes)[: len(scales) - 1]
    operands = [file.input((128, 128), dtype, scale) for scale in scales[:-1]]
    file.add(operator, operands, (128, 128), dtype, scales[-1])
    model = qkern.load(data := file.to_bytes())
    feed = {x.name: array for x, array in zip(model.inputs, inputs, strict=True)}
    np.testing.assert_array_equal(model.run(feed), oracle(data, inputs, 1))

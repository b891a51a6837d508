"""Every TFLite operator against its oracle, with random shapes, options and scales."""

import numpy as np
import pytest
from peers.tflite_oracles import expected, litert, micro
from tflite_cases import KINDS
from tflite_models import TfliteFile, random_codes, small_network

import qkern
from qkern.tflite._lower import LOWERINGS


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
def test_every_bit_of_a_multiplier_counts(dtype, oracle):
    """Neighbouring sums of about 2^29 cross from one code to the next."""
    rng = np.random.default_rng(0)
    for _ in range(10):
        file, (sx, sw, sy) = TfliteFile(), np.float32(rng.uniform(1, 2, 3) * [1e-4, 1e-4, 0.1])
        sums = np.int32(int(100.5 * float(sy) / float(sx) / float(sw)) + np.arange(-256, 256))
        x, weights = file.input((1, 1, 1, 1), dtype, sx), np.ones((512, 1, 1, 1), dtype)
        operands = [x, file.constant(weights, sw), file.constant(sums, sx * sw)]
        file.add("CONV_2D", operands, (1, 1, 1, 512), dtype, sy, stride_w=1, stride_h=1)
        data, zero = file.to_bytes(), np.zeros(x.shape, dtype)
        [codes] = oracle(data, [zero], 1)
        assert set(codes.flat) == {100, 101}
        np.testing.assert_array_equal(qkern.load(data).run(zero)[0], codes)

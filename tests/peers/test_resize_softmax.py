"""Resizing, softmax and arg max at the sizes of real models, against PyTorch and TFLite."""

import numpy as np
import pytest
import torch
from peers.tflite_oracles import litert, micro
from tflite_models import TfliteFile, random_codes
from torch.nn import functional

import qkern

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*deprecated")

ORACLES = {"int8": micro, "uint8": litert, "float32": litert}
FACTORS = [0.3, 0.5, 0.7, 1, 1.01, 1.2, 1.5, 2, 2.01, 2.1, 3, 3.3]


@pytest.mark.parametrize(
    ("mode", "rank", "aligns"),
    [
        *((mode, rank, None) for mode in ("nearest", "nearest-exact") for rank in (4, 5)),
        *(("bilinear", 4, aligns) for aligns in (False, True)),
    ],
)
def test_interpolate_beside_pytorchs_of_quantized_tensors(mode, rank, aligns):
    rng, longest = np.random.default_rng(0), 30 if rank == 4 else 8
    for trial in range(40):
        shape = (2, rng.choice([2, 3, 21]), *rng.integers(4, longest, rank - 2))
        dtype, their_dtype = [("uint8", torch.quint8), ("int8", torch.qint8)][trial % 2]
        given = random_codes(rng, shape, dtype)
        theirs = torch.quantize_per_tensor(torch.from_numpy(given).float(), 1, 0, their_dtype)
        # Only ours is ever channels-last, in which theirs moves pixels even if no size changes.
        last = np.moveaxis(np.moveaxis(given, 1, -1).copy(), -1, 1)
        x = qkern.QTensor(last if trial % 3 else given, 1, 0)
        for options in (
            {"scale_factor": rng.choice(FACTORS, rank - 2).tolist()},
            {"size": rng.integers(1, 3 * longest, rank - 2).tolist()},
        ):
            options |= {"mode": mode, "align_corners": aligns}
            expected = functional.interpolate(theirs, **options).int_repr().int().numpy()
            codes = qkern.interpolate(x, **options).codes
            np.testing.assert_allclose(codes, expected, 0, mode == "bilinear", err_msg=str(options))


@pytest.mark.parametrize("aligns", [False, True])
@pytest.mark.parametrize(("mode", "axes", "longest"), [("linear", 1, 5000), ("bilinear", 2, 150)])
def test_blends_are_within_three_quarters_of_a_step_of_floats(mode, axes, longest, aligns):
    rng = np.random.default_rng(1)
    for trial in range(20):
        old, new = rng.integers(1, longest, (2, axes)).tolist()
        codes = random_codes(rng, (1, 3, *old), ["int8", "uint8"][trial % 2])
        real = functional.interpolate(torch.from_numpy(codes).float(), new, None, mode, aligns)
        y = qkern.interpolate(qkern.QTensor(codes, 1, 0), new, None, mode, aligns)
        np.testing.assert_allclose(y.codes, real.numpy(), 0, 0.75)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("shape", [(3, 1001), (1, 65, 65, 2), (1, 33, 33, 21), (1, 100, 91)])
def test_softmax_has_tflites_bytes(shape, dtype):
    rng = np.random.default_rng(2)
    for scale in 2 ** rng.uniform(-6, 1, 10):
        file, codes = TfliteFile(), random_codes(rng, shape, dtype)
        x = file.input(shape, dtype, scale, 7)
        file.add("SOFTMAX", [x], shape, dtype, 1 / 256, np.iinfo(dtype).min, beta=1.0)
        [expected] = ORACLES[dtype](file.to_bytes(), [codes], 1)
        np.testing.assert_array_equal(qkern.softmax(qkern.QTensor(codes, scale, 7)).codes, expected)


@pytest.mark.parametrize("dtype", ORACLES)
@pytest.mark.parametrize("operator", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize(
    ("old", "new", "channels", "option"),
    [
        (33, 513, 3, "align_corners"),
        (1, 33, 256, "align_corners"),
        (13, 100, 21, "align_corners"),
        (24, 48, 64, "half_pixel_centers"),
        (300, 224, 1, "half_pixel_centers"),
    ],
)
def test_a_resize_and_its_arg_max_have_tflites_bytes(old, new, channels, option, operator, dtype):
    file, rng = TfliteFile(), np.random.default_rng(3)
    x = file.input((1, old, old, channels), dtype, None if dtype == "float32" else 0.1)
    y = file.move(operator, [x, [new, new]], (1, new, new, channels), **{option: True})
    classes = file.add("ARG_MAX", [y, 3], y.shape[:3], "int32", output_type=2)
    data, image = file.to_bytes([y, classes]), rng.uniform(-128, 128, x.shape)
    image = image.astype(np.float32) if dtype == "float32" else image.astype(int).astype(dtype)
    expected = ORACLES[dtype](data, [image], 2)
    for ours, theirs in zip(qkern.load(data).run(image), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)

"""Depthwise and transposed convolution against PyTorch itself."""

import numpy as np
import pytest
import torch
from qnnpack_convolutions import LAYERS, load, ours, random_data, theirs

from qkern import ConvTranspose2d
from qkern._verify.case import between, random_tensor
from qkern._verify.layers import random_weight


@pytest.mark.parametrize("name", LAYERS)
def test_qnnpack_gives_the_same_bytes(name):
    for seed in range(1, 21):
        data = random_data(np.random.default_rng(seed), name)
        np.testing.assert_array_equal(ours(name, data), theirs(name, data), strict=True)


@pytest.mark.parametrize("name", LAYERS)
def test_the_recording_is_qnnpacks(name):
    data = load(name)
    np.testing.assert_array_equal(theirs(name, data), data["y"], strict=True)


@pytest.mark.parametrize("seed", range(40))
def test_transposed_sums_are_those_of_the_float_operator(seed):
    """With groups, QNNPACK is no oracle."""
    rng = np.random.default_rng(seed)
    groups, stride, dilation = (between(rng, 1, 3) for _ in range(3))
    options = {"groups": groups, "stride": stride, "dilation": dilation}
    options["padding"] = between(rng, 0, 1), between(rng, 0, 1)
    options["output_padding"] = between(rng, 0, max(stride, dilation) - 1), 0
    x = random_tensor(rng, (2, groups * between(rng, 1, 4), 4, 5))
    weight = random_weight(rng, (x.shape[1], *rng.integers(1, 5, 3)), axis=1)
    expected = torch.nn.functional.conv_transpose2d(
        torch.tensor(x.codes.astype(float) - x.zero_point),
        torch.tensor(weight.codes.astype(float) - weight.zero_point[:, None, None]),
        **options,
    )
    np.testing.assert_array_equal(ConvTranspose2d(weight, **options).accumulate(x), expected)

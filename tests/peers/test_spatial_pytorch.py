import numpy as np
import pytest
import torch
from ops.test_spatial_recorded import assert_equals_pytorch
from peers.record_spatial import pytorch, random_calls

import qkern


@pytest.mark.parametrize("seed", range(1, 5))
def test_equals_pytorch(seed):
    rng = np.random.default_rng(seed)
    for _ in range(15):
        for call in random_calls(rng):
            assert_equals_pytorch(*call, pytorch(*call))


def test_averages_that_qnnpack_gets_wrong_are_nearest_to_the_float_operator():
    rng = np.random.default_rng(0)
    for _ in range(200):
        x = qkern.QTensor(rng.integers(0, 256, (2, 3, *rng.integers(5, 12, 2)), np.uint8), 0.1, 90)
        steps = torch.from_numpy(x.codes).double() - 90
        kernel = int(rng.integers(2, 6))
        geometry = kernel, int(rng.integers(1, 4)), int(rng.integers(kernel // 2 + 1))
        flags = (rng.random(2) < 0.5).tolist()
        for name, arguments in [
            ("avg_pool2d", (*geometry, *flags)),
            ("adaptive_avg_pool2d", [rng.integers(1, 15, 2).tolist()]),
        ]:
            exact = getattr(torch.nn.functional, name)(steps, *arguments).numpy() + 90
            codes = getattr(qkern, name)(x, *arguments).codes
            np.testing.assert_allclose(codes, exact, 0, 0.5001)

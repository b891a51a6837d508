"""QNNPACK's recorded bytes for depthwise and transposed convolution, on every target."""

import numpy as np
import pytest
from qnnpack_convolutions import LAYERS, load, ours


@pytest.mark.parametrize("name", LAYERS)
def test_recorded_bytes(target, name):
    data = load(name)
    assert len(np.unique(data["y"])) > 40
    np.testing.assert_array_equal(ours(name, data), data["y"], strict=True)

"""QNNPACK's recorded bytes, on every target."""

import numpy as np
import pytest
from qnnpack_vectors import LAYERS, load, run_qkern


@pytest.mark.parametrize("name", LAYERS)
def test_recorded_bytes(target, name):
    data = load(name)
    assert len(np.unique(data["y"])) > 40
    np.testing.assert_array_equal(run_qkern(data, **LAYERS[name][2]), data["y"], strict=True)

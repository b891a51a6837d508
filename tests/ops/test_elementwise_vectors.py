"""What PyTorch's QNNPACK engine gave when peers/record_elementwise.py ran it."""

import pytest
from elementwise_layouts import assert_result
from elementwise_vectors import OPERATORS, recorded, run


@pytest.mark.parametrize("name", OPERATORS)
def test_equals_recorded_pytorch(target, name):
    cases = recorded(name)
    assert cases
    for case in cases:
        assert_result(run(name, case), case["y"])

import numpy as np
import pytest
from elementwise_layouts import assert_result
from elementwise_vectors import OPERATORS, run
from peers.record_elementwise import make_case

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # quantized tensors are deprecated


@pytest.mark.parametrize("name", OPERATORS)
def test_equals_qnnpack(name):
    rng = np.random.default_rng(1)
    for index in range(300):
        case = make_case(name, rng, index)
        assert_result(run(name, case), case["y"])

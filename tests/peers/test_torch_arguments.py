"""PyTorch's tensors serve wherever NumPy's arrays and scalars do."""

import pytest
import torch

import qkern

WEIGHT = qkern.QTensor([[1, 2], [3, -4]], 1, 0)


@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_tensor_of_one_element_is_a_number(shape):
    scale, zero_point = torch.full(shape, 0.5, requires_grad=True), torch.full(shape, 3.0)
    x = qkern.quantize([1.0, 2.0], scale, zero_point)
    assert x.codes.tolist() == [5, 7]
    assert qkern.QTensor(x.codes, scale, zero_point).dequantize().tolist() == [1, 2]
    assert qkern.Linear(WEIGHT)(x, scale, zero_point).codes.tolist() == [13, 0]


def test_parameters_need_no_detaching():
    ones = torch.nn.Parameter(torch.ones(2))
    x = qkern.quantize(ones, 1, 0)
    assert qkern.Linear(WEIGHT, ones)(x, 1, 0).codes.tolist() == [4, 0]
    dynamic = qkern.DynamicLinear(WEIGHT, ones)
    assert dynamic(ones * 255).tolist() == [766, -254]
    assert dynamic.describe(ones) == dynamic.describe((2,))


def test_an_integer_bias_is_not_taken_for_a_real_one():
    with pytest.raises(TypeError, match="bias is int64"):
        qkern.Linear(WEIGHT, torch.tensor([1, 2]))
    with pytest.raises(TypeError, match="bias is int32"):
        qkern.DynamicLinear(WEIGHT, torch.tensor([1, 2], dtype=torch.int32))

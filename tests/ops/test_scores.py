"""Softmax and arg max."""

import numpy as np
import pytest

import qkern
from qkern._reference import softmax as reference
from qkern._verify.case import DTYPES, random_codes
from qkern._verify.one_node import run_node

SIZES = [1, 2, 3, 5, 21, 33, 70, 300]


def any_view(rng, dtype):
    """Of up to four axes, in any order of memory, and perhaps strided or reversed."""
    shape = rng.choice(SIZES, rng.integers(1, 5))
    while shape.prod() > 30000:
        shape[shape.argmax()] = 2
    codes = rng.integers(0, 256, shape).astype(dtype).transpose(rng.permutation(len(shape)))
    return codes[:: rng.choice([1, 1, -1, 2])]


def softmax_node(codes, dtype, axis, beta, scale):
    quantizations = {"input": (scale, 0), "output": (1 / 256, 0)}
    return run_node("softmax_codes", dtype, codes, axis=axis, beta=beta, **quantizations)


def test_softmax_is_the_references_and_within_a_step_of_the_real_one_in_any_layout():
    rng = np.random.default_rng(0)
    for trial in range(200):
        x = qkern.QTensor(any_view(rng, DTYPES[trial % 2]), 2 ** rng.uniform(-10, 3), 5)
        axis = rng.integers(-x.codes.ndim, x.codes.ndim)
        y = qkern.softmax(x, axis)
        assert (y.dtype, y.scale, y.zero_point) == (x.dtype, 1 / 256, np.iinfo(x.dtype).min)
        np.testing.assert_array_equal(y.codes, reference.softmax(x.codes, axis, x.scale))
        reals = x.dequantize().astype(float)
        powers = np.exp(reals - reals.max(axis, keepdims=True))
        shares = np.minimum(256 * powers / powers.sum(axis, keepdims=True), 255)
        assert abs(256 * y.dequantize() - shares).max() < 0.52


@pytest.mark.parametrize("scale", [1e-45, 1e-9, 2.0**-26, 31.9, 32, 3e38])
def test_softmax_takes_every_scale(scale):
    x = qkern.QTensor(np.uint8([255, 255, 254, 0]), scale, 0)
    assert qkern.softmax(x).codes.tolist() == ([64] * 4 if scale < 1 else [128, 128, 0, 0])


@pytest.mark.parametrize("axis", range(4))
def test_softmax_keeps_the_layout_and_threads_change_nothing(axis, threads):
    codes = random_codes(np.random.default_rng(1), (3, 90, 70, 21), DTYPES[1]).transpose(0, 3, 1, 2)
    threads(3)
    y = qkern.softmax(qkern.QTensor(codes, 0.125, 0), axis).codes
    assert y.strides == codes.strides
    np.testing.assert_array_equal(y, reference.softmax(codes, axis, 0.125))


def test_softmax_of_nothing_and_of_bad_arguments():
    x = qkern.QTensor(np.zeros((2, 0, 3), np.uint8), 1, 0)
    assert [qkern.softmax(x, axis).shape for axis in range(3)] == [x.shape] * 3
    with pytest.raises(ValueError, match="axis is 3; it must be from -3 to 2"):
        qkern.softmax(x, 3)
    with pytest.raises(ValueError, match="a scalar has no axes"):
        qkern.softmax(qkern.quantize(1.0))
    with pytest.raises(TypeError, match="x must be a QTensor"):
        qkern.softmax(x.codes)
    with pytest.raises(ValueError, match="it must have one scale"):
        qkern.softmax(qkern.quantize(np.eye(2), axis=0))


def test_a_models_softmax_has_a_beta_and_may_give_int16():
    rng = np.random.default_rng(2)
    for trial in range(40):
        codes, dtype = any_view(rng, np.int8), [np.int8, np.int16][trial % 2]
        axis, beta = int(rng.integers(codes.ndim)), rng.uniform(0, 3)
        expected = reference.softmax(codes, axis, beta / 16, dtype)
        np.testing.assert_array_equal(softmax_node(codes, dtype, axis, beta, 1 / 16), expected)
    flat = np.zeros(8192, np.int8)  # whose sum saturates at 4096
    assert set(softmax_node(flat, np.int16, 0, 1.0, 1.0)) == {-32768 + 16}
    with pytest.raises(ValueError, match=r"beta is -1\.0"):
        softmax_node(flat, np.int8, 0, -1.0, 1.0)


@pytest.mark.parametrize("dtype", ["u1", "i1", "?", "i2", "i4", "u8", "f4"])
def test_arg_max_finds_the_first_maximum_of_any_type_in_any_layout(dtype, threads):
    rng = np.random.default_rng(3)
    threads(3)
    for trial in range(25):
        x = any_view(rng, dtype) if trial else rng.integers(0, 256, (20000, 21)).astype(dtype)
        axis, index = int(rng.integers(x.ndim)) if trial else -1, ["i4", "i8"][trial % 2]
        found = run_node("arg_max", index, x, axis=axis)
        np.testing.assert_array_equal(found, x.argmax(axis).astype(index), strict=True)


def test_arg_max_passes_over_a_nan_unless_it_is_first_and_refuses_an_empty_axis():
    x = np.float32([[np.nan, 1, 2], [1, np.nan, 2], [1, 0, np.nan]])
    assert run_node("arg_max", "i4", x, axis=1).tolist() == [0, 2, 0]
    with pytest.raises(ValueError, match="axis 1 must have 1 to"):
        run_node("arg_max", "i4", x[:, :0], axis=1)

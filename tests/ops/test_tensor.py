"""QTensor."""

import copy
import pickle

import numpy as np
import pytest

from qkern import QTensor

CODES = np.array([[0, 10, 255], [3, 4, 5]], np.uint8)


def test_it_holds_the_codes_without_copying():
    x = QTensor(CODES, 0.1, 10)
    assert x.codes is CODES
    assert (x.shape, x.dtype, x.axis, x.zero_point) == ((2, 3), np.uint8, None, 10)
    assert x.scale == float(np.float32(0.1))
    assert repr(x) == "QTensor(shape=(2, 3), dtype=uint8, scale=0.100000001, zero_point=10)"


def test_dequantize():
    real = QTensor(CODES, 0.5, 10).dequantize()
    assert real.dtype == np.float32
    assert real.tolist() == [[-5, 0, 122.5], [-3.5, -3, -2.5]]
    assert QTensor([-128, 127], 2, 127).dequantize().tolist() == [-510, 0]


def test_values_along_an_axis():
    x = QTensor(CODES, [1, 2, 4], [0, 10, 5], axis=-1)
    assert (x.axis, x.scale.dtype, x.zero_point.dtype) == (1, np.float32, np.int32)
    assert x.dequantize().tolist() == [[0, 0, 1000], [3, -12, 0]]
    assert QTensor(CODES, [[1], [2]], 3, axis=0).zero_point.tolist() == [3, 3]


def test_its_quantization_cannot_change():
    scales = np.ones(2, np.float32)
    x = QTensor(CODES, scales, 0, axis=0)
    scales[0] = -1
    assert x.scale.tolist() == [1, 1]
    with pytest.raises(ValueError, match="read-only"):
        x.scale[0] = -1
    with pytest.raises(AttributeError):
        x.zero_point = 300


@pytest.mark.parametrize(
    ("scale", "zero_point"),
    [
        (np.float32(2), np.uint8(3)),
        (np.float64(2), np.int64(3)),
        (np.float16(2), 3.0),
        (np.array(2.0), np.array(3)),
        ([2], (3,)),
    ],
)
def test_any_kind_of_number_will_do(scale, zero_point):
    x = QTensor(CODES, scale, zero_point)
    assert (x.scale, x.zero_point) == (2, 3)
    assert (type(x.scale), type(x.zero_point)) == (float, int)


@pytest.mark.parametrize(
    ("codes", "zero_point", "dtype"),
    [([1, 200], 0, np.uint8), ([1, -2], 0, np.int8), ([1, 2], -1, np.int8), ([], 0, np.uint8)],
)
def test_a_list_takes_the_first_type_that_holds_it(codes, zero_point, dtype):
    x = QTensor(codes, 1, zero_point)
    assert (x.dtype, x.codes.tolist()) == (dtype, codes)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((CODES.astype(np.int32), 1, 0), TypeError, "codes must be uint8 or int8, not int32"),
        (([0.5], 1, 0), TypeError, "qkern.quantize takes floats"),
        (([-1, 200], 1, 0), ValueError, "neither uint8 nor int8"),
        (([1], 1, None), TypeError, "zero_point must be an integer, not None"),
        (([1], 1, "0"), TypeError, "zero_point must be an integer, not '0'"),
        *[
            ((CODES, scale, 0), ValueError, "scale is .*positive and finite")
            for scale in (0, -1.0, np.nan, np.inf, 1e39, 1e-46, 10**400)
        ],
        ((CODES, "1", 0), TypeError, "scale must be a number, not '1'"),
        ((CODES, True, 0), TypeError, "scale must be a number"),
        ((CODES, 1j, 0), TypeError, "scale must be a number"),
        ((CODES, 1, 256), ValueError, "zero_point is 256; it must be from 0 to 255"),
        ((CODES.view(np.int8), 1, 128), ValueError, "from -128 to 127"),
        ((CODES, 1, 0.5), TypeError, "zero_point must be an integer"),
        ((CODES, [1, 2], 0), ValueError, "unless an axis is given"),
        ((CODES, [1, 2], 0, 1), ValueError, r"scale has shape \(2,\); the axis needs 3"),
        ((CODES, [1, 0], 0, 0), ValueError, "scale is 0"),
        ((CODES, 1, [0, -1], 0), ValueError, "zero_point is -1"),
        ((CODES, 1, 0, 2), ValueError, "axis is 2; it must be from -2 to 1"),
        ((np.uint8(1), 1, 0, 0), ValueError, "axis is 0, but a scalar has no axes"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        QTensor(*arguments)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies(clone):
    x = QTensor(CODES, [0.5, 0.25], [1, 2], axis=0)
    assert clone(x).dequantize().tolist() == x.dequantize().tolist()


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize("axis", [None, 0, 1, 2, 3])
def test_copies_keep_the_layout(clone, axis):
    codes = np.arange(120, dtype=np.uint8).reshape(2, 3, 4, 5).transpose(0, 3, 1, 2)
    x = QTensor(codes, 1 if axis is None else 1 + np.arange(codes.shape[axis]), 7, axis)
    assert (clone(x).codes.strides, clone(x).axis) == (codes.strides, axis)
    assert clone(x).dequantize().tolist() == x.dequantize().tolist()
    assert clone(QTensor(9, 2, 1)).dequantize() == 16

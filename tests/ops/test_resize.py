"""Nearest and bilinear resizing."""

import numpy as np
import pytest

import qkern
from qkern._reference import resize as reference
from qkern._verify.case import DTYPES
from qkern._verify.one_node import run_node

FLAGS = [(False, False), (True, False), (False, True)]  # aligned corners, and half pixels


def any_image(rng, dtype):
    """In any order of memory, and perhaps strided or reversed."""
    shape = [rng.integers(1, 3), rng.choice([1, 2, 3, 8, 21, 64]), *rng.integers(1, 20, 2)]
    order = [(0, 1, 2, 3), (0, 2, 3, 1), rng.permutation(4)][rng.integers(3)]
    stored = rng.integers(0, 256, [shape[axis] for axis in order]).astype(dtype)
    return stored.transpose(np.argsort(order))[..., :: rng.choice([1, 1, -1, 2])]


def any_size(rng, x):
    factor = rng.choice([0, 0, 1, 2, 4])
    return [int(factor * old or rng.integers(1, 45)) for old in x.shape[2:]]


def node(operator, x, size, align_corners=False, half_pixel=False):
    options = {"axes": (2, 3), "align_corners": align_corners, "half_pixel": half_pixel}
    return run_node(operator, x.dtype, x, np.int32(size), **options)


def test_interpolate_is_the_references_in_any_layout():
    rng = np.random.default_rng(0)
    for trial in range(200):
        x = qkern.QTensor(any_image(rng, DTYPES[trial % 2]), 0.1, 5)
        size = any_size(rng, x)
        for mode, aligns, expected in [
            ("nearest", None, reference.nearest(x.codes, size)),
            ("nearest-exact", None, reference.nearest(x.codes, size, half_pixel=True)),
            ("bilinear", None, reference.bilinear(x.codes, size, half_pixel=True)),
            ("Bilinear", True, reference.bilinear(x.codes, size, align_corners=True)),
        ]:
            y = qkern.interpolate(x, size, mode=mode, align_corners=aligns)
            assert (y.scale, y.zero_point) == (x.scale, x.zero_point)
            np.testing.assert_array_equal(y.codes, expected, strict=True)


@pytest.mark.parametrize("dtype", ["u1", "i1", "f4"])
def test_a_models_resizes_are_tflites_in_any_layout(dtype):
    rng = np.random.default_rng(1)
    for trial in range(60):
        x, flags = any_image(rng, dtype), FLAGS[trial % 3]
        size = any_size(rng, x)
        expected = reference.tflite_bilinear(x, size, *flags)
        np.testing.assert_array_equal(node("resize_bilinear", x, size, *flags), expected)
        flags = flags if trial % 4 else (True, True)
        expected = reference.nearest(x, size, *flags)
        np.testing.assert_array_equal(node("resize_nearest", x, size, *flags), expected)


def test_int8_positions_that_drift_past_the_edge_stay_on_it():
    x = np.arange(33, dtype=np.int8).reshape(1, 1, 1, -1)  # whose step is 66/1024, and not 65.87
    assert node("resize_bilinear", x, (1, 513))[0, 0, 0, -17:].tolist() == [32] * 17


def test_resized_floats_have_one_kind_of_nan():
    x = np.float32([np.inf, -np.inf]).reshape(1, 1, 1, 2)
    assert node("resize_bilinear", x, (1, 3), True).view("u4")[0, 0, 0, 1] == 0x7FC00000


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
@pytest.mark.parametrize("size", [(130, 520), (151, 333), (40, 90)])
def test_the_layout_is_kept_and_threads_change_nothing(order, size, threads):
    codes = np.random.default_rng(2).integers(0, 256, (1, 9, 65, 130), np.uint8)
    x = qkern.QTensor(codes.transpose(order).copy().transpose(np.argsort(order)), 1, 0)
    threads(3)
    for mode, function in ("nearest-exact", reference.nearest), ("bilinear", reference.bilinear):
        y = qkern.interpolate(x, size, mode=mode).codes
        assert y.transpose(order).flags.c_contiguous
        np.testing.assert_array_equal(y, function(codes, size, half_pixel=True))


def test_a_factor_and_not_the_ratio_of_sizes_finds_the_pixels():
    x = qkern.QTensor(np.arange(4, dtype=np.uint8).reshape(1, 1, 1, 4), 1, 0)
    by_factor = qkern.interpolate(x, scale_factor=(1, 2.1)).codes
    assert by_factor.ravel().tolist() == [0, 0, 0, 1, 1, 2, 2, 3]
    assert qkern.interpolate(x, (1, 8)).codes.ravel().tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert qkern.interpolate(x, scale_factor=1.2).codes.ravel().tolist() == [0, 1, 2, 3]


def test_rows_volumes_and_empty_batches():
    row = qkern.QTensor(np.int8([[[-100, 0, 1]]]), 1, 0)
    doubled = qkern.interpolate(row, 5, mode="linear", align_corners=True)
    assert doubled.codes.tolist() == [[[-100, -50, 0, 1, 1]]]
    codes = np.arange(48, dtype=np.uint8).reshape(1, 2, 2, 3, 4)
    volume = qkern.interpolate(qkern.QTensor(codes, 1, 0), scale_factor=np.array([2, 3, 0.5]))
    np.testing.assert_array_equal(volume.codes, codes.repeat(2, 2).repeat(3, 3)[..., ::2])
    assert qkern.interpolate(qkern.QTensor(codes[:0, 0], 1, 0), 7).shape == (0, 2, 7, 7)


def test_a_volume_that_shrinks_one_way_and_grows_another_needs_no_huge_partial_result():
    column = np.arange(2**20).astype(np.uint8).reshape(1, 1, -1, 1, 1)
    plane = qkern.interpolate(qkern.QTensor(column + 7, 1, 0), (1, 1024, 1024))
    assert plane.shape == (1, 1, 1, 1024, 1024)
    assert (plane.codes == 7).all()
    assert qkern.interpolate(plane, (2**20, 1, 1)).shape == column.shape


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "either size or scale_factor"),
        ({"size": 2, "scale_factor": 2}, ValueError, "and not both"),
        ({"size": (1, 2, 3)}, ValueError, "it must be one integer, or 2"),
        ({"size": 0}, ValueError, "size is 0"),
        ({"size": 2.5}, TypeError, "size must be an integer"),
        ({"size": 2**31 - 1}, ValueError, "the result is too large"),
        ({"scale_factor": float("nan")}, ValueError, "scale_factor is nan"),
        ({"scale_factor": (1, 2, 3)}, ValueError, "it must be one number, or 2"),
        ({"scale_factor": "2"}, TypeError, "scale_factor must be a number"),
        ({"scale_factor": 0.1}, ValueError, "a size of the result is 0"),
        ({"size": 2, "mode": "bicubic"}, ValueError, "mode is 'bicubic'; it must be one of"),
        ({"size": 2, "mode": "linear"}, ValueError, "takes 3 dimensions"),
        ({"size": 2, "align_corners": False}, ValueError, "it must be None"),
        ({"size": 2, "mode": "bilinear", "align_corners": "yes"}, TypeError, "True or False"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        qkern.interpolate(qkern.quantize(np.ones((2, 3, 4, 5))), **arguments)


def test_an_image_without_pixels_and_other_bad_nodes_are_refused():
    x = np.zeros((1, 1, 2, 2), np.uint8)
    with pytest.raises(ValueError, match="no pixels to resize"):
        qkern.interpolate(qkern.QTensor(x[:, :, :0], 1, 0), 2)
    for arguments, message in [
        ((x[:, :, :0], (2, 2)), "no pixels to resize"),
        ((x, (2, 0)), "a positive height and width"),
        ((x, (2, 2), True, True), "cannot have both"),
        ((x.astype("i2"), (2, 2)), "its input is int16"),
    ]:
        with pytest.raises(ValueError, match=message):
            node("resize_bilinear", *arguments)

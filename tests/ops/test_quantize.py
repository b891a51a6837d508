import numpy as np
import pytest
from elementwise_layouts import LAYOUTS, SHAPES, assert_result, channels_last, own_kernels

import qkern
from qkern._reference import basics
from qkern._reference.elementwise import dynamic_parameters

DTYPES = [np.uint8, np.int8]


def test_huge_floats_saturate_at_every_position(target):
    x = np.tile(np.float32([np.inf, 1e10, -1e10]), 19)
    assert qkern.quantize(x, 0.25, 7).codes.tolist() == [255, 255, 0] * 19


def test_ties_round_to_even(target):
    for copies in (1, 20):
        codes = qkern.quantize([0.5, 1.5, 2.5, -0.5] * copies, 1, 3).codes
        assert codes.tolist() == [3, 5, 5, 3] * copies


def test_every_kind_of_nan_gives_the_largest_code(target):
    nans = np.uint32([0x7FC00000, 0xFFC00000, 0x7F800001, 0xFF800001, 0xFFFFFFFF] * 9)
    for dtype in DTYPES:
        for axis in (None, 0):
            codes = qkern.quantize(nans.view(np.float32), 0.5, 3, dtype, axis).codes
            assert (codes == np.iinfo(dtype).max).all()


@pytest.mark.parametrize("dtype", DTYPES)
@own_kernels
def test_layouts_are_kept_per_tensor_and_along_every_axis(target, dtype):
    rng = np.random.default_rng(1)
    for i, (shape, layout) in enumerate((s, layout) for s in SHAPES for layout in LAYOUTS):
        x = layout(rng.normal(0, 4, shape).astype(np.float32))
        for axis in (None, (i + i // len(LAYOUTS)) % 4):
            spread = [size if j == axis else 1 for j, size in enumerate(shape)]
            scales, points = rng.uniform(0.02, 0.1, spread), rng.integers(0, 128, spread)
            q = qkern.quantize(x, scales.ravel(), points.ravel(), dtype, axis)
            assert_result(q.codes, basics.quantize(x, scales, points, dtype), x)
            q = qkern.QTensor(layout(q.codes), q.scale, q.zero_point, axis)
            assert_result(q.dequantize(), basics.dequantize(q.codes, scales, points), x)


def test_scales_at_the_ends_of_float32(target):
    codes = np.arange(256, dtype=np.uint8)
    for exponent in (-149, -140, -128, -127, -126, -125, -124, 120, 126, 127):
        scale = 2.0**exponent
        x = basics.f32(np.arange(-300, 300) / 4 * scale)
        assert_result(qkern.quantize(x, scale, 9).codes, basics.quantize(x, scale, 9, np.uint8))
        assert_result(
            qkern.QTensor(codes, scale, 9).dequantize(), basics.dequantize(codes, scale, 9)
        )


def test_a_chosen_scale_covers_the_data(target):
    rng = np.random.default_rng(2)
    for size, offset in [(1, 0), (1, 9), (1, -9), (1e-5, 0), (1e-41, 0), (0, 0), (5e37, 0)]:
        x = basics.f32((rng.normal(size=101) + offset) * size)
        q = qkern.quantize(x)
        assert (q.scale, q.zero_point) == dynamic_parameters(x)
        assert qkern.quantize(x, dtype=np.int8).zero_point == q.zero_point - 128


@pytest.mark.parametrize("shape", [(3, 5, 2, 7), (2, 3, 20, 21), (2, 50, 17, 9)])
@own_kernels
def test_a_scale_is_chosen_for_each_index(target, shape):
    x = np.random.default_rng(3).normal(size=shape).astype(np.float32)
    for layout in (np.asarray, channels_last):
        for axis in range(4):
            q = qkern.quantize(layout(x), axis=axis)
            expected = [dynamic_parameters(part) for part in np.moveaxis(x, axis, 0)]
            assert list(zip(q.scale.tolist(), q.zero_point.tolist(), strict=True)) == expected


def test_a_zero_point_of_0_makes_int8_symmetric():
    q = qkern.quantize([[1.0, -0.5], [0.5, -4.0]], zero_point=0, dtype=np.int8, axis=0)
    assert q.codes.tolist() == [[127, -64], [16, -128]]


@pytest.mark.parametrize(("dtype", "least"), [(np.uint8, 0), (np.int8, -128)])
def test_a_side_with_no_codes_does_not_coarsen_the_scale(dtype, least):
    x = np.array([-1000.0, 1.0, 127.5])
    assert qkern.quantize(x, None, least, dtype).dequantize().tolist() == [0, 1, 127.5]
    both = qkern.quantize([x, -x], None, [least, least + 255], dtype, axis=0)
    assert both.dequantize().tolist() == [[0, 1, 127.5], [0, -1, -127.5]]


@own_kernels
def test_no_scale_is_chosen_for_nan_or_infinity_at_any_position(target):
    for position in range(71):
        x = np.ones(71, np.float32)
        x[position] = [np.nan, -np.nan, np.inf, -np.inf][position % 4]
        with pytest.raises(ValueError, match="NaN or infinity"):
            qkern.quantize(x)
    with pytest.raises(ValueError, match="NaN or infinity"):
        qkern.quantize(np.tile(x, (3, 1)), axis=1)


def test_scalars_lists_float64_and_unaligned_floats_just_work():
    assert qkern.quantize(1.5, 0.5, 1).codes.shape == ()
    assert qkern.quantize(1.5, 0.5, 1).dequantize() == 1.5
    assert qkern.quantize([1, 1e300], np.float64(1), np.int64(0)).codes.tolist() == [1, 255]
    unaligned = np.frombuffer(b"\0" + np.arange(40, dtype=np.float32).tobytes(), np.float32, 40, 1)
    assert qkern.quantize(unaligned, 1.0, 0).codes.tolist() == list(range(40))
    assert qkern.quantize(np.zeros((0, 3)), axis=0).scale.shape == (0,)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([1.0], 0.0, 0), ValueError, "scale is 0.0"),
        (([1.0], float("nan"), 0), ValueError, "scale is nan"),
        (([1.0], 1.0, 256), ValueError, "zero_point is 256"),
        (([1.0], 1.0, 0, np.int16), TypeError, "uint8 or int8"),
        (([1.0], 1.0, 0, np.uint8, 1), ValueError, "axis is 1"),
        (([1.0, 2.0], [1.0] * 3, 0, np.uint8, 0), ValueError, "needs 2 values"),
        ((["a"], 1.0, 0), TypeError, "real numbers"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        qkern.quantize(*arguments)

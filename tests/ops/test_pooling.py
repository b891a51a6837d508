import numpy as np
import pytest
from layouts import LAYOUTS, assert_passes, guarded, on_each_engine, stored

import qkern
from qkern import QTensor
from qkern._ops.context import current_backend
from qkern._ops.pooling import average_pool, max_pool_with_indices, windows
from qkern._verify.case import DTYPES, between, pick, random_tensor
from qkern._verify.suites.pooling import average_case, max_pool_case, random_output, random_windows


def row(values, dtype=np.uint8):
    return QTensor(np.array([[values]], dtype), 1.0, 0)


def image(rows, scale=1.0, zero_point=0, dtype=np.uint8):
    return QTensor(np.array([[rows]], dtype), scale, zero_point)


def check_every_pool(rng, x, geometry):
    assert_passes(max_pool_case(x, geometry, False))
    assert_passes(max_pool_case(x, geometry, True))
    assert_passes(average_case(x, geometry, *random_output(rng, x)))
    sizes = between(rng, 1, 9), between(rng, 1, 40)
    assert_passes(average_case(x, sizes, *random_output(rng, x)))


@on_each_engine
def test_random_pools_equal_the_reference(target):
    rng = np.random.default_rng(1)
    for i in range(20):
        geometry, (height, width) = random_windows(rng, (between(rng, 1, 4), between(rng, 1, 4)))
        shapes = [
            (pick(rng, [1, 3]), pick(rng, [1, 3, 8, 21, 70]), height, width),
            (1, between(rng, 1, 3), height + 40, width),
            (1, between(rng, 1, 2), height, width + 400),
        ]
        x = random_tensor(rng, pick(rng, shapes), DTYPES[i % 2], extreme=i % 5 == 0)
        check_every_pool(rng, stored(x, pick(rng, list(LAYOUTS))), geometry)


@pytest.mark.parametrize(
    ("shape", "kernel", "stride"),
    [
        ((1, 40, 5, 900), (3, 3), 2),  # a row takes several folds
        ((1, 1, 1, 9000), (1, 5), 3),  # a row has several folds of stretches
        ((1, 2, 200, 210), (200, 200), 7),  # one window fits only half the lanes
        ((1, 2, 300, 310), (300, 300), 7),  # one window is too large to fold
        ((1, 17, 260, 260), (260, 260), 1),  # but not with an image in every lane
    ],
)
def test_folds_at_the_limits_of_scratch(shape, kernel, stride):
    rng = np.random.default_rng(2)
    check_every_pool(rng, random_tensor(rng, shape), windows(2, kernel, stride))


def test_ceil_mode_drops_a_window_that_starts_in_the_padding(target):
    pooled = qkern.max_pool1d(row([1, 2, 3, 4, 5, 6]), 3, 2, ceil_mode=True)
    assert pooled.codes.tolist() == [[[3, 5, 6]]]
    pooled = qkern.max_pool1d(row([1, 2, 3, 4, 5]), 2, 2, 1, ceil_mode=True)
    assert pooled.codes.tolist() == [[[1, 3, 5]]]


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_first_maximum_wins_and_padding_never_does(target, dtype):
    least = np.iinfo(dtype).min
    x = QTensor(np.full((1, 1, 3, 3), least, dtype), 0.5, least + 100)
    values, indices = qkern.max_pool2d(x, 3, 2, 1, return_indices=True)
    assert values.codes.tolist() == [[[[least] * 2] * 2]]
    assert (values.scale, values.zero_point) == (0.5, least + 100)
    assert indices.dtype == np.int64
    assert indices.tolist() == [[[[0, 1], [3, 4]]]]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_window_of_padding_alone(target, dtype):
    values, indices = qkern.max_pool1d(row([7], dtype), 2, 1, 1, 2, return_indices=True)
    assert (values.codes.item(), indices.item()) == (np.iinfo(dtype).min, -1)


def test_averages_round_half_to_even_about_the_zero_point(target):
    x = image([[3, 4, 4, 5, 5, 6, 2, 3]], zero_point=3)  # 0.5, 1.5, 2.5 and -0.5
    assert qkern.avg_pool2d(x, (1, 2)).codes.tolist() == [[[[3, 5, 5, 3]]]]


def test_padding_counts_unless_it_is_excluded(target):
    x = image([[22, 34, 46, 58]], zero_point=10)
    options = {"kernel_size": (1, 3), "stride": 2, "padding": (0, 1), "ceil_mode": True}
    assert qkern.avg_pool2d(x, **options).codes.ravel().tolist() == [22, 46, 34]
    excluded = qkern.avg_pool2d(x, count_include_pad=False, **options)
    assert excluded.codes.ravel().tolist() == [28, 46, 58]


def test_uneven_padding_and_another_scale(target):
    x, geometry = image([[1, 2, 6]]), windows(2, (1, 2), 1, ((0, 0), (0, 2)))
    assert max_pool_with_indices(x, geometry)[1].ravel().tolist() == [1, 2, 2, -1]
    # Rounding 1.5 to the scale of x first would give 18.
    assert average_pool(x, geometry, 0.25, 10).codes.ravel().tolist() == [16, 26, 22, 10]


@pytest.mark.parametrize("scale", [1e-44, 3e38])
def test_extreme_scales_still_average(target, scale):
    x = image([[10, 20], [30, 40]], scale)
    assert qkern.adaptive_avg_pool2d(x, 1).codes.item() == 25


def test_the_largest_window_does_not_wrap():
    most = (2**31 - 1) // 255
    for code, zero_point in ((255, 0), (0, 255)):
        x = QTensor(np.full((1, 1, most), code, np.uint8), 1.0, zero_point)
        assert qkern.adaptive_avg_pool2d(x, 1).codes.item() == code
    with pytest.raises(ValueError, match="too large to average"):
        qkern.adaptive_avg_pool2d(QTensor(np.zeros((1, 1, most + 1), np.uint8), 1.0, 0), 1)


def test_empty_batches(target):
    for shape in ((0, 8, 6, 6), (2, 0, 6, 6)):
        x, result = QTensor(np.zeros(shape, np.int8), 1.0, 0), (*shape[:2], 3, 3)
        assert [y.shape for y in qkern.max_pool2d(x, 2, return_indices=True)] == [result] * 2
        assert qkern.avg_pool2d(x, 2).shape == qkern.adaptive_avg_pool2d(x, 3).shape == result


def test_every_length_between_guard_pages(target):
    rng = np.random.default_rng(3)
    with guarded(target) as guest:
        for length in range(1, 66):
            guest.touch_front_guard = length % 2 == 0
            for shape, layout in (
                ((1, length, 2, 3), "channels_last"),
                ((5, 1, 2, length), "contiguous"),
            ):
                x, geometry = stored(random_tensor(rng, shape), layout), windows(2, 2, 2, (0, 1))
                assert_passes(max_pool_case(x, geometry, length % 3 == 0))
                assert_passes(average_case(x, (1, 1), x.scale, x.zero_point))


def test_other_spellings_of_good_arguments():
    x = random_tensor(np.random.default_rng(4), (2, 3, 6, 8))
    expected = qkern.max_pool2d(x, 2).codes
    for arguments in ([[2, 2]], [np.int64(2), []], [(2,), np.array([2, 2]), [0, 0], 1, np.False_]):
        assert np.array_equal(qkern.max_pool2d(x, *arguments).codes, expected)
    one = QTensor(x.codes[1], x.scale, x.zero_point)
    assert np.array_equal(qkern.max_pool2d(one, 2).codes, expected[1])
    kept = qkern.adaptive_avg_pool2d(x, (None, 4))
    assert np.array_equal(kept.codes, qkern.avg_pool2d(x, (1, 2)).codes)


X = QTensor(np.zeros((1, 2, 4, 4), np.uint8), 1.0, 0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: qkern.max_pool2d(X, 2, 0), ValueError, "stride is 0"),
        (lambda: qkern.max_pool2d(X, 0), ValueError, "kernel_size is 0"),
        (lambda: qkern.max_pool2d(X, 2, dilation=0), ValueError, "dilation is 0"),
        (lambda: qkern.max_pool2d(X, (2, 2, 2)), ValueError, "kernel_size is"),
        (lambda: qkern.max_pool2d(X, 2.5), TypeError, "kernel_size must be an integer"),
        (lambda: qkern.max_pool2d(X, 2, padding=-1), ValueError, "padding is -1"),
        (lambda: qkern.max_pool2d(X, 2, padding="same"), TypeError, "padding must be an integer"),
        (lambda: qkern.avg_pool2d(X, 3, padding=2), ValueError, "half the window, 1"),
        (lambda: qkern.max_pool2d(X, 5), ValueError, "too small for kernel_size"),
        (lambda: qkern.max_pool2d(X, 3, dilation=2), ValueError, "too small"),
        (lambda: qkern.max_pool2d(X, 2, ceil_mode="no"), TypeError, "ceil_mode must be True"),
        (lambda: qkern.max_pool1d(X, 2), ValueError, r"must be \(batch, channels, length\)"),
        (lambda: qkern.max_pool2d(X.codes, 2), TypeError, "must be a QTensor"),
        (lambda: qkern.avg_pool2d(QTensor(X.codes, 1, 0, 1), 2), ValueError, "one scale"),
        (lambda: qkern.adaptive_avg_pool2d(X, 0), ValueError, "output_size is 0"),
        (lambda: qkern.adaptive_avg_pool2d(X, 2**31 - 1), ValueError, "too large"),
        (lambda: qkern.adaptive_avg_pool2d(image([[]]), 1), ValueError, "too small"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_image_too_large_for_aarch32():
    x = QTensor(np.broadcast_to(np.uint8(0), (1, 1, 65536, 65536)), 1.0, 0)
    with qkern.target("aarch32-neon"):
        for kernel in (1, 65536):
            with pytest.raises(ValueError, match="too large"):
                qkern.max_pool2d(x, kernel)
        call = current_backend().call()
        huge = call.struct("qkern_tensor", batch=1, height=65536, width=65536, channels=1, scale=1)
        with pytest.raises(ValueError, match="x is too large"):
            call.fetch("qkern_tensor", "qkern_pool_shape", c_params(call), huge)


def c_params(call, **changes):
    sizes = {"kernel": 2, "stride": 2, "dilation": 1}
    fields = {f"{name}_{axis}": sizes[name] for name in sizes for axis in ("height", "width")}
    return call.struct("qkern_pool_params", **fields | changes)


def test_c_reports_the_shape(target):
    call = current_backend().call()
    params = c_params(call, pad_bottom=3, flags=1)
    x = call.struct("qkern_tensor", batch=2, height=4, width=5, channels=3, scale=0.5)
    y = call.fetch("qkern_tensor", "qkern_pool_shape", params, x)
    assert [y[name] for name in ("batch", "height", "width", "channels")] == [2, 3, 3, 3]


def test_c_refuses_bad_geometry(target):
    backend = current_backend()
    largest = 2 ** (8 * backend.word) - 1

    def pool(y_shape=(1, 2, 2, 2), y_dtype=np.uint8, y_scale=1.0, **changes):
        call = backend.call()
        x = call.tensor(X.codes, (1, 4, 4, 2))
        y = call.tensor(np.empty(y_shape, y_dtype), y_shape, y_scale, writes=True)
        call.run("qkern_max_pool", backend.context, c_params(call, **changes), x, y, 0)

    pool()
    for message, changes in [
        ("at least 1", {"stride_width": 0}),
        ("at least 1", {"kernel_height": 0}),
        ("at least 1", {"dilation_height": 0}),
        ("too small for a window that spans 5", {"kernel_width": 5}),
        ("too large", {"pad_left": largest}),
        ("too large", {"kernel_width": largest, "dilation_width": largest}),
        ("flags is 4", {"flags": 4}),
        ("it must be 1 x 2 x 2 x 2", {"y_shape": (1, 2, 3, 2)}),
        ("dtype of x", {"y_dtype": np.int8}),
        ("scale and zero point of x", {"y_scale": 2.0}),
    ]:
        with pytest.raises(ValueError, match=message):
            pool(**changes)
    with pytest.raises(ValueError, match="x is NULL"):
        backend.call().run("qkern_avg_pool", backend.context, 0, 0, 0)

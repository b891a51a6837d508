"""Transposed convolution."""

import pickle

import numpy as np
import pytest

import qkern
from qkern import Conv2d, ConvTranspose1d, ConvTranspose2d, QTensor
from qkern._backends.backend import Handle
from qkern._backends.native import runs_natively
from qkern._ops.context import current_backend
from qkern._reference.conv import conv2d_sums
from qkern._reference.conv_transpose import conv_transpose2d_sums, filters_of
from qkern._verify.case import DTYPES, between, first_difference, pick, random_tensor
from qkern._verify.layers import random_image, random_weight
from qkern._verify.suites.conv_transpose import random_transposed_case, transposed_case


def check(case):
    assert not first_difference(case.run(), case.expected), case.description


def ones(*shape, dtype=np.int8):
    return QTensor(np.ones(shape, dtype), 1, 0)


def test_the_reference_is_the_adjoint_of_convolution():
    rng = np.random.default_rng(0)
    options = {"stride": (2, 3), "padding": ((1, 0), (2, 1)), "dilation": (2, 1), "groups": 2}
    weight, image = rng.integers(-9, 9, (6, 2, 3, 4)), rng.integers(-9, 9, (2, 4, 9, 12))
    forward = conv2d_sums(image, weight, **options)
    x = rng.integers(-9, 9, forward.shape)
    back = conv_transpose2d_sums(x, filters_of(weight, 2), output_padding=(1, 2), **options)
    assert (forward * x).sum() == (back * image).sum() != 0


@pytest.mark.parametrize("dimensions", [1, 2])
def test_random_layers(target, dimensions):
    rng = np.random.default_rng(dimensions)
    for i in range(60 if runs_natively(target) else 6):
        check(random_transposed_case(rng, dimensions, depthwise=i % 3 == 0, as_sums=i % 4 == 0))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("groups", "size", "stride"), [(1, 4, 2), (1, 3, 1), (1, 6, 2), (48, 6, 2)]
)
def test_a_large_layer_on_any_number_of_threads(threads, dtype, groups, size, stride):
    """Large enough for the fast algorithms, which then write to a strided result."""
    rng = np.random.default_rng(size)
    x = random_image(rng, (2, 48, 24, 27), dtype)
    weight = random_weight(rng, (48, 48 // groups, size, size), False, axis=1)
    case = transposed_case(
        rng, x, weight, groups=groups, stride=(stride, stride), padding=((2, 2), (2, 1))
    )
    for count in (1, 3):
        threads(count)
        check(case)


def test_few_output_channels_join_their_phases(target):
    """The padding cuts into the first and the last of the joined pixels, or takes them whole."""
    rng = np.random.default_rng(0)
    for _ in range(40 if runs_natively(target) else 6):
        groups, outputs = pick(rng, [(1, 1), (1, 2), (1, 3), (1, 17), (3, 1), (2, 2)])
        stride = between(rng, 1, 3), between(rng, 2, 5)
        kernel = [step * between(rng, 1, 3) - between(rng, 0, step // 2) for step in stride]
        options = {
            "stride": stride,
            "padding": tuple(tuple(rng.integers(0, size, 2).tolist()) for size in kernel),
            "output_padding": tuple(rng.integers(0, stride).tolist()),
        }
        x = random_image(rng, (2, groups * between(rng, 1, 9), 4, pick(rng, [4, 5, 70])))
        weight = random_weight(rng, (x.shape[1], outputs, *kernel), axis=1)
        check(transposed_case(rng, x, weight, groups=groups, **options))


@pytest.mark.parametrize("as_sums", [False, True])
def test_joined_phases_take_a_large_batch_in_turns(as_sums):
    """The padding crops most of what they make, which is a few times the scratch."""
    rng = np.random.default_rng(0)
    x, weight = random_image(rng, (2503, 2, 1, 2)), random_weight(rng, (2, 1, 24, 24), axis=1)
    check(transposed_case(rng, x, weight, as_sums, stride=(24, 24), padding=((11, 11), (20, 22))))


def test_output_padding(target):
    weight = QTensor(np.int8([[[1, 2, 3]]]), 1, 0)
    layer = ConvTranspose1d(weight, stride=2, padding=1, output_padding=1)
    assert layer(QTensor(np.uint8([[[1, 2]]]), 1, 0), 1, 0).codes.tolist() == [[[2, 5, 4, 6]]]


def test_pixels_that_no_weight_reaches_hold_the_bias(target):
    layer = ConvTranspose1d(ones(1, 2, 1), [3.0, -9.0], stride=3, activation=(-4, 100))
    x = QTensor(np.uint8([[11, 21]]), 1, 1)
    assert layer(x, 1, 50).codes.tolist() == [[63, 53, 53, 73], [51, 46, 46, 61]]
    assert layer.accumulate(x).tolist() == [[10, 0, 0, 20]] * 2


def test_a_wide_gap_between_inputs():
    y = ConvTranspose1d(ones(1, 3, 1), [1.0, 2.0, 3.0], stride=20_000)(ones(1, 2), 1, 0).codes
    assert y[:, [0, -1]].tolist() == [[2, 2], [3, 3], [4, 4]]
    assert (y[:, 1:-1] == np.array([[1], [2], [3]])).all()


def test_the_known_faults_of_summing_and_requantizing(target):
    x = QTensor(np.full((4, 2), 255, np.uint8), 1, 0)
    for code, total in [(127, 129540), (-128, -130560)]:
        layer = ConvTranspose1d(QTensor(np.full((4, 1, 2), code, np.int8), 1, 0), stride=2)
        assert layer.accumulate(x).tolist() == [[total] * 4]
    layer = ConvTranspose1d(QTensor(np.int8([[[-3, 0, 1, 3, 40]]]), 4.5, 0), stride=2)
    assert layer(ones(1, 1, dtype=np.uint8), 1, 128).codes.tolist() == [[114, 128, 132, 142, 255]]
    layer = ConvTranspose1d(QTensor(np.int8([[[5, -7]]]), 2.0**-30, 0), [3.0], stride=3)
    assert layer(QTensor([[9, 9]], 2.0**-4, 9), 1 / 16, 100).codes.tolist() == [[148] * 5]


def test_it_is_a_convolution_of_the_spread_input_even_with_a_huge_bias(target):
    rng = np.random.default_rng(0)
    x, weight = random_tensor(rng, (1, 5, 3, 4)), random_weight(rng, (5, 40, 3, 2), axis=1)
    spread = np.full((1, 5, 5, 10), x.zero_point, x.dtype)
    spread[:, :, ::2, ::3] = x.codes
    flipped = weight.codes.swapaxes(0, 1)[:, :, ::-1, ::-1]
    bias = rng.choice([-1, 1], 40).astype(np.int32) * np.int32(2**31 - 1)
    scale = x.scale * 2.0**16
    conv = Conv2d(QTensor(flipped, weight.scale, weight.zero_point, 0), bias, padding=(2, 1))
    expected = conv(QTensor(spread, x.scale, x.zero_point), scale, 99).codes
    y = ConvTranspose2d(weight, bias, stride=(2, 3))(x, scale, 99).codes
    assert not first_difference(y, expected)


def test_groups_share_the_scales_of_axis_1():
    weight = QTensor(np.full((2, 2, 1), 10, np.int8), [1, 2], [0, 4], axis=1)
    y = ConvTranspose1d(weight, groups=2)(QTensor([[1], [3]], 1, 0), 1, 0)
    assert y.codes.ravel().tolist() == [10, 12, 30, 36]


def test_axis_0_is_the_output_channel_of_a_depthwise_layer():
    weight = QTensor(np.full((2, 1, 1), 10, np.int8), [1, 2], [0, 4], axis=0)
    y = ConvTranspose1d(weight, groups=2)(QTensor([[1], [3]], 1, 0), 1, 0)
    assert y.codes.ravel().tolist() == [10, 36]


def test_one_layer_serves_any_layout_shape_and_scale(target):
    rng = np.random.default_rng(0)
    weight, bias = random_weight(rng, (4, 5, 2, 3), axis=1), rng.standard_normal(5)
    layer = ConvTranspose2d(weight, bias, stride=(3, 2))
    last = random_image(rng, (2, 4, 3, 5), np.dtype(np.uint8)).codes
    first = np.ascontiguousarray(last)
    views = [last, first, last[:, :, ::2, 1:], first[..., ::-1], last[:1, :, :1], first[..., :1]]
    for i, codes in enumerate([*views, last.view(np.int8)]):
        quantization, output = (0.02 + i % 2 / 100, 90 + i // 2), (0.04 + i // 3 / 50, 100 + i)
        fresh = ConvTranspose2d(weight, bias, stride=(3, 2))
        expected = fresh(QTensor(np.ascontiguousarray(codes), *quantization), *output).codes
        y = layer(QTensor(codes, *quantization), *output).codes
        assert not first_difference(y, expected)
        assert y.transpose(0, 2, 3, 1).flags.c_contiguous


def test_a_batch_may_be_empty_or_absent(target, threads):
    threads(4)
    layer = ConvTranspose2d(ones(8, 3, 2, 2), stride=3)
    empty = ones(0, 8, 2, 3)
    assert layer(empty, 1, 0).shape == layer.accumulate(empty).shape == (0, 3, 5, 8)
    assert layer(ones(8, 2, 3), 1, 0).shape == (3, 5, 8)


@pytest.mark.parametrize(
    ("padding", "shape"),
    [("valid", (7, 9)), ("Same", (5, 6)), ((1, 0), (5, 9)), (((0, 1), (4, 0)), (6, 5))],
)
def test_forms_of_padding(padding, shape):
    layer = ConvTranspose2d(ones(1, 1, 3, 4), padding=padding)
    assert layer(ones(1, 1, 5, 6), 1, 0).shape[2:] == shape


def test_pickling_and_describing(target):
    rng = np.random.default_rng(0)
    options = {"stride": 2, "padding": ((1, 0), (0, 2)), "output_padding": (1, 0), "groups": 16}
    weight = random_weight(rng, (16, 1, 4, 4))
    layer = ConvTranspose2d(weight, rng.standard_normal(16), activation="relu6", **options)
    copy, x = pickle.loads(pickle.dumps(layer)), random_tensor(rng, (1, 16, 3, 3))
    assert not first_difference(copy(x, 0.05, 3).codes, layer(x, 0.05, 3).codes)
    assert (copy.target, repr(copy)) == (target, repr(layer))
    assert layer.describe(x).algorithm == "depthwise"


def along(axis, *shape):
    return QTensor(np.ones(shape, np.int8), [1] * shape[axis], 0, axis)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ConvTranspose1d(ones(3, 1, 2), groups=4), "groups is 4"),
        (lambda: ConvTranspose1d(ones(1, 1, 2), stride=0), "stride is 0"),
        (lambda: ConvTranspose1d(ones(1, 1, 2), stride=2, output_padding=2), "output_padding is 2"),
        (lambda: ConvTranspose1d(ones(1, 1, 2), output_padding=-1), "output_padding is -1"),
        (lambda: ConvTranspose1d(ones(1, 1, 2), stride=2, padding="same"), "stride of 1"),
        (lambda: ConvTranspose1d(ones(1, 1, 2, 2)), "needs 3 dimensions"),
        (lambda: ConvTranspose1d(along(0, 2, 2, 2)), "along axis 0.*axis 1"),
        (lambda: ConvTranspose1d(along(0, 2, 2, 2), groups=2), "along axis 0.*axis 1"),
        (lambda: ConvTranspose1d(along(0, 4, 1, 2), groups=2), "along axis 0.*axis 1"),
        (lambda: ConvTranspose1d(along(2, 2, 1, 2), groups=2), "along axis 2"),
        (lambda: ConvTranspose1d(ones(2, 3, 2), [1.0] * 3, groups=2), r"must be \(6,\)"),
        (lambda: ConvTranspose1d(ones(2, 3, 2))(ones(1, 3, 4), 1, 0), r"\(batch, 2, length\)"),
        (lambda: ConvTranspose1d(ones(1, 1, 2), padding=1)(ones(1, 1), 1, 0), "too small"),
        (lambda: ConvTranspose1d(ones(1, 1, 5))(ones(1, 0), 1, 0), "too small"),
        (lambda: ConvTranspose2d(ones(1, 1, 1, 1), stride=2**31 - 1)(ones(1, 4, 4), 1, 0), "large"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_image_beyond_a_32_bit_address_space():
    with qkern.target("aarch32-neon"):
        layer = ConvTranspose2d(ones(1, 1, 1, 1), stride=65535)
        for shape in [(1, 1, 2, 2), (1, 1, 1, 65538)]:
            with pytest.raises(ValueError, match="too large"):
                layer(ones(*shape), 1, 0)
            with pytest.raises(ValueError, match="too large"):
                layer.describe(shape)  # this reaches the C library's own check


def run_in_c(x_shape=(1, 1, 2, 1), y_shape=(1, 1, 2, 1), y_dtype=np.uint8, **changes):
    """A layer that copies its input, but for the changes to its parameters."""
    backend = current_backend()
    fields = dict.fromkeys(["in_channels", "out_channels", "groups"], 1)
    for name in ("kernel", "stride", "dilation"):
        fields |= {f"{name}_height": 1, f"{name}_width": 1}

    def params(call):
        weights, scales = call.address(np.ones(8, np.uint8)), call.address(np.ones(8, np.float32))
        arrays = {"weights": weights, "weight_scales": scales}
        return call.struct("qkern_conv_transpose_params", **fields | arrays | changes)

    handle = Handle(backend, "qkern_conv_transpose", params)
    x, y, call = np.full(x_shape, 7, np.uint8), np.zeros(y_shape, y_dtype), backend.call()
    tensors = call.tensor(x, x_shape), call.tensor(y, y_shape, writes=True)
    call.run("qkern_conv_transpose_run", backend.context, handle.address, *tensors)
    return y.ravel().tolist()


def test_the_c_library_checks_for_itself(target):
    assert run_in_c() == [7, 7]
    for changes, message in [
        ({"stride_width": 0}, "stride_width is 0"),
        ({"out_channels": 3, "in_channels": 4, "groups": 4}, "groups is 4"),
        ({"output_pad_height": 1}, "output_pad_height is 1"),
        ({"weights": 0}, "weights or weight_scales is NULL"),
        ({"pad_left": 1, "pad_right": 1}, "leaves none of a width of 2"),
        ({"x_shape": (1, 1, 2, 3)}, "x has 3 channels"),
        ({"x_shape": (1, 0, 2, 1)}, "height is 0"),
        ({"stride_width": 2}, "must be 1 x 1 x 3 x 1"),
        ({"y_dtype": np.int8}, "y must have x's dtype"),
    ]:
        with pytest.raises(ValueError, match=message):
            run_in_c(**changes)


@pytest.mark.parametrize("bias", [None, [3e9]])
def test_the_limit_on_sums_is_for_each_phase(bias):
    """The whole filter is three times too heavy, but an output meets 4 of its 512 taps."""
    weight = QTensor(np.full((514, 1, 512), 100, np.int8), 1, 0)
    x = QTensor(np.full((1, 514, 6), 255, np.uint8), 1, 0)
    layer = ConvTranspose1d(weight, bias, stride=128)
    sums = np.repeat([1, 2, 3, 4, 4, 4, 3, 2, 1], 128) * 514 * 100 * 255
    assert layer.accumulate(x).ravel().tolist() == sums.tolist()
    real = (sums + (bias or [0])[0]) / 2**24
    assert layer(x, 2.0**24, 0).codes.ravel().tolist() == np.rint(real).tolist()
    with pytest.raises(ValueError, match="could overflow int32"):
        ConvTranspose1d(weight, stride=3)


def test_a_filter_too_heavy_as_a_whole_splits_a_huge_bias_as_the_reference_does():
    rng = np.random.default_rng(3)
    weight = QTensor(rng.integers(60, 128, (400, 2, 1, 256), np.int8), [0.01, 0.02], 0, axis=1)
    for _ in range(16):  # a quarter of the cases draw such a bias
        check(transposed_case(rng, random_image(rng, (1, 400, 1, 3)), weight, stride=(1, 64)))

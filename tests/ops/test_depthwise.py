"""Depthwise convolution: its own kernels, against the reference and on the known faults."""

import numpy as np
import pytest

import qkern
from qkern import Conv1d, Conv2d, QTensor
from qkern._backends.native import runs_natively
from qkern._backends.runners import runner_for
from qkern._build.targets import TARGETS
from qkern._build.toolchain import Sources
from qkern._ops.context import using
from qkern._reference.conv import centered, conv2d_sums
from qkern._verify.case import DTYPES, between, first_difference, pick
from qkern._verify.layers import expected_codes, random_image, random_weight
from qkern._verify.suites.depthwise import depthwise_case

SAME = {3: ((1, 1), (1, 1)), 5: ((2, 2), (2, 2))}


def check(case):
    assert not first_difference(case.run(), case.expected), case.description


def filled(shape, value, dtype, scale=1, zero_point=0):
    return QTensor(np.full(shape, value, dtype), scale, zero_point)


def random_case(rng, dtype, longest):
    kernel = pick(rng, [(3, 3), (3, 3), (5, 5), (between(rng, 1, 8), between(rng, 1, 8))])
    stride = tuple(pick(rng, [1, 1, 2, 2, 3, 4, 6, 9]) for _ in kernel)
    dilation = tuple(pick(rng, [1, 1, 1, 1, 2, 3, 4, 6, 13]) for _ in kernel)
    extents = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    padding = tuple(tuple(rng.integers(0, pick(rng, [2, n + 2]), 2).tolist()) for n in extents)
    least = [max(1, n - sum(pad)) for n, pad in zip(extents, padding, strict=True)]
    size = [n + between(rng, 0, pick(rng, [3, 12, longest])) for n in least]
    shape, multiplier = (
        (between(rng, 1, 2), between(rng, 1, 50), *size),
        pick(rng, [1, 1, 1, 2, 5, 19]),
    )
    options = {"stride": stride, "dilation": dilation, "padding": padding}
    return depthwise_case(rng, shape, kernel, multiplier, dtype, rng.random() < 0.1, **options)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_random_layers(target, dtype):
    rng = np.random.default_rng([0, dtype.num])
    count, longest = (40, 70) if runs_natively(target) else (6, 12)
    for _ in range(count):
        check(random_case(rng, dtype, longest))


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2)])
def test_an_image_of_several_tiles(target, size, stride):
    rng = np.random.default_rng([size, stride])
    options = {"stride": (stride, stride), "padding": SAME[size]}
    check(depthwise_case(rng, (1, 17, 19, 41), (size, size), zero_points=False, **options))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("width", [700, 701])
def test_a_row_of_several_tiles(stride, width):
    rng = np.random.default_rng(width)
    check(depthwise_case(rng, (2, 70, 3, width), (3, 3), stride=(1, stride), padding=SAME[3]))


@pytest.mark.parametrize(
    ("shape", "size"), [((1, 200, 30, 33), 3), ((1, 1000, 7, 7), 5), ((9, 7, 40, 40), 5)]
)
def test_threads_do_not_change_the_bytes(threads, shape, size):
    case = depthwise_case(np.random.default_rng(0), shape, (size, size), padding=SAME[size])
    for count in (1, 2, 7):
        threads(count)
        check(case)


@pytest.mark.parametrize("kernel", [(77, 76), (1, 8200), (300, 1)])
def test_huge_filters(target, kernel):
    shape = (1, 17, kernel[0] + 2, kernel[1] + 4)
    check(depthwise_case(np.random.default_rng(0), shape, kernel))


@pytest.mark.parametrize("channels", [1, 5, 16, 40])
def test_a_column_of_pixels(target, channels):
    """It runs as a row."""
    rng = np.random.default_rng(channels)
    for stride, dilation in (1, 1), (2, 3):
        options = {"stride": (stride, 2), "dilation": (dilation, 5), "padding": ((3, 1), (0, 1))}
        check(depthwise_case(rng, (2, channels, 601, 1), (4, 1), **options))


def described(shape, groups, **options):
    layer = Conv2d(filled(shape, 1, np.int8), groups=groups, **options)
    return layer.describe((1, groups, 7, 7))  # too small for a narrow layer to be recast


@pytest.mark.parametrize(
    ("shape", "groups", "variant"),
    [((32, 1, 3, 3), 32, "_3x3"), ((3, 1, 5, 5), 3, "_5x5"), ((24, 1, 2, 7), 8, "")],
)
def test_which_kernel_runs(target, shape, groups, variant):
    algorithm, kernel = described(shape, groups)
    assert algorithm == "depthwise"
    assert kernel.startswith("dwconv_portable" if target == "portable" else f"dwconv{variant}")


def test_which_layers_slide():
    with qkern.target("x86_64-avx2"):
        for options, variant in [
            ({"padding": 1}, "3x3s1"),
            ({"stride": (3, 2), "padding": (4, 1), "dilation": (2, 1)}, "3x3s2"),
            ({"padding": ((0, 0), (2, 0))}, "3x3"),
            ({"padding": ((0, 0), (0, 2))}, "3x3"),
            ({"dilation": 2}, "3x3"),
            ({"stride": 3}, "3x3"),
        ]:
            assert described((16, 1, 3, 3), 16, **options).kernel == f"dwconv_{variant}_x86_64_avx2"


@pytest.mark.parametrize(("channels", "owner"), [(31, "avx2"), (32, "avx512vnni")])
def test_a_layer_narrower_than_a_strip_borrows_narrower_kernels(channels, owner):
    with qkern.target("x86_64-avx512vnni"):
        kernel = described((channels, 1, 3, 3), channels).kernel
    assert kernel == f"dwconv_3x3s1_x86_64_{owner}"


def test_layers_that_fill_a_gemms_tile_are_left_to_it():
    assert described((8, 1, 3, 3), 1).algorithm != "depthwise"
    assert described((64, 1, 3, 3), 2).algorithm != "depthwise"


@pytest.mark.parametrize("name", ["aarch32-neon", "aarch64-neon"])
@pytest.mark.parametrize("zero_point", [0, 1])
def test_narrow_kernels_never_add_two_products_of_minus_128(name, zero_point):
    """Filters of -127, with a run of up to two weights of -128 in each place."""
    x = filled((1, 16, 3, 3), -128, np.int8)
    for smallest, narrow in [(0, True), (1, True), (2, False)]:
        codes = np.full((16, 9), -127 + zero_point, np.int8)
        for channel in range(8):
            codes[channel, channel : channel + smallest] -= 1
        weight = QTensor(codes.reshape(16, 1, 3, 3), 1, zero_point)
        bias = 7 + 128 * centered(codes, zero_point).sum(1)
        with qkern.target(name):
            layer = Conv2d(weight, bias.astype(np.int32), groups=16)
        assert ("narrow" in layer.describe(x).kernel) == narrow
        assert layer(x, 1, 0).codes.ravel().tolist() == [7] * 16


@pytest.mark.parametrize(("weight", "kernel"), [(126, "dwconv_3x3"), (127, "dwconv")])
def test_sdot_takes_weights_beyond_a_byte_in_two_terms(weight, kernel):
    with qkern.target("aarch64-dot"):
        layer = Conv2d(filled((16, 1, 3, 3), weight, np.int8, 1, -1), groups=16)
        x = filled((1, 16, 3, 3), 1, np.uint8)
        assert layer.describe(x).kernel == f"{kernel}_aarch64_dot"
        assert layer(x, 9, 0).codes.ravel().tolist() == [weight + 1] * 16


@pytest.mark.parametrize("size", [2, 3, 5])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_largest_products_are_exact(target, size, dtype):
    """The bias takes away all but 7 of each sum, so that an error of 1 would show."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for weights, zero_points in [((127, -128), (0, 0)), ((127, -128), (-128, 127))]:
        codes = np.resize(np.int8(weights), (size, size, 1, 16)).T
        weight = QTensor(codes, 1, np.resize(zero_points, 16), axis=0)
        for code, zero_point in [(high, low), (low, high)]:
            sums = (code - zero_point) * centered(codes, weight.zero_point).sum((1, 2, 3))
            layer = Conv2d(weight, (7 - sums).astype(np.int32), groups=16)
            y = layer(filled((1, 16, 6, 13), code, dtype, 1, zero_point), 1, 0)
            assert np.unique(y.codes).tolist() == [7]


@pytest.mark.parametrize("copies", [1, 8])
def test_the_known_faults_of_requantizing(target, copies):
    def run(centers, x, scale, zero_point, weight_scale=1.0, bias=None):
        codes = np.zeros((copies * len(centers), 1, 3, 3), np.int8)
        codes[:, 0, 1, 1] = centers * copies
        bias = bias and [bias] * len(codes)
        layer = Conv2d(QTensor(codes, weight_scale, 0), bias, padding=1, groups=len(codes))
        y = layer(filled((1, len(codes), 1, 1), x[0], np.uint8, *x[1:]), scale, zero_point)
        return y.codes.ravel().tolist()

    assert run([-3, 0, 1, 3, 40], (1,), 1, 128, 4.5) == [114, 128, 132, 142, 255] * copies
    assert run([1, 3, 5, -1], (1,), 2, 3) == [3, 5, 5, 3] * copies
    assert run([5, -7], (9, 2.0**-4, 9), 1 / 16, 100, 2.0**-30, 3.0) == [148, 148] * copies
    assert run([127, -127, 0], (255,), 1e-9, 9) == [255, 0, 9] * copies


def test_unequal_weight_zero_points(target):
    weight = QTensor(np.full((2, 1, 2, 2), 50, np.int8), 1, [10, 80], axis=0)
    y = Conv2d(weight, groups=2)(filled((1, 2, 2, 2), 20, np.uint8, 1, 10), 16, 128)
    assert y.codes.ravel().tolist() == [228, 53]


def test_an_even_kernel_with_same_padding(target):
    layer = Conv1d(QTensor(np.int8([[[1, 2, 3, 4]]] * 17), 1, 0), padding="same", groups=17)
    y = layer(QTensor(np.uint8([[101, 102, 103, 104]] * 17), 1, 100), 1, 0)
    assert y.codes.tolist() == [[20, 30, 20, 11]] * 17


def test_an_empty_batch(target, threads):
    threads(4)
    layer = Conv2d(filled((16, 1, 3, 3), 1, np.int8), groups=16)
    x = filled((0, 16, 5, 5), 1, np.uint8)
    assert layer(x, 1, 0).shape == layer.accumulate(x).shape == (0, 16, 3, 3)


@pytest.mark.parametrize("size", [3, 9])
def test_a_huge_dilation_or_stride_needs_little_memory(target, size):
    """Staging the padding would take terabytes."""
    rng, far = np.random.default_rng(0), 2**26 + 1
    x, weight = random_image(rng, (1, 16, 4, 5)), random_weight(rng, (16, 1, size, size))
    middle = weight.codes[:, :, size // 2, size // 2, None, None]
    expected = Conv2d(QTensor(middle, weight.scale, weight.zero_point, 0), groups=16)(x, 0.1, 9)
    layer = Conv2d(weight, dilation=far, padding="same", groups=16)
    assert not first_difference(layer(x, 0.1, 9).codes, expected.codes)

    near = Conv2d(weight, padding="same", groups=16)(x, 0.3, 9).codes
    layer = Conv2d(weight, stride=far, padding=size // 2, groups=16)
    assert not first_difference(layer(x, 0.3, 9).codes, near[:, :, :1, :1])


def test_one_layer_serves_any_layout_shape_and_scale(target):
    rng = np.random.default_rng(0)
    weight, bias = random_weight(rng, (20, 1, 3, 3), False), rng.standard_normal(20)
    layer, filters = (
        Conv2d(weight, bias, padding=1, groups=20),
        centered(weight.codes, weight.zero_point),
    )
    last = random_image(rng, (2, 20, 6, 9), np.dtype(np.uint8)).codes
    first = np.ascontiguousarray(last)
    views = [last, first, last[:, :, ::2, 1:], first[..., ::-1], last[:1, :, :1], first[..., :1]]
    for i, codes in enumerate([*views, last.view(np.int8)]):
        x, scale, zero_point = (
            QTensor(codes, 0.02 + i % 2 / 100, 90 + i // 2),
            0.04 + i // 3 / 50,
            i,
        )
        sums = conv2d_sums(centered(codes, x.zero_point), filters, padding=SAME[3], groups=20)
        requantization = bias, scale, zero_point, (-np.inf, np.inf)
        y = layer(x, scale, zero_point).codes
        assert not first_difference(
            y, expected_codes(x, sums, filters, weight.scale, requantization)
        )
        assert y.transpose(0, 2, 3, 1).flags.c_contiguous
        assert not first_difference(layer.accumulate(x), sums.astype(np.int32))


@pytest.mark.parametrize("name", qkern.targets())
def test_no_channel_count_reads_past_its_buffer(name):
    """A guest puts each buffer against a guard page, on one side and then the other."""
    rng = np.random.default_rng(0)
    guest = runner_for(TARGETS[name]).guest(Sources.bundled())
    with using(guest):
        for channels in range(1, 66):
            options = {"stride": (1, 1 + channels % 2), "padding": SAME[3], "zero_points": False}
            case = depthwise_case(rng, (1, channels, 1, 3), (3, 3), **options)
            for guest.touch_front_guard in (False, True):
                check(case)
        for channels, multiplier in (1, 1), (3, 1), (15, 1), (3, 7), (17, 2):  # shuffled
            case = depthwise_case(rng, (1, channels, 7, 8), (2, 2), multiplier)
            for guest.touch_front_guard in (False, True):
                check(case)

"""What Linear, Conv1d and Conv2d accept, what they refuse, and what they keep."""

import copy
import gc
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from toolbox import attempt, run

import qkern
from qkern import Conv1d, Conv2d, Linear, QTensor

RNG = np.random.default_rng(0)
FILTERS = QTensor(RNG.integers(-128, 128, (6, 4, 3, 3), np.int8), 0.01, 3)
MATRIX = QTensor(FILTERS.codes[:, :, 0, 0], 0.01, 3)
LINES = QTensor(FILTERS.codes[:, :, 0], 0.01, 3)
IMAGE = QTensor(RNG.integers(0, 256, (2, 4, 7, 8), np.uint8), 0.1, 120)
ROWS = QTensor(IMAGE.codes[0, :, 0].T, 0.1, 120)


def like(x, codes):
    return QTensor(codes, x.scale, x.zero_point)


def result(layer, x):
    return layer(x, 0.5, 100).codes.tolist()


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def at_an_odd_address(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


STORAGES = {
    "fortran": np.asfortranarray,
    "channels-last": lambda a: np.moveaxis(np.moveaxis(a, 1, -1).copy(), -1, 1),
    "negative strides": lambda a: np.flip(np.flip(a).copy()),
    "every other": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "read-only": read_only,
    "unaligned": at_an_odd_address,
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("store", STORAGES.values(), ids=STORAGES)
@pytest.mark.parametrize(
    ("kind", "weight", "x"), [(Conv2d, FILTERS, IMAGE), (Linear, MATRIX, ROWS)]
)
def test_storage_does_not_matter(store, kind, weight, x):
    expected = result(kind(like(weight, weight.codes.copy())), like(x, x.codes.copy()))
    assert result(kind(like(weight, store(weight.codes))), like(x, store(x.codes))) == expected


def test_a_broadcast_input():
    x = np.broadcast_to(IMAGE.codes[:1, :, :1], IMAGE.shape)
    assert result(Conv2d(FILTERS), like(IMAGE, x)) == result(Conv2d(FILTERS), like(IMAGE, x.copy()))


@pytest.mark.parametrize(
    "bias",
    [
        [1, -2, 3, 4, 0, 6],  # a list holds real numbers, whatever their type
        np.array([1, -2, 3, 4, 0, 6], np.float64),
        np.array([1, -2, 3, 4, 0, 6], np.float16),
        np.array([1, -2, 3, 4, 0, 6], ">f4"),
        np.array([6, 0, 4, 3, -2, 1], np.float32)[::-1],
        at_an_odd_address(np.array([1, -2, 3, 4, 0, 6], np.float32)),
        np.array([1000, -2000, 3000, 4000, 0, 6000], np.int32),
    ],
)
def test_forms_of_bias(bias):
    zeros = like(ROWS, np.full(4, ROWS.zero_point, np.uint8))
    assert result(Linear(MATRIX, bias), zeros) == [102, 96, 106, 108, 100, 112]


@pytest.mark.parametrize(
    ("options", "padding"),
    [
        ({"padding": 2}, [(2, 2), (2, 2)]),
        ({"padding": np.int64(1)}, [(1, 1), (1, 1)]),
        ({"padding": [1, 2]}, [(1, 1), (2, 2)]),
        ({"padding": np.array([[0, 1], [4, 3]])}, [(0, 1), (4, 3)]),
        ({"padding": (1, (0, 2))}, [(1, 1), (0, 2)]),
        ({"padding": "VALID", "stride": [2, 3]}, [(0, 0), (0, 0)]),
        ({"padding": "Same", "dilation": (1, 3)}, [(1, 1), (3, 3)]),
    ],
)
def test_forms_of_padding(options, padding):
    padded = np.pad(IMAGE.codes, [(0, 0), (0, 0), *padding], constant_values=IMAGE.zero_point)
    expected = result(Conv2d(FILTERS, **options | {"padding": 0}), like(IMAGE, padded))
    assert result(Conv2d(FILTERS, **options), IMAGE) == expected


@pytest.mark.parametrize("padding", [(1, 3), [(1, 3)]])
def test_a_pair_pads_the_two_ends_of_a_line(padding):
    x = IMAGE.codes[:, :, 0]
    padded = np.pad(x, [(0, 0), (0, 0), (1, 3)], constant_values=IMAGE.zero_point)
    expected = result(Conv1d(LINES), like(IMAGE, padded))
    assert result(Conv1d(LINES, padding=padding), like(IMAGE, x)) == expected


def test_batches_are_optional():
    lines = like(IMAGE, IMAGE.codes[:, :, 0])
    for layer, x in [(Conv2d(FILTERS), IMAGE), (Conv1d(LINES), lines), (Linear(MATRIX), ROWS)]:
        assert result(layer, like(x, x.codes[1])) == result(layer, x)[1]
    stacked = Linear(MATRIX).accumulate(like(ROWS, ROWS.codes.reshape(2, 2, 2, 4)))
    assert stacked.tolist() == Linear(MATRIX).accumulate(ROWS).reshape(2, 2, 2, 6).tolist()


def test_convolutions_return_channels_last_strides():
    y = Conv2d(FILTERS)(IMAGE, 0.5, 100)
    assert (y.shape, y.scale, y.zero_point, y.dtype) == ((2, 6, 5, 6), 0.5, 100, np.uint8)
    assert y.codes.strides == (180, 1, 36, 6)
    assert Conv2d(FILTERS).accumulate(IMAGE).strides == (720, 4, 144, 24)
    assert Conv1d(LINES)(like(IMAGE, IMAGE.codes[:, :, 0]), 1, 0).codes.strides == (36, 1, 6)


BAD = [
    (lambda: Linear(MATRIX.codes), TypeError, "weight must be a QTensor, not ndarray"),
    (lambda: Linear(FILTERS), ValueError, r"weight has shape \(6, 4, 3, 3\); Linear needs 2"),
    (lambda: Conv2d(like(FILTERS, FILTERS.codes[:0])), ValueError, "none empty"),
    (lambda: Linear(QTensor(MATRIX.codes, 1, 0, axis=1)), ValueError, "along axis 1"),
    (lambda: Linear(MATRIX, [1.0]), ValueError, r"bias has shape \(1,\); it must be \(6,\)"),
    (lambda: Linear(MATRIX, np.zeros(6, np.int64)), TypeError, "bias is int64"),
    (lambda: Linear(MATRIX, [0] * 5 + [np.nan]), ValueError, "bias 5 is nan"),
    (lambda: Linear(MATRIX, [1e300] * 6), ValueError, "bias 0 is inf"),
    (lambda: Linear(MATRIX, "abcdef"), TypeError, "bias must hold real numbers"),
    (lambda: Linear(MATRIX, activation="gelu"), ValueError, "activation is 'gelu'"),
    (lambda: Linear(MATRIX, activation=6), ValueError, "activation is 6"),
    (lambda: Linear(MATRIX, activation=(1, 0)), ValueError, "low must not be above high"),
    (lambda: Linear(MATRIX, activation=(0, np.nan)), ValueError, "activation is"),
    (lambda: Conv2d(FILTERS, stride=(1, 1, 1)), ValueError, "stride is .* one integer, or 2"),
    (lambda: Conv2d(FILTERS, stride=1.5), TypeError, "stride must be an integer, not 1.5"),
    (lambda: Conv2d(FILTERS, stride="12"), TypeError, "stride must be an integer, not '12'"),
    (lambda: Conv2d(FILTERS, stride=2**64), ValueError, "stride is 18446744073709551616"),
    (lambda: Conv2d(FILTERS, dilation=0), ValueError, "dilation is 0"),
    (lambda: Conv2d(FILTERS, groups=0), ValueError, "groups is 0"),
    (lambda: Conv2d(FILTERS, groups=True), TypeError, "groups must be an integer"),
    (lambda: Conv2d(FILTERS, padding=-1), ValueError, "padding is -1"),
    (lambda: Conv2d(FILTERS, padding={2, 1}), TypeError, "padding must be an integer, not {"),
    (lambda: Conv2d(FILTERS, padding=b"12"), TypeError, "padding must be an integer, not b"),
    (lambda: qkern.pad(IMAGE, {2, 1}), TypeError, "pad must be a sequence"),
    (lambda: qkern.concat({IMAGE}, 0), TypeError, "tensors must be a sequence"),
    (lambda: Linear(MATRIX, [1, [2]]), ValueError, "bias is not an array"),
    (lambda: Linear(MATRIX).describe(4), TypeError, "or a shape, not int"),
    (lambda: Linear(MATRIX).describe(ROWS.codes), TypeError, "or a shape, not ndarray"),
    (lambda: Linear(MATRIX).describe((-2, -3, 4)), ValueError, "a dimension of x is -2"),
    (lambda: Linear(MATRIX).describe((1.5, 4)), TypeError, "x must be an integer, not 1.5"),
    (lambda: Conv2d(FILTERS, padding=None), TypeError, "padding must be an integer"),
    (lambda: Conv2d(FILTERS, padding=(1, 1, 1, 1)), ValueError, "padding is"),
    (lambda: Conv2d(FILTERS, padding="full"), ValueError, "'same' and 'valid'"),
    (lambda: Conv2d(FILTERS, padding="same", stride=2), ValueError, "needs a stride of 1"),
    (lambda: Conv2d(FILTERS)(IMAGE.codes, 1, 0), TypeError, "x must be a QTensor"),
    (lambda: Conv2d(FILTERS)(ROWS, 1, 0), ValueError, r"x has shape \(8, 4\)"),
    (lambda: Conv2d(FILTERS, groups=2)(IMAGE, 1, 0), ValueError, r"\(batch, 8, height, width\)"),
    (lambda: Conv2d(FILTERS, dilation=4)(IMAGE, 1, 0), ValueError, "too small"),
    (lambda: Conv2d(FILTERS, dilation=2**31 - 1)(IMAGE, 1, 0), ValueError, "too small"),
    (lambda: Conv1d(LINES)(IMAGE, 1, 0), ValueError, r"\(batch, 4, length\)"),
    (lambda: Linear(MATRIX)(IMAGE, 1, 0), ValueError, "last dimension must be 4"),
    (lambda: Linear(MATRIX)(QTensor(1, 1, 0), 1, 0), ValueError, r"x has shape \(\)"),
    (lambda: Linear(MATRIX)(QTensor(ROWS.codes, 1, 0, 0), 1, 0), ValueError, "have one scale"),
    (lambda: Linear(MATRIX)(ROWS, 0.0, 0), ValueError, "scale is 0.0"),
    (lambda: Linear(MATRIX)(ROWS, np.inf, 0), ValueError, "scale is inf"),
    (lambda: Linear(MATRIX)(ROWS, None, 0), TypeError, "scale must be a number"),
    (lambda: Linear(MATRIX)(ROWS, 1e-44, 0), ValueError, "multiplier .* is not a finite float"),
    (lambda: Linear(MATRIX)(ROWS, 1, -1), ValueError, "zero_point is -1; it must be from 0"),
    (lambda: qkern.target("riscv"), ValueError, "unknown target 'riscv'; choose from .*portable"),
    (lambda: qkern.target(None), TypeError, "named by a string"),
    (lambda: qkern.set_num_threads(0), ValueError, "threads is 0"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD, ids=[row[2] for row in BAD])
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_layer_works_after_a_refused_call():
    layer = Linear(MATRIX)
    expected = result(layer, ROWS)
    with pytest.raises(ValueError, match="multiplier"):
        layer(ROWS, 1e-44, 0)
    assert result(layer, ROWS) == expected


def test_a_layer_keeps_its_own_weights():
    codes, bias = MATRIX.codes.copy(), np.ones(6, np.float32)
    layer, expected = Linear(like(MATRIX, codes), bias), result(Linear(MATRIX, bias), ROWS)
    codes[:], bias[:] = 0, 9
    assert result(layer, ROWS) == result(copy.deepcopy(layer), ROWS) == expected


def test_a_copy_outlives_its_original():
    layer = Conv2d(FILTERS)
    twin, expected = copy.copy(layer), result(layer, IMAGE)
    del layer
    gc.collect()
    assert result(twin, IMAGE) == expected


def test_threads_share_a_layer():
    layer, scales = Conv2d(FILTERS), [0.3, 0.5, 0.7, 1.1]
    expected = {scale: Conv2d(FILTERS)(IMAGE, scale, 99).codes.tobytes() for scale in scales}
    with ThreadPoolExecutor(4) as pool:
        same = pool.map(lambda s: layer(IMAGE, s, 99).codes.tobytes() == expected[s], scales * 300)
        assert all(same)


def test_a_layer_keeps_the_target_that_it_was_made_under():
    default = Linear(MATRIX).target
    with qkern.target(" AArch32-NEON "):
        emulated = Linear(MATRIX)
        with qkern.target("portable"):
            assert Linear(MATRIX).target == "portable"
            assert emulated.describe(ROWS).kernel.endswith("aarch32_neon")
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(Linear, MATRIX).result().target == default
        assert Linear(MATRIX).target == "aarch32-neon"
    assert Linear(MATRIX).target == default
    assert pickle.loads(pickle.dumps(emulated)).target == "aarch32-neon"
    assert result(emulated, ROWS) == result(Linear(MATRIX), ROWS)


def test_the_environment_can_choose_the_target():
    command = sys.executable, "-c", "from qkern import *; print(Linear(quantize([[1]])).target)"
    assert run(*command, env=os.environ | {"QKERN_TARGET": "Portable"}) == "portable\n"
    refused = attempt(*command, env=os.environ | {"QKERN_TARGET": "z80"})
    assert "QKERN_TARGET: unknown target 'z80'" in refused.stderr


def test_a_pickle_names_no_private_module():
    layer = Conv2d(FILTERS, np.arange(6.0), stride=2, padding=((0, 1), (2, 0)), activation="relu6")
    data = pickle.dumps(layer)
    assert b"qkern._" not in data
    assert result(pickle.loads(data), IMAGE) == result(layer, IMAGE)


@pytest.mark.parametrize(
    "name", ["Linear", "Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d"]
)
def test_rounding_chooses_the_multiplier_and_is_pickled(name):
    f, ones = np.float32, [1] * (0 if name == "Linear" else int(name[-2]))
    sx, sy, axis = f(0.3), f(0.7), int("Transpose" in name)
    sw = (np.arange(1, 201, dtype=f) / 200 * sy / sx).astype(f)
    weight = qkern.QTensor(np.ones([200, 1][:: 1 - 2 * axis] + ones, np.int8), sw, 0, axis)
    codes = np.arange(256, dtype=np.uint8).reshape(256, 1)
    expected = {
        "PyTorch": np.rint(codes * (sw * sx * (1 / sy))),
        "onnx": np.rint(codes * (sw * sx / sy)),
    }
    assert not np.array_equal(*expected.values())
    for rounding, wanted in expected.items():
        layer = pickle.loads(pickle.dumps(getattr(qkern, name)(weight, rounding=rounding)))
        y = layer(qkern.QTensor(codes.reshape(256, 1, *ones), sx, 0), sy, 0)
        np.testing.assert_array_equal(y.codes.reshape(256, 200), wanted)
    with pytest.raises(
        ValueError, match="rounding is 'up'; it must be 'pytorch', 'onnx' or 'tflite'"
    ):
        getattr(qkern, name)(weight, rounding="up")

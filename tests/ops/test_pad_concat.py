import numpy as np
import pytest
from layouts import LAYOUTS, assert_passes, guarded, on_each_engine, stored

import qkern
from qkern import QTensor
from qkern._ops.context import current_backend
from qkern._verify.case import DTYPES, between, pick, random_tensor
from qkern._verify.suites.moving import concat_case, pad_case, random_amounts

MODES = ("constant", "reflect", "replicate")
ROW = QTensor(np.array([1, 2, 3, 4], np.uint8), 0.25, 7)


def in_any_layout(rng, x):
    return stored(x, pick(rng, list(LAYOUTS))) if len(x.shape) > 1 else x


@pytest.mark.parametrize("mode", MODES)
@on_each_engine
def test_random_pads_equal_the_reference(target, mode):
    rng = np.random.default_rng(1)
    for i in range(30):
        shape = [between(rng, 1, 5) for _ in range(between(rng, 1, 5))]
        shape[between(rng, 0, len(shape) - 1)] = pick(rng, [1, 9, 70, 300])
        x = in_any_layout(rng, random_tensor(rng, shape, DTYPES[i % 2]))
        value = rng.normal(0, 60 * x.scale) if mode == "constant" else 0
        assert_passes(pad_case(x, random_amounts(rng, shape, mode), mode, value))


@pytest.mark.parametrize(
    ("amounts", "mode", "expected"),
    [
        ((2, 1), "constant", [7, 7, 1, 2, 3, 4, 7]),
        ((2, 3), "reflect", [3, 2, 1, 2, 3, 4, 3, 2, 1]),
        ((1, 5), "Replicate", [1, 1, 2, 3, 4, 4, 4, 4, 4, 4]),
        ((-1, 1), "constant", [2, 3, 4, 7]),
        ((-2, 3), "reflect", [3, 4, 3, 2, 1]),
        ((-6, 4), "constant", [7, 7]),
        ((4, -6), "replicate", [1, 1]),
        ((-3, -1), "constant", []),
        ((), "constant", [1, 2, 3, 4]),
    ],
)
@on_each_engine
def test_pads_of_a_row(target, amounts, mode, expected):
    y = qkern.pad(ROW, amounts, mode)
    assert (y.codes.tolist(), y.scale, y.zero_point) == (expected, 0.25, 7)
    assert not np.shares_memory(y.codes, ROW.codes)


def test_the_value_is_quantized(target):
    values = [np.inf, 1e10, -1e10, 1e300, np.nan, 0.125, 0.375, np.float32(1), 2, None]
    fills = [qkern.pad(ROW, (1, 0), value=value).codes[0] for value in values]
    assert fills == [255, 255, 0, 255, 255, 7, 9, 11, 15, 7]


def test_empty_tensors(target):
    empty = QTensor(np.zeros((0, 3, 2, 2), np.int8), 1.0, -5)
    for mode in MODES:
        assert qkern.pad(empty, (1, 1, 0, 1), mode).shape == (0, 3, 3, 4)
    grown = qkern.pad(empty, (0, 0, 0, 0, 0, 0, 1, 0))
    assert grown.codes.tolist() == np.full((1, 3, 2, 2), -5).tolist()
    assert qkern.concat([empty, empty], 1, 2.0).shape == (0, 6, 2, 2)
    assert np.array_equal(qkern.concat([empty, grown, empty], 0).codes, grown.codes)


@on_each_engine
def test_random_concats_equal_the_reference(target):
    rng = np.random.default_rng(2)
    for i in range(30):
        shape = [between(rng, 1, 6) for _ in range(between(rng, 1, 5))]
        axis, tensors = between(rng, -len(shape), len(shape) - 1), []
        for _ in range(between(rng, 1, 4)):
            shape[axis] = pick(rng, [0, 1, 3, 16, 45])
            tensors.append(in_any_layout(rng, random_tensor(rng, shape, DTYPES[i % 2])))
        copied = pick(rng, tensors)
        assert_passes(concat_case(tensors, axis, copied.scale, copied.zero_point))


@pytest.mark.parametrize(("rows", "widths"), [(2, [20000, 0, 5, 12763, 30000]), (900, [24, 1, 40])])
@on_each_engine
def test_concats_of_many_tasks(target, rows, widths):
    rng = np.random.default_rng(3)
    tensors = [random_tensor(rng, (rows, width), DTYPES[1]) for width in widths]
    assert_passes(concat_case(tensors, 1, tensors[-1].scale, tensors[-1].zero_point))


def test_concat_requantizes_to_the_first_tensor(target):
    first = QTensor(np.array([9], np.uint8), 1.0, 3)
    halves = QTensor(np.array([11, 13, 15, 9, 0], np.uint8), 0.5, 10)
    y = qkern.concat((first, halves), 0)
    assert (y.codes.tolist(), y.scale, y.zero_point) == ([9, 3, 5, 5, 3, 0], 1.0, 3)


def test_every_length_between_guard_pages(target):
    rng = np.random.default_rng(4)
    with guarded(target) as guest:
        for length in range(1, 66):
            guest.touch_front_guard = length % 2 == 0
            x, other = (random_tensor(rng, (2, length), DTYPES[0]) for _ in range(2))
            assert_passes(pad_case(x, (0, 1), "constant"))
            assert_passes(pad_case(x, (1, 1, 1, 1), "replicate"))
            assert_passes(concat_case([x, other, x], 1, x.scale, x.zero_point))


SQUARE = QTensor(np.zeros((2, 2), np.uint8), 1.0, 0)
SIGNED = QTensor(np.zeros(4, np.int8), 1.0, 0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: qkern.pad(ROW, (1,)), ValueError, "two amounts for each"),
        (lambda: qkern.pad(ROW, (1, 1, 1, 1)), ValueError, "x has 1"),
        (lambda: qkern.pad(ROW, 1), TypeError, "sequence of integers"),
        (lambda: qkern.pad(ROW, (1, 0.5)), TypeError, "pad must be an integer"),
        (lambda: qkern.pad(ROW, (-3, -2)), ValueError, "crop more than there is"),
        (lambda: qkern.pad(ROW, (4, 0), "reflect"), ValueError, "less than that size"),
        (lambda: qkern.pad(ROW, (1, 0), "circular"), ValueError, "mode is 'circular'"),
        (lambda: qkern.pad(ROW, (1, 0), "reflect", 1), ValueError, "takes none"),
        (lambda: qkern.pad(ROW, (1, 0), value="1"), TypeError, "value must be a number"),
        (lambda: qkern.pad(SQUARE, [2**31 - 1] * 4), ValueError, "too large"),
        (lambda: qkern.pad(QTensor([], 1, 0), (1, 0), "replicate"), ValueError, "nothing to"),
        (lambda: qkern.concat([], 0), ValueError, "at least one tensor"),
        (lambda: qkern.concat(ROW, 0), TypeError, "sequence of QTensors"),
        (lambda: qkern.concat([ROW, ROW.codes], 0), TypeError, r"tensors\[1\] must be a QTensor"),
        (lambda: qkern.concat([ROW, SIGNED], 0), TypeError, r"tensors\[1\] is int8"),
        (lambda: qkern.concat([SQUARE, ROW], 1), ValueError, r"tensors\[1\] has shape \(4,\)"),
        (lambda: qkern.concat([ROW], 1), ValueError, "axis is 1"),
        (lambda: qkern.concat([ROW], 0, 0.0), ValueError, "scale is 0"),
        (lambda: qkern.concat([ROW], 0, 1.0, 256), ValueError, "zero_point is 256"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_c_refuses_bad_padding(target):
    backend = current_backend()

    def pad(before=1, mode=0, rank=1, outputs=5):
        call = backend.call()
        axis = np.frombuffer(call.struct("qkern_pad_axis", size=4, before=before), np.uint8)
        params = call.struct("qkern_pad_params", axes=call.address(axis), rank=rank, mode=mode)
        y = call.tensor(np.empty(outputs, np.uint8), (1, 1, 1, outputs), writes=True)
        call.run("qkern_pad", backend.context, params, call.tensor(ROW.codes, (1, 1, 1, 4)), y)

    pad()
    for message, changes in [
        ("has only 4", {"before": -5}),
        ("too large", {"before": -(2 ** (8 * backend.word - 1))}),
        ("less than its size", {"before": 4, "mode": 1}),
        ("mode is 3", {"mode": 3}),
        ("rank is 65", {"rank": 65}),
        ("the axes need 4 and 5", {"outputs": 4}),
    ]:
        with pytest.raises(ValueError, match=message):
            pad(**changes)


def test_c_joins_along_any_axis_and_refuses_the_rest(target):
    backend, codes = current_backend(), np.arange(24, dtype=np.uint8).reshape(2, 2, 2, 3)

    def concat(axis, shape, count=2):
        call, y = backend.call(), np.empty(shape, np.uint8)
        inputs, result = call.tensor(codes, codes.shape) * 2, call.tensor(y, shape, writes=True)
        call.run("qkern_concat", backend.context, inputs, count, axis, result)
        return y

    for axis in range(4):
        expected = np.concatenate([codes, codes], axis)
        assert np.array_equal(concat(axis, expected.shape), expected)
    for message, arguments in [
        ("axis is 4", (4, codes.shape)),
        ("at least one", (0, codes.shape, 0)),
        ("add up to 4", (0, codes.shape)),
        (r"axis 3 of inputs\[0\] is 3", (0, (4, 2, 2, 2))),
    ]:
        with pytest.raises(ValueError, match=message):
            concat(*arguments)

import math

import numpy as np
import pytest
from elementwise_layouts import LAYOUTS, SHAPES, assert_result, channels_last, own_kernels

import qkern
from qkern import QTensor
from qkern._ops import activations
from qkern._reference import basics
from qkern._verify.case import DTYPES, random_codes, random_tensor
from qkern._verify.suites.elementwise import TABLES, activation_case


def every_code(dtype, scale=1 / 16, zero_point=100):
    return QTensor(np.arange(256).astype(dtype), scale, zero_point)


@pytest.mark.parametrize("layout", [np.asarray, channels_last])
def test_hardswish_labels_its_layout_truly(target, layout):
    codes = layout(np.uint8([64, 112, 144, 192]).reshape(1, 2, 1, 2))
    y = qkern.hardswish(QTensor(codes, 1 / 16, 128), 1 / 16, 128)
    assert y.codes[0, :, 0].tolist() == [[128, 123], [139, 192]]
    assert y.codes.strides[1::2] == codes.strides[1::2]


@pytest.mark.parametrize("name", TABLES)
@own_kernels
def test_tables_equal_the_reference(target, name):
    rng = np.random.default_rng(1)
    scales = [*2 ** rng.uniform(-10, 1, (6, 2)), (1 / 16, 1 / 8), (1e-44, 1e-44), (3e38, 1e36)]
    for i, (x_scale, y_scale) in enumerate([*scales, (1e-7, 3e-8), (0.1, 1e-30)]):
        dtype = DTYPES[i % 2]
        x_point, y_point = random_codes(rng, (2,), dtype).tolist()
        x = every_code(dtype, x_scale, x_point)
        case = activation_case(name, x, y_scale, y_point, [0.01, 0, -1.5][i % 3])
        assert_result(case.run(), case.expected)


@pytest.mark.parametrize("dtype", DTYPES)
@own_kernels
def test_layouts_are_kept(target, dtype):
    rng = np.random.default_rng(2)
    for shape in SHAPES:
        for layout in LAYOUTS:
            x = QTensor(layout(random_codes(rng, shape, dtype)), 0.05, 17)
            expected = basics.quantize(-basics.dequantize(x.codes, 0.05, 17), 0.1, 3, dtype)
            assert_result(qkern.elementwise(np.negative, x, 0.1, 3).codes, expected, x.codes)
            assert_result(qkern.relu(x).codes, np.maximum(x.codes, dtype.type(17)), x.codes)


def test_the_quantization_of_results():
    for dtype, smallest in zip(DTYPES, (0, -128), strict=True):
        x = every_code(dtype)
        for y, expected in [
            (qkern.sigmoid(x), (1 / 256, smallest)),
            (qkern.hardsigmoid(x), (1 / 256, smallest)),
            (qkern.tanh(x), (1 / 128, smallest + 128)),
            (qkern.relu(x), (1 / 16, 100)),
            (qkern.leaky_relu(x), (1 / 16, 100)),
            (qkern.leaky_relu(x, 0.2, zero_point=5), (1 / 16, 5)),
            (qkern.gelu(x, 0.5, 7), (0.5, 7)),
        ]:
            assert (y.scale, y.zero_point, y.dtype) == (*expected, dtype)


@pytest.mark.parametrize(
    ("function", "on_arrays"),
    [
        (math.sin, lambda x: np.sin(x.astype(np.float64))),
        (lambda v: v if v > 1 else 0, lambda x: np.where(x > 1, x, 0)),
        (lambda v: v > 0, lambda x: x > 0),
        (lambda v: 2, lambda x: np.full(256, 2)),
        (np.sqrt, lambda x: np.where(x < 0, np.nan, np.sqrt(np.abs(x)))),
    ],
)
@pytest.mark.filterwarnings("error")
def test_elementwise_takes_functions_of_arrays_and_of_floats(function, on_arrays):
    x = every_code(np.uint8)
    expected = basics.quantize(on_arrays(x.dequantize()), 0.03, 50, np.uint8)
    assert_result(qkern.elementwise(function, x, 0.03, 50).codes, expected)


def test_a_table_is_made_once_and_is_never_stale(monkeypatch):
    calls, gain, evaluate = [], 1, activations._evaluate
    monkeypatch.setattr(activations, "_evaluate", lambda *a: calls.append(a) or evaluate(*a))

    def amplify(values):
        return np.clip(values * np.float32(gain), 0, math.inf)

    x = QTensor(np.uint8([10]), 1, 0)
    assert [qkern.elementwise(amplify, x, 1, 0).codes[0] for _ in range(3)] == [10] * 3
    assert len(calls) == 1
    assert qkern.elementwise(amplify, x, 2, 0).codes[0] == 5
    assert qkern.elementwise(amplify, x, 1, 1).codes[0] == 11
    assert qkern.elementwise(amplify, QTensor(x.codes, 1, 4), 1, 0).codes[0] == 6
    gain = 3
    assert qkern.elementwise(amplify, x, 1, 0).codes[0] == 30


@pytest.mark.parametrize(
    ("function", "change"),
    [
        ("lambda v: v * settings.gain", "settings.gain = 2"),
        ("lambda v: v * module.gain", "module.gain = 2"),
        ("lambda v: v * gains[0]", "gains[0] = 2"),
        ("lambda v: v * array", "array += 1"),
        ("lambda v, gains=gains: v * gains[0]", "gains[0] = 2"),
        ("lambda v, *, gains=(gains,): v * gains[0][0]", "gains[0] = 2"),
        ("lambda v: helper(v)", "gain = 2"),
        ("lambda v: list(item * gain for item in v)", "gain = 2"),
        ("lambda v: v * helper.gain", "helper.gain = 2"),
        ("lambda v: v * Settings.gain", "Settings.gain = 2"),
        ("lambda v: boxed(v).astype(float)", "gain = 2"),
    ],
)
def test_a_function_sees_every_change_to_what_it_reads(function, change):
    scope = {"gain": 1, "gains": [1], "array": np.ones(1), "module": type(math)("module")}
    scope["Settings"] = type("Settings", (), {"gain": 1})
    scope |= {"settings": scope["Settings"](), "helper": eval("lambda v: v * gain", scope)}
    scope["boxed"] = np.frompyfunc(scope["helper"], 1, 1)
    scope["module"].gain = scope["helper"].gain = 1
    function, x = eval(function, scope), QTensor(np.uint8([10]), 1, 0)
    assert qkern.elementwise(function, x, 1, 0).codes[0] == 10
    exec(change, scope)
    assert qkern.elementwise(function, x, 1, 0).codes[0] == 20


def test_an_object_with_state_is_asked_every_time():
    class Gain:
        def __call__(self, values):
            return values * self.gain

    layer, x = Gain(), QTensor(np.uint8([10]), 1, 0)
    for gain in (1, 2):
        layer.gain = gain
        for function in (layer, layer.__call__):
            assert qkern.elementwise(function, x, 1, 0).codes[0] == 10 * gain


def test_caches_are_bounded():
    x = random_tensor(np.random.default_rng(3), (1,))
    for i in range(activations._CACHED_TABLES + 10):
        qkern.hardswish(x, 1 + i, 0)
        qkern.elementwise(np.abs, x, 1 + i, 0)
    for cache in (activations._named_table, activations._table_slot):
        assert cache.cache_info().currsize <= activations._CACHED_TABLES


def test_bad_arguments():
    x = every_code(np.uint8)
    for call, error, message in [
        (lambda: qkern.relu(x.codes), TypeError, "x must be a QTensor"),
        (lambda: qkern.tanh(QTensor(x.codes, 1, 0, 0)), ValueError, "one scale"),
        (lambda: qkern.silu(x, -1, 0), ValueError, "scale is -1"),
        (lambda: qkern.gelu(x, 1, -1), ValueError, "zero_point is -1"),
        (lambda: qkern.leaky_relu(x, math.nan), ValueError, "negative_slope is nan"),
        (lambda: qkern.leaky_relu(x, 1e39), ValueError, "negative_slope is 1e"),
        (lambda: qkern.elementwise("tanh", x, 1, 0), TypeError, "callable"),
        (lambda: qkern.elementwise(lambda v: v[:3], x, 1, 0), ValueError, "keep the shape"),
        (lambda: qkern.elementwise(lambda v: None, x, 1, 0), TypeError, "real numbers"),
        (lambda: qkern.elementwise(math.log, x, 1, 0), ValueError, "failed at -6.25"),
    ]:
        with pytest.raises(error, match=message):
            call()

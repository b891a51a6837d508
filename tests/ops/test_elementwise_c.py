"""What the elementwise C functions share: their buffers, their threads and their checks."""

import numpy as np
import pytest
from elementwise_layouts import assert_result, channels_last

import qkern
from qkern import QTensor
from qkern._backends.runners import runner_for
from qkern._build.targets import TARGETS
from qkern._build.toolchain import Sources
from qkern._ops.context import current_backend, using
from qkern._reference import basics
from qkern._reference import elementwise as reference
from qkern._verify.layers import random_weight
from qkern._verify.suites.elementwise import operand


@pytest.fixture(params=[False, True], ids=["back", "front"])
def guard_pages(request, target):
    guest = runner_for(TARGETS[target]).guest(Sources.bundled())
    guest.touch_front_guard = request.param
    with using(guest):
        yield
    guest.close()


def test_every_length_against_a_guard_page(guard_pages):
    """Odd lengths start at odd addresses when they end at the guard."""
    for length in range(1, 66):
        reals = np.linspace(-3, 3, length, dtype=np.float32)
        x = qkern.quantize(reals)
        assert (x.scale, x.zero_point) == reference.dynamic_parameters(reals)
        a = operand(x)
        assert_result(x.codes, basics.quantize(reals, *a[1:], np.uint8))
        assert_result(x.dequantize(), basics.dequantize(*a))
        assert_result(qkern.relu(x).codes, np.maximum(x.codes, np.uint8(x.zero_point)))
        assert_result(qkern.hardsigmoid(x).codes, reference.activation("hardsigmoid", a, 1, 0))
        assert_result(qkern.add(x, x, 0.05, 99).codes, reference.add(a, a, 0.05, 99))
        assert_result(qkern.mul(x, x, 0.05, 9).codes, reference.mul(a, a, 0.05, 9))


@pytest.mark.parametrize("layout", [np.asarray, channels_last])
def test_results_do_not_depend_on_the_thread_count(threads, layout):
    rng = np.random.default_rng(1)
    reals = layout(rng.normal(size=(3, 45, 97, 101)).astype(np.float32))
    reals[-1, -1, -1, -1] = 9  # only the last task sees it
    gate, weight = qkern.quantize(rng.random((3, 45, 1, 1))), random_weight(rng, (3, 101))
    layers = [qkern.DynamicLinear(weight, per_row=per_row) for per_row in (False, True)]

    def results(count):
        threads(count)
        x, per_channel = qkern.quantize(reals), qkern.quantize(reals, axis=1)
        tensors = [x, per_channel, qkern.relu(x), qkern.tanh(x)]
        tensors += [qkern.add(x, tensors[-1], 0.1, 99), qkern.mul(x, gate, 0.1, 99)]
        floats = [x.dequantize(), per_channel.dequantize(), *(layer(reals) for layer in layers)]
        assert layers[0](np.zeros((0, 101))).shape == (0, 3)
        return [tensor.codes for tensor in tensors] + floats

    alone = results(1)
    for count in (2, 7):
        for actual, expected in zip(results(count), alone, strict=True):
            assert np.array_equal(actual, expected)


def test_an_impossible_broadcast_is_an_error_on_aarch32():
    a, b = (QTensor(np.zeros(shape, np.uint8), 1, 0) for shape in [(65536, 1), (1, 65536)])
    with qkern.target("aarch32-neon"), pytest.raises(ValueError, match="too large"):
        qkern.add(a, b, 1, 0)


def test_c_functions_check_their_arguments():
    call = current_backend().call()

    def tensor(dtype=np.uint8, channels=4, scale=1.0):
        return call.tensor(np.ones(channels, dtype), (1, 1, 1, channels), scale, writes=True)

    codes, floats, out = tensor(), tensor(np.float32), call.address(np.zeros(256, np.float32))
    points = call.address(np.int32([0, 0, 0, 256]))
    scales = call.address(np.ones(4, np.float32))

    def per_axis(**fields):
        return call.struct("qkern_per_axis", **fields)

    bad_point = per_axis(dimension=3, scales=scales, zero_points=points)
    layer = qkern.DynamicLinear(QTensor(np.ones((3, 4), np.int8), 1, 0))
    for message, function, *arguments in [
        ("x is NULL", "quantize", 0, 0, codes, 0),
        ("x must be float32", "quantize", 0, codes, codes, 0),
        ("it must be 1 x 1 x 1 x 4", "quantize", 0, floats, tensor(channels=5), 0),
        ("dimension is 4", "quantize", 0, floats, codes, per_axis(dimension=4)),
        ("scales or zero_points is NULL", "dequantize", 0, codes, floats, per_axis()),
        ("is 256", "dequantize", 0, codes, floats, bad_point),
        ("low or high is NULL", "range", 0, floats, 0, 0, out),
        ("table is NULL", "lookup", 0, codes, codes, 0),
        ("unknown activation", "activation_table", np.int32([7, 0]).tobytes(), codes, codes, out),
        ("scale and zero point of x", "clamp", 0, codes, tensor(scale=2.0), out),
        ("bounds is NULL", "clamp", 0, codes, codes, 0),
        ("is empty", "add", 0, codes, codes, codes, call.struct("qkern_bounds", min=1.0)),
        ("dimension 3 is 4 in a and 2 in b", "add", 0, codes, tensor(channels=2), codes, 0),
        ("one dtype", "mul", 0, codes, tensor(np.int8), codes, 0),
        ("1x1 kernel", "dynamic_create", 0, call.struct("qkern_conv_params"), out),
        ("layer is NULL", "dynamic_run", 0, 0, floats, floats, 0),
        ("it must be 1 x 1 x 1 x 3", "dynamic_run", 0, layer._handle.address, floats, floats, 0),
    ]:
        with pytest.raises(ValueError, match=message):
            call.run(f"qkern_{function}", *arguments)

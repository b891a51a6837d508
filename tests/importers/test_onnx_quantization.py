"""The forms that scales, zero points and weights take, and which of them stay integer."""

import importlib
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx_models import Builder, operators, reference, steps

from qkern.onnx import load

U0 = np.uint8(0)
HAS_INT4 = tuple(map(int, onnx.__version__.split(".")[:2])) >= (1, 19)


def run(b, *outputs):
    return load(b.model(*outputs)).run(b.feeds)


def integer_steps(b, y, step):
    """Those of a model that is within a step of ONNX's reference, and seldom as far as that."""
    model = b.model(y)
    loaded, [wanted] = load(model), reference(model, b.feeds)
    [got] = loaded.run(b.feeds)
    assert got.shape == wanted.shape and len(np.unique(wanted)) > 10
    np.testing.assert_allclose(got, wanted, rtol=0, atol=step * 1.001)
    assert np.mean(got != wanted) < 0.03
    ends = "copy", "quantize_dividing", "dequantize"
    return [item.kind for item in steps(loaded, b.feeds) if item.kind not in ends]


# ---- ONNX's own cases, in which scales and zero points come with the run ----

MODULES = """convinteger dequantizelinear dynamicquantizelinear matmulinteger qlinearconv
qlinearmatmul quantizelinear""".split()
for module in MODULES:
    importlib.import_module(f"{node_cases.__name__}.{module}")
CASES = {
    case.name.removeprefix("test_"): case
    for case in node_cases._NodeTestCases
    if case.model.graph.node[0].op_type.lower() in MODULES and len(case.model.graph.node) == 1
}


def test_the_cases_were_found():
    assert len(CASES) >= 35 and {"qlinearconv", "dynamicquantizelinear"} <= {*CASES}


@pytest.mark.parametrize("name", CASES)
def test_node_case(name):
    model = CASES[name].model
    inputs, expected = (
        [numpy_helper.to_array(a) if hasattr(a, "raw_data") else np.asarray(a) for a in group]
        for group in CASES[name].data_sets[0]
    )
    ends = [*model.graph.input, *model.graph.output]
    types = " ".join(TensorProto.DataType.Name(end.type.tensor_type.elem_type) for end in ends)
    if re.search("FLOAT[468]|BFLOAT", types) or ("INT4" in types and not HAS_INT4):
        with pytest.raises(ValueError, match=r"float|int4"):
            load(model)
        return
    got = load(model).run({i.name: x for i, x in zip(model.graph.input, inputs, strict=True)})
    if re.match(r"qlinearmatmul_.D_int8", name) and -128 not in expected[0]:
        pytest.xfail("older releases of onnx expect this to wrap where it must saturate")
    for ours, wanted in zip(got, expected, strict=True):
        assert (ours.dtype, ours.tolist()) == (wanted.dtype, wanted.tolist())


def test_scales_for_each_column_of_each_matrix_and_for_each_row():
    b = Builder()
    x, w = (b.random.integers(0, 30, shape, np.uint8) for shape in ((2, 4, 6), (2, 6, 5)))
    (sx, zx), (sw, zw) = (
        (2.0 ** b.random.integers(-3, 0, shape), b.random.integers(0, 30, shape, np.uint8))
        for shape in ((4,), (2, 1, 5))
    )
    y = b.node("QLinearMatMul", b.input(x), sx, zx, w, sw, zw, 0.5, np.uint8(128))
    real = ((x - zx[:, None].astype(int)) * sx[:, None]) @ ((w - zw.astype(int)) * sw)
    np.testing.assert_array_equal(run(b, y)[0], (np.rint(real * 2) + 128).clip(0, 255))


def test_an_int32_bias_with_scales_that_come_with_the_run():
    b = Builder()
    x, w = b.input(np.uint8([[[4], [1]]])), np.int8([[[3], [-2]], [[1], [1]]])
    scales = [b.input(np.array(scale, "f4")) for scale in (2, [0.5, 0.25], 1)]
    weights = w, scales[1], np.int8([0, 0])
    y = b.node("QLinearConv", x, scales[0], U0, *weights, scales[2], U0, np.int32([5, 7]))
    model = load(b.model(y))
    assert model.run(b.feeds)[0].tolist() == [[[15], [6]]] and not model.quantizations


def test_a_zero_point_that_comes_with_the_run_is_not_reported():
    b = Builder()
    y = b.node("DequantizeLinear", b.input(np.uint8([9])), 0.5, b.input(np.array(3, np.uint8)))
    model = load(b.model(y))
    assert model.run(b.feeds)[0].tolist() == [3] and not model.quantizations


@pytest.mark.parametrize(("shape", "block"), [((3,), 0), ((3, 4), 0), ((1, 2, 4), 0), ((2, 3), 2)])
def test_scales_that_do_not_fit(shape, block):
    b = Builder()
    y = b.node("QuantizeLinear", b.image(2, 4), b.input(np.ones(shape, "f4")), block_size=block)
    with pytest.raises(ValueError, match=r"do not fit axis 1 of shape \(2, 4\)"):
        run(b, y)


def test_sixteen_bit_activations():
    b = Builder()
    x = b.qdq(b.image(2, 4, 7, 7), 1e-4, 30000, np.uint16)
    y = b.qdq(b.node("Conv", x, b.weights(3, 4, 3, 3, axis=0)), 1e-4, -5, np.int16)
    assert "conv" not in integer_steps(b, y, 1e-4 * 1.01)


def test_four_bit_activations_and_weights():
    b = Builder()
    zero = TensorProto(name="zero", data_type=TensorProto.INT4, raw_data=b"\x01")
    packed = b.random.integers(0, 256, 12, np.uint8)
    w = TensorProto(name="w", data_type=TensorProto.INT4, dims=(8, 3), raw_data=packed.tobytes())
    pair, scales = (b.constant(0.25), b.constant(zero)), [0.5, 1, -2]
    x = b.node("DequantizeLinear", b.node("QuantizeLinear", b.image(9, 8), *pair), *pair)
    model = b.model(b.node("MatMul", x, b.node("DequantizeLinear", w, scales)))
    if not HAS_INT4:
        with pytest.raises(ValueError, match="int4 is not supported"):
            load(model)
        return
    codes = (np.stack([packed << 4, packed], 1).view(np.int8) >> 4).reshape(8, 3)
    expected = np.rint(b.feeds["x"] * 4).clip(-9, 6) / 4 @ (codes * scales)
    np.testing.assert_array_equal(load(model).run(b.feeds)[0], expected)
    assert "conv" in [step.kind for step in steps(load(model), b.feeds)]


# ---- Products of two activations ----


@pytest.mark.parametrize("types", ["BBB", "BbB", "bBB", "bbb", "BBb"])
@pytest.mark.parametrize("shapes", [((2, 3, 9, 8), (3, 8, 7)), ((40, 8), (8,))], ids=str)
def test_a_product_of_activations_is_one_integer_step(shapes, types):
    b, (first, second, result) = Builder(), (np.dtype(kind).type for kind in types)
    x, w = b.qdq(b.image(*shapes[0]), 0.03, 100, first), b.qdq(b.image(*shapes[1]), 0.02, 9, second)
    y = b.node("Clip", b.node("MatMul", x, w), -2.0, 3.0)
    assert integer_steps(b, b.qdq(y, 0.0713, 60, result), 0.0713) == ["matmul"]


def test_a_product_of_activations_that_stays_in_float():
    b = Builder()
    model = b.model(b.node("MatMul", b.qdq(b.image(5, 8)), b.qdq(b.image(2, 8, 3), 0.02)))
    loaded = load(model)
    np.testing.assert_allclose(loaded.run(b.feeds)[0], reference(model, b.feeds)[0], atol=1e-5)
    assert "matmul" in [step.kind for step in steps(loaded, b.feeds)]


def test_qlinear_matmul_of_activations():
    b = Builder()
    x, w = (b.input(b.random.integers(0, 256, shape, np.uint8)) for shape in ((9, 8), (8, 7)))
    y = b.node("QLinearMatMul", x, 0.03, np.uint8(99), w, 0.02, np.uint8(140), 0.21, np.uint8(128))
    assert integer_steps(b, y, 1) == ["matmul"]


# ---- Weights ----


@pytest.mark.parametrize(
    ("shape", "axis", "moves", "kinds"),
    [
        ((7, 8), 0, [("Transpose", {})], {"conv"}),
        ((7, 8), -2, [("Transpose", {"perm": [1, 0]}), ("Unsqueeze", [0])], {"conv"}),
        ((7, 2, 4), 0, [("Flatten", {}), ("Transpose", {})], {"conv"}),
        ((4, 7, 2), 1, [("Transpose", {"perm": [0, 2, 1]}), ("Reshape", [8, 7])], {"conv"}),
        ((8, 8), 1, [("Transpose", {})], set()),
        ((7, 8), 0, [("Reshape", [8, 7])], set()),
    ],
)
def test_weights_that_are_moved_once_dequantized(shape, axis, moves, kinds):
    b = Builder()
    w = b.weights(*shape, axis=axis)
    for operator, more in moves:
        w = b.node(operator, w, **more) if isinstance(more, dict) else b.node(operator, w, more)
    found = integer_steps(b, b.qdq(b.node("MatMul", b.qdq(b.image(1, 30, 8)), w), 0.011), 0.011)
    assert found == ["conv"] if kinds else "conv" not in found


def test_float_weights_behind_a_pair():
    b = Builder()
    pair = b.constant(b.random.uniform(0.002, 0.004, 7)), b.constant(np.zeros(7, np.int8))
    codes = b.node("QuantizeLinear", b.random.normal(0, 0.1, (7, 8)), *pair, axis=0)
    w = b.node("Transpose", b.node("DequantizeLinear", codes, *pair, axis=0))
    y = b.node("Add", b.node("MatMul", b.qdq(b.image(3, 20, 8)), w), np.linspace(-1, 1, 7))
    assert integer_steps(b, b.qdq(b.node("Relu", y), 0.011, 0), 0.011) == ["conv"]


def test_a_dead_channel():
    b = Builder()
    x = b.qdq(b.input(np.float32([[[[4]], [[1]]]])), 1.0, 0)
    codes = np.int8([[3, -2], [0, 0]]).reshape(2, 2, 1, 1)
    y = b.node("Conv", x, b.node("DequantizeLinear", codes, [0.5, 0], axis=0), [1.0, 2])
    model = load(b.model(b.qdq(y, 1.0, 0)))
    assert model.run(b.feeds)[0].ravel().tolist() == run(b, y)[0].ravel().tolist() == [6, 2]
    assert operators(model, b.feeds) == ["QuantizeLinear", "Conv", "DequantizeLinear"]


@pytest.mark.parametrize("bias", ["float", "int32", "added"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_scales_of_any_sign(dtype, bias):
    b, scales = Builder(), np.float32([2e-3, -2e-3, 0, -1e-3, 0, 0])
    codes, zero_points = (b.random.integers(0, 256, n, np.uint8).view(dtype) for n in ((8, 6), 6))
    codes[0], codes[1] = np.iinfo(dtype).min, np.iinfo(dtype).max
    operands = b.qdq(b.image(50, 8)), b.node("DequantizeLinear", codes, scales, zero_points)
    offsets = np.float32([0.3, -0.2, 0.5, 0.1, -1e30, 1e30])
    if bias == "int32":
        whole = np.arange(-3000, 3000, 1000, np.int32)
        offsets = b.node("DequantizeLinear", whole, scales * np.float32(0.031), axis=0)
    if bias == "added":
        y = b.node("Add", b.node("Gemm", *operands), offsets)
    else:
        y = b.node("Gemm", *operands, offsets)
    y = b.node("Clip", y, -9.0, 9.0)  # or the reference would wrap
    assert integer_steps(b, b.qdq(y, 0.021), 0.021) == ["conv"]


def test_a_negative_scale_with_a_bias_in_the_units_of_the_sums():
    b = Builder()
    x, w = b.input(np.uint8([[[4]]])), np.int8([[[3]], [[-3]], [[5]]])
    weights = w, [1.0, -1, 0], np.int8([0, 0, 0])
    y = b.node("QLinearConv", x, 1.0, U0, *weights, 1.0, U0, np.int32([1, 2, 3]))
    assert run(b, y)[0].ravel().tolist() == [13, 10, 0]


@pytest.mark.parametrize("scale", [np.nan, np.inf])
def test_weights_with_a_scale_that_is_not_finite(scale):
    b = Builder()
    with pytest.raises(ValueError, match="it must be finite"):
        run(b, b.node("DequantizeLinear", np.int8([[1, 2]]), [1.0, scale]))


@pytest.mark.parametrize(("dtype", "zero_point"), [(np.uint8, 120), (np.int8, -9), (np.uint8, 0)])
def test_a_relu_that_is_not_quantized_again(dtype, zero_point):
    b = Builder()
    x = b.node("Conv", b.qdq(b.image(1, 4, 12, 12)), b.weights(5, 4, 3, 3), np.ones(5) / 9)
    x = b.node("MaxPool", b.node("Relu", b.qdq(x, 0.023, zero_point, dtype)), kernel_shape=[2, 2])
    y = b.qdq(b.node("Conv", x, b.weights(3, 5, 1, 1)), 0.0071)
    kinds = integer_steps(b, y, 0.0071)
    assert kinds.count("conv") == 2 and {*kinds} <= {"conv", "max_pool", "clamp", "lookup"}


@pytest.mark.parametrize("function", [("Clip", 0.0, 0.5), ("LeakyRelu",), ("Mul", 0.0), ("Neg",)])
def test_any_other_function_before_a_layer_keeps_its_values(function):
    b = Builder()
    x = b.node(function[0], b.qdq(b.image(30, 8)), *function[1:])
    model = b.model(b.node("MatMul", x, b.weights(8, 3)))
    np.testing.assert_allclose(load(model).run(b.feeds)[0], reference(model, b.feeds)[0], atol=1e-6)


# ---- Batch norms ----

GAINS = np.float32([1.5, -0.7, 0, 0.2, -2, 1e-9])


def normalized(b, x):
    offsets, means = b.random.normal(0, 0.5, (2, 6))
    return b.node("BatchNormalization", x, GAINS, offsets, means, b.random.uniform(0.5, 2, 6))


@pytest.mark.parametrize("form", ["plain", "bias", "as trained"])
@pytest.mark.parametrize(
    ("operator", "image", "shape", "axis"),
    [
        ("Conv", (2, 4, 9, 9), (6, 4, 3, 3), 0),
        ("Conv", (2, 4, 50), (6, 4, 5), None),
        ("ConvTranspose", (2, 4, 7, 7), (4, 6, 3, 3), 1),
        ("Gemm", (90, 30), (30, 6), 1),
    ],
)
def test_a_batch_norm_is_part_of_its_layer(operator, image, shape, axis, form):
    b, by_channel = Builder(), (6, *[1] * (len(image) - 2))
    bias = [np.linspace(-1, 1, 6)] * (form == "bias")
    y = b.node(operator, b.qdq(b.image(*image)), b.weights(*shape, axis=axis), *bias)
    if form == "as trained":
        y = b.node("Div", y, np.linspace(-2, 2, 6).reshape(by_channel))
        y = b.node("Add", y, np.linspace(-1, 1, 6).reshape(1, *by_channel))
    y = b.qdq(b.node("Relu", normalized(b, y)), 0.0213, 0)
    assert integer_steps(b, y, 0.0213) == ["conv_transpose" if "Transp" in operator else "conv"]


@pytest.mark.parametrize("between", ["pixels", "input", "rows", "coarse"])
def test_a_batch_norm_that_cannot_be_folded(between):
    b = Builder()
    x = b.qdq(b.image(9, 6, 6), *(2.0, 120) * (between == "coarse"))
    if between == "rows":  # which are the norm's channels, and not the layer's
        y = b.node("MatMul", x, b.weights(6, 6, axis=1))
    else:
        y = b.node("Conv", x, b.weights(6, 6, 1, axis=0))
    if between in ("pixels", "input"):
        y = b.node("Mul", y, np.linspace(1, 2, 6) if between == "pixels" else b.image(6, 1))
    assert len(integer_steps(b, b.qdq(normalized(b, y), 0.0213), 0.0213)) > 1

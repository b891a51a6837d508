"""Layers that are left in float, quantized as the model runs, or quantized in odd ways."""

import numpy as np
import pytest
from onnx_models import Builder, reference, steps

from qkern.onnx import load


def run(b, *outputs):
    return load(b.model(*outputs)).run(b.feeds)


def agrees(b, *outputs, step=0.0):
    """With ONNX's reference. It returns the kinds of the steps."""
    model = b.model(*outputs)
    loaded = load(model)
    for got, wanted in zip(loaded.run(b.feeds), reference(model, b.feeds), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=2e-5 + step)
    return [item.kind for item in steps(loaded, b.feeds)]


def codes(b, *shape, dtype=np.uint8):
    return b.random.integers(0, 256, shape, np.uint8).view(dtype)


# ---- Floats ----

PRODUCTS = [
    ((5,), (5,)),
    ((5,), (2, 5, 3)),
    ((2, 4, 5), (5,)),
    ((2, 1, 4, 5), (3, 5, 6)),
    ((4, 0), (0, 3)),
    ((0, 5), (5, 3)),
    ((0, 4, 5), (1, 5, 3)),
]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4", "i8", "u4"])
@pytest.mark.parametrize("shapes", PRODUCTS, ids=str)
def test_matmul_is_numpys(shapes, dtype):
    b = Builder()
    left, right = (b.random.integers(-9, 10, shape).astype(dtype) for shape in shapes)
    [y] = run(b, b.node("MatMul", b.input(left), b.input(right)))
    np.testing.assert_array_equal(y, left @ right, strict=True)


@pytest.mark.parametrize(
    ("operator", "shape", "weights", "options", "message"),
    [
        ("MatMul", (2, 3), np.ones((4, 2)), {}, r"shapes \(2, 3\) and \(4, 2\), which do not fit"),
        ("MatMul", (2, 3), np.ones((3, 2), np.int64), {}, "its inputs are float32 and int64"),
        ("Conv", (1, 3, 5), np.ones((2, 4, 1)), {}, "must have 4 channels"),
        ("Conv", (1, 3, 5), np.ones((2, 1, 1)), {"group": 3}, "must divide the 2 channels"),
        ("Conv", (1, 3, 5), np.ones((2, 3, 1)), {"kernel_shape": [2]}, r"kernel is \(1,\)"),
        ("Conv", (1, 3, 5), np.ones((2, 3, 1, 1)), {}, "not 4 dimensions"),
        ("ConvTranspose", (1, 3, 1), np.ones((3, 2, 1)), {"pads": [1, 1]}, "too small"),
    ],
)
def test_operands_that_do_not_fit(operator, shape, weights, options, message):
    b = Builder()
    with pytest.raises(ValueError, match=message):
        run(b, b.node(operator, b.image(*shape), weights, **options))


def convolved(x, w, groups, strides, dilations, pads):
    """By the definition, a tap at a time."""
    count = x.ndim - 2
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:count], pads[count:], strict=True)])
    x, w = x.reshape(len(x), groups, -1, *x.shape[2:]), w.reshape(groups, -1, *w.shape[1:])
    y = 0
    for tap in np.ndindex(w.shape[3:]):
        axes = zip(tap, w.shape[3:], x.shape[3:], strides, dilations, strict=True)
        part = [slice(i * d, n - (k - 1 - i) * d, s) for i, k, n, s, d in axes]
        y = y + np.einsum("ngi...,goi->ngo...", x[(..., *part)], w[(..., *tap)])
    return y.reshape(len(y), -1, *y.shape[3:])


def scattered(x, w, groups, strides, dilations, pads, output_padding):
    count = x.ndim - 2
    x, w = x.reshape(len(x), groups, -1, *x.shape[2:]), w.reshape(groups, -1, *w.shape[1:])
    spans = (np.array(x.shape[3:]) - 1) * strides + 1
    sizes = spans + (np.array(w.shape[3:]) - 1) * dilations + output_padding
    y = np.zeros((len(x), groups, w.shape[2], *sizes), x.dtype)
    for tap in np.ndindex(w.shape[3:]):
        starts = np.multiply(tap, dilations)
        part = map(slice, starts, starts + spans, strides)
        y[(..., *part)] += np.einsum("ngi...,gio->ngo...", x, w[(..., *tap)])
    y = y[(..., *map(slice, pads[:count], sizes - pads[count:]))]
    return y.reshape(len(y), -1, *y.shape[3:])


def geometry(b, count):
    strides, dilations = b.random.integers(1, 4, (2, count)).tolist()
    pads = b.random.integers(0, 3, 2 * count).tolist()
    return {"strides": strides, "dilations": dilations, "pads": pads}


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("transposed", [False, True])
def test_float_convolutions(transposed, seed):
    b, count = Builder(seed=seed), 1 + seed % 3
    groups, inputs, outputs, *kernel = b.random.integers(1, 4, 3 + count).tolist()
    options, channels = geometry(b, count), (groups * outputs, inputs)
    if transposed:
        options["output_padding"] = b.random.integers(0, options["strides"]).tolist()
        channels = groups * inputs, outputs
    shapes = (2, groups * inputs, *[7] * count), (*channels, *kernel), groups * outputs
    x, w, bias = (b.random.integers(-9, 10, shape).astype("f4") for shape in shapes)
    operands = b.input(x), *(map(b.input, (w, bias)) if seed % 2 else (w, bias))
    y = b.node("ConvTranspose" if transposed else "Conv", *operands, group=groups, **options)
    expected = (scattered if transposed else convolved)(x, w, groups, **options)
    np.testing.assert_array_equal(run(b, y)[0], expected + bias.reshape(-1, *[1] * count))


def test_what_the_integer_kernels_do_not_take_runs_in_floats():
    b = Builder()
    image, rows = b.qdq(b.image(1, 4, 6, 6)), b.qdq(b.image(3, 8))
    blocks = codes(b, 8, 5), b.random.uniform(-0.01, 0.01, (2, 5)), codes(b, 2, 5)
    kinds = agrees(
        b,
        b.node("Conv", image, b.weights(3, 4, 3, 3, axis=1)),
        b.node("Conv", image, b.weights(3, 4, 3, 3), b.image(3)),
        b.node("Conv", b.node("Tanh", image), b.weights(3, 4, 3, 3, axis=0)),
        b.node("Conv", b.qdq(b.image(1, 2, 4, 4, 4)), b.weights(3, 2, 2, 2, 2)),
        b.node("MatMul", rows, b.node("DequantizeLinear", *blocks, axis=0, block_size=4)),
        b.node("MatMul", rows, b.weights(8, axis=0)),
        b.node("Gemm", rows, b.weights(8, 5), np.arange(15.0).reshape(3, 5), alpha=2.0, beta=0.5),
        b.node("Gemm", b.image(8, 3), b.weights(5, 8, axis=0), transA=1, transB=1),
    )
    assert "conv" not in kinds


# ---- Quantizing as the model runs ----


@pytest.mark.parametrize(("low", "high"), [(-3, 5), (1, 2), (-9, -1), (-1e-30, 1e-30)])
def test_dynamic_quantization(low, high):
    b = Builder()
    x = b.random.uniform(low, high, (7, 300)).astype("f4").T
    y, scale, zero_point = run(b, *b.node("DynamicQuantizeLinear", b.input(x), outputs=3))
    least = min(x.min(), np.float32(0))
    assert scale.shape == zero_point.shape == () and zero_point.dtype == y.dtype == np.uint8
    assert scale == (max(x.max(), np.float32(0)) - least) / np.float32(255)
    assert zero_point == np.rint(-least / scale)
    np.testing.assert_array_equal(y, (np.rint(x / scale) + zero_point).clip(0, 255))


@pytest.mark.parametrize("shape", [(3, 4), (0, 4), ()])
def test_dynamic_quantization_of_zeros(shape):
    b = Builder()
    x = b.input(np.zeros(shape, "f4"))
    y, scale, zero_point = run(b, *b.node("DynamicQuantizeLinear", x, outputs=3))
    assert (y.shape, y.any(), scale, zero_point) == (shape, False, 1, 0)


@pytest.mark.parametrize("constant", ["", "w", "wv", "wz", "wvz", "z", "vz"])
@pytest.mark.parametrize(
    "shapes",
    [
        ((4, 9), (9, 5), (), ()),
        ((2, 4, 9), (9, 5), (1,), (5,)),
        ((5, 9), (9, 5), (5,), (5,)),
        ((2, 4, 9), (2, 9, 5), (2, 4, 1), ()),
        ((2, 4, 9), (2, 9, 5), (), (2, 1, 5)),
        ((9,), (2, 9, 5), (), (5,)),
        ((4, 9), (9,), (4,), ()),
    ],
    ids=str,
)
def test_matmul_integer(shapes, constant):
    """z and v are the zero points of x and w."""
    b, types = Builder(), ["ub", "bu", "bb", "uu"][len(constant)]
    kinds = [np.uint8 if kind == "u" else np.int8 for kind in types * 2]
    x, w, z, v = arrays = [codes(b, *s, dtype=t) for s, t in zip(shapes, kinds, strict=True)]
    operands = [a if n in constant else b.input(a) for n, a in zip("xwzv", arrays, strict=True)]
    model = load(b.model(b.node("MatMulInteger", *operands)))
    expected = (x.astype("i4") - (z[:, None] if z.ndim == 1 else z)) @ (w.astype("i4") - v)
    np.testing.assert_array_equal(model.run(b.feeds)[0], expected, strict=True)
    kind = "conv" if "wv" in constant and v.ndim < 2 else "matmul"
    assert kind in [step.kind for step in steps(model, b.feeds)]


@pytest.mark.parametrize("seed", range(12))
def test_conv_integer_with_a_zero_point_that_comes_with_the_run(seed):
    b, count, dtype = Builder(seed=seed), 1 + seed % 2, [np.uint8, np.int8][seed // 6]
    x, z = codes(b, 2, 4, *[8] * count, dtype=dtype), codes(b, dtype=dtype)
    w, v, options = codes(b, 6, 2, *[3] * count), codes(b, 6), geometry(b, count)
    operands = b.input(x), w if seed % 3 else b.input(w), b.input(z), v
    [y] = run(b, b.node("ConvInteger", *operands, group=2, **options))
    filters = w.astype("i4") - v.reshape(-1, 1, *[1] * count)
    np.testing.assert_array_equal(y, convolved(x.astype("i4") - z, filters, 2, **options))


def test_padding_with_zeros_is_not_padding_with_the_zero_point():
    b = Builder()
    x = b.node("Pad", b.input(np.uint8([[[7]]])), [0, 0, 1, 0, 0, 1])
    y = b.node("ConvInteger", x, np.ones((1, 1, 3), np.int8), b.input(np.array(5, np.uint8)))
    assert run(b, y)[0].tolist() == [[[-8]]]


def test_a_zero_point_for_each_column_of_the_input_is_refused():
    b = Builder()
    y = b.node("MatMulInteger", b.input(codes(b, 2, 3)), codes(b, 3, 3), b.input(codes(b, 1, 3)))
    with pytest.raises(ValueError, match=r"zero points of shape \(1, 3\) do not fit"):
        run(b, y)

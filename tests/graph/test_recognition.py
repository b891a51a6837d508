"""What a file spells out becomes one step with kernels, and what only looks like it still runs."""

import math
import pickle

import encoders
import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import Builder, reference, steps

import qkern
from qkern._backends.native import best_target

ROOT = math.sqrt(2 / math.pi)


def check(b, y, tolerance=2e-5):
    """The kinds of its steps, once its result is found to be close to ONNX's."""
    proto = b.model(y)
    model = qkern.load(proto)
    with np.errstate(all="ignore"):
        [expected] = reference(proto, b.feeds)
    result = model.run(b.feeds)[0]
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(result, expected, tolerance, tolerance)
    return [step.kind for step in steps(model, b.feeds) if step.kind != "copy"]


def after_a_float_layer(b):
    return b.node("Add", b.node("MatMul", b.image(5, 7), b.random.normal(size=(7, 33))), 0.25)


def erf_gate(b, x, factor=0.5**0.5):
    return b.node("Add", 1.0, b.node("Erf", b.node("Mul", x, factor)))


def mirrored_gate(b, x, factor=0.5**0.5):
    return b.node("Sub", 1.0, b.node("Erf", b.node("Mul", b.node("Neg", x), factor)))


def tanh_gate(b, x, cubic=0.044715):
    inner = b.node("Add", x, b.node("Mul", b.node("Pow", x, 3.0), cubic))
    return b.node("Add", b.node("Tanh", b.node("Mul", inner, ROOT)), 1.0)


def factored_tanh_gate(b, x):
    rest = b.node("Add", 1.0, b.node("Mul", b.node("Mul", x, 0.044715), x))
    return b.node("Add", 1.0, b.node("Tanh", b.node("Mul", b.node("Mul", x, 0.7978845608), rest)))


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (0, 2, 1), (2, 1, 0)])
@pytest.mark.parametrize("gate", [erf_gate, mirrored_gate, tanh_gate, factored_tanh_gate])
def test_gelu_in_any_spelling(gate, order):
    b = Builder()
    x = after_a_float_layer(b)
    first, second, third = ([0.5, x, gate(b, x)][i] for i in order)
    kinds = check(b, b.node("Mul", b.node("Mul", first, second), third))
    is_erf = gate in (erf_gate, mirrored_gate)
    assert kinds[2:] == (["gelu"] if is_erf else ["sigmoid", "arithmetic"])


def test_erfc_runs_though_onnx_has_none_and_tensorflows_gelu_is_one_step():
    b = Builder()
    x = after_a_float_layer(b)
    gate = b.node("Erfc", b.node("Mul", b.node("Neg", x), 0.5**0.5))
    gelu = b.node("Mul", b.node("Mul", 0.5, x), gate)
    values, gates, results = qkern.load(b.model(x, gate, gelu)).run(b.feeds)
    expected = np.vectorize(math.erfc)(-values.astype(float) * 0.5**0.5)
    np.testing.assert_allclose(gates, expected, 0, 3e-7)
    np.testing.assert_allclose(results, 0.5 * values * expected, 2e-5, 2e-5)
    assert [step.kind for step in steps(qkern.load(b.model(gelu)), b.feeds)][2:] == ["gelu"]


@pytest.mark.parametrize(
    "spell",
    [
        lambda b, x: [0.5, x, erf_gate(b, x, 0.7)],
        lambda b, x: [0.5, x, mirrored_gate(b, x, -(0.5**0.5))],
        lambda b, x: [0.4, x, erf_gate(b, x)],
        lambda b, x: [0.5, b.node("Neg", x), erf_gate(b, x)],
        lambda b, x: [0.5, x, tanh_gate(b, x, 0.05)],
    ],
)
def test_what_is_nearly_gelu_runs_as_written(spell):
    b = Builder()
    half, x, gate = spell(b, after_a_float_layer(b))
    assert not {"gelu", "sigmoid"} & {*check(b, b.node("Mul", b.node("Mul", x, gate), half))}


def pooled(b, x):
    """tf2onnx's mean over every axis but the first two."""
    return b.node("GlobalAveragePool", x)


def moments(b, x, average):
    """The mean, x less that, and 1 / deviation."""
    centered = b.node("Sub", x, mean := average(b, x))
    variance = average(b, b.node("Mul", centered, centered))
    return mean, centered, b.node("Reciprocal", b.node("Sqrt", b.node("Add", variance, 1e-3)))


def tensorflow_norm(b, x, size, average=lambda b, x: b.node("ReduceMean", x, [2]), gain=True):
    mean, _, factor = moments(b, x, average)
    factor = b.node("Mul", factor, b.random.normal(size=size)) if gain else factor
    shift = b.node("Sub", b.random.normal(size=size), b.node("Mul", mean, factor))
    return b.node("Add", b.node("Mul", x, factor), shift)


def keras_norm(b, x, size):
    _, centered, inverse = moments(b, x, pooled)
    factor = b.node("Mul", inverse, b.random.normal(size=size))
    return b.node("Add", b.node("Mul", centered, factor), b.random.normal(size=size))


@pytest.mark.parametrize(
    "spell",
    [
        encoders.layer_norm,
        tensorflow_norm,
        lambda b, x, size: tensorflow_norm(b, x, size, pooled),
        lambda b, x, size: tensorflow_norm(b, x, size, gain=False),
        keras_norm,
        lambda b, x, size: encoders.layer_norm(b, x, (4, 1), axis=1),
        lambda b, x, size: b.node("LayerNormalization", x, b.random.normal(size=(4, size)), axis=1),
    ],
)
@pytest.mark.parametrize("size", [5, 32])
def test_layer_normalization_in_any_spelling(spell, size):
    b = Builder()
    assert check(b, spell(b, b.image(3, 4, size), size)) == ["layer_norm"]


def test_means_by_a_global_pool_span_all_the_spatial_axes():
    b = Builder()
    assert check(b, keras_norm(b, b.image(2, 3, 4, 5), 5)) == ["layer_norm"]


def test_a_square_is_a_product_on_a_kernel():
    b = Builder()
    x = b.image(9, 33)
    b.feeds[x][0, :5] = np.nan, -np.inf, -0.0, 1e-22, -1e30
    model = qkern.load(b.model(b.node("Pow", x, 2.0)))
    with np.errstate(all="ignore"):
        squares = b.feeds[x] * b.feeds[x]  # ONNX's reference calls np.power, which may be 1 ulp off
    np.testing.assert_array_equal(model.run(b.feeds)[0], squares)
    assert [step.kind for step in steps(model, b.feeds) if step.kind != "copy"] == ["arithmetic"]


def test_weights_that_vary_along_other_axes_are_applied_afterwards():
    b = Builder()
    kinds = check(b, encoders.layer_norm(b, b.image(3, 4, 16), (2, 1, 4, 16)))
    assert kinds == ["layer_norm", "arithmetic", "arithmetic"]


def test_a_mean_and_a_variance_over_different_axes_are_no_layer_normalization():
    b = Builder()
    x = b.image(3, 4, 16)
    centered = b.node("Sub", x, b.node("ReduceMean", x, [1]))
    variance = b.node("ReduceMean", b.node("Pow", centered, 2.0), [2])
    y = b.node("Div", centered, b.node("Sqrt", b.node("Add", variance, 1e-5)))
    assert "layer_norm" not in check(b, y)


@pytest.mark.parametrize(
    ("axes", "other", "is_constant"), [((0, 1), 0, True), ((1, 0), 0, False), ((0, 1), 1, False)]
)
def test_a_reshape_that_keeps_its_inputs_own_sizes_needs_no_shape(axes, other, is_constant):
    b = Builder()
    tensors = b.image(2, 3, 8, symbolic=("a", "b", 8)), b.image(3, 2, symbolic=("c", "d"))
    shape = b.node("Shape", tensors[other])
    sizes = [b.node("Unsqueeze", b.node("Gather", shape, axis), [0]) for axis in axes]
    y = b.node("Reshape", tensors[0], b.node("Concat", *sizes, [2, -1], axis=0))
    check(b, y, tolerance=0)
    operators = {node.operator for node in qkern.load(b.model(y))._runner.graph.nodes}
    assert ("shape" not in operators) == is_constant


@pytest.mark.parametrize("allowzero", [0, 1])
def test_an_empty_batch_is_split_into_as_many_heads_as_any_other(allowzero):
    def split(depth):
        b = Builder()
        x = b.image(0, 5, 64, symbolic=("batch", "length", 64))
        y = b.node("Reshape", x, [0, 5, -1, depth], allowzero=allowzero)
        return qkern.load(b.model(y)).run(b.feeds)[0]

    assert split(16).shape == (0, 5, 4, 16)
    with pytest.raises(ValueError, match="cannot reshape"):
        split(7)


# ---- Attention ----


def hiding(b, *shape):
    hidden = b.random.random(shape) < 0.3
    hidden[..., 0] = False
    return b.input(hidden)


def hiding_a_whole_row(b, scores):
    mask = np.zeros((7, 9), np.float32)
    mask[2] = -np.inf
    shares = b.node("Softmax", b.node("Add", scores, b.input(mask)))
    return b.node("Where", b.node("IsNaN", shares), 0.0, shares)


def hiding_a_row_twice(b, scores, inner):
    """Where replaces what the first mask has left, so that row's shares are equal."""
    lowest, hidden = np.finfo(np.float32).min, np.arange(7)[:, None] == 2
    first = b.input(np.where(hidden & (np.arange(9) < 5), inner, 0).astype(np.float32))
    return b.node("Softmax", b.node("Where", b.input(hidden), lowest, b.node("Add", scores, first)))


def scaled_by_the_shape(b, scores):
    size = b.node("Cast", b.node("Gather", b.node("Shape", scores), [-1]), to=TensorProto.FLOAT)
    return b.node("Softmax", b.node("Div", scores, b.node("Sqrt", size)))


SHARES = {
    "bare": lambda b, s: b.node("Softmax", s),
    "scaled": lambda b, s: b.node("Softmax", b.node("Mul", 0.3, s), axis=3),
    "scaled by the shape": scaled_by_the_shape,
    "two masks": lambda b, s: b.node(
        "Softmax", b.node("Add", b.node("Add", s, b.image(3, 7, 9)), b.image(2, 1, 1, 9))
    ),
    "a mask of one column": lambda b, s: b.node("Softmax", b.node("Add", b.image(7, 1), s)),
    "a scalar mask": lambda b, s: b.node("Softmax", b.node("Add", s, 2.0)),
    "filled": lambda b, s: b.node("Softmax", b.node("Where", hiding(b, 2, 1, 1, 9), -3e38, s)),
    "kept": lambda b, s: b.node(
        "Softmax", b.node("Where", b.node("Not", hiding(b, 7, 9)), s, -np.inf)
    ),
    "filled after a huge mask": lambda b, s: hiding_a_row_twice(b, s, -3e38),
    "filled after an infinite mask": lambda b, s: hiding_a_row_twice(b, s, -np.inf),
    "guarded": hiding_a_whole_row,
}


def attend(b, shares):
    q, k, v = (
        b.node("Transpose", b.image(2, length, 3, 8), perm=perm)
        for length, perm in ((7, [0, 2, 1, 3]), (9, [0, 2, 3, 1]), (9, [0, 2, 1, 3]))
    )
    y = b.node("MatMul", shares(b, b.node("MatMul", q, k)), v)
    return b.node("Transpose", y, perm=[0, 2, 1, 3]) if shares in SHARES.values() else y


@pytest.mark.parametrize("name", SHARES)
def test_attention_in_any_spelling(name):
    b = Builder()
    kinds = check(b, attend(b, SHARES[name]))
    assert kinds[-1] == "attention" and "multiply_matrices" not in kinds


@pytest.mark.parametrize(
    "shares",
    [
        lambda b, s: b.node("Softmax", s, axis=2),
        lambda b, s: b.node("Softmax", b.node("Mul", s, b.random.uniform(size=(3, 1, 1)))),
        lambda b, s: b.node("Softmax", b.node("Mul", s, b.image())),
        lambda b, s: b.node("Softmax", b.node("Add", s, b.image(4, 1, 1, 1, 9))),
        lambda b, s: b.node("Softmax", b.node("Where", hiding(b, 7, 9), -2.0, s)),
    ],
)
def test_what_is_nearly_attention_runs_in_several_steps(shares):
    b = Builder()
    kinds = check(b, attend(b, shares))
    assert kinds.count("multiply_matrices") == 2 and "softmax_floats" in kinds


# ---- Dynamic layers ----


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("bias", "per_channel"), [(True, True), (False, False)])
def test_a_dynamic_layer_has_onnxs_own_bytes(bias, per_channel, dtype):
    b = Builder()
    y = encoders.dynamic_layer(b, b.image(2, 9, 40), 40, 21, bias, per_channel, dtype)
    assert check(b, y, tolerance=0) == ["choose_quantization", "quantize_by", "dynamic_codes"]


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        ((3, 3), {"pads": [1, 0, 2, 1]}),
        ((2, 2), {"strides": [2, 2]}),
        ((1, 1), {}),
        ((3,), {"auto_pad": "SAME_UPPER", "dilations": [1]}),
        ((3, 3), {"pads": [1] * 4, "group": 2}),
    ],
)
def test_so_has_a_dynamic_convolution(kernel, options):
    b, groups = Builder(), options.get("group", 1)
    x = b.image(2, 4, *(6, 8)[: len(kernel)])
    weights = b.random.integers(0, 256, (6, 4 // groups, *kernel), np.uint8)
    codes, scale, zero_point = b.node("DynamicQuantizeLinear", x, outputs=3)
    sums = b.node("ConvInteger", codes, weights, zero_point, np.uint8(99), **options)
    y = b.node("Mul", b.node("Cast", sums, to=1), b.node("Mul", scale, 0.01))
    kinds = check(b, b.node("Add", y, b.random.normal(size=(1, 6, *[1] * len(kernel)))), 0)
    assert (kinds[-1] == "dynamic_codes") == (groups == 1)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_dynamic_layer_names_an_input_that_is_not_finite(bad):
    b = Builder()
    model = qkern.load(b.model(encoders.dynamic_layer(b, b.image(3, 8), 8, 4)))
    b.feeds["x"][1, 2] = bad
    with pytest.raises(ValueError, match=r"\(DynamicQuantizeLinear\): x holds NaN or infinity"):
        model.run(b.feeds)


# ---- A whole encoder ----


def test_an_encoder_quantizes_each_input_once_and_transposes_nothing():
    proto, feeds = encoders.encoder()
    model = qkern.load(proto)
    quantizing = ["choose_quantization", "quantize_by"]
    assert [step.kind for step in steps(model, feeds) if step.y.size > 99 or step.y.size == 2] == [
        *["gather", "dequantize", *quantizing, *["dynamic_codes"] * 3, "attention"],
        *[*quantizing, "dynamic_codes", "arithmetic", "layer_norm"],
        *[*quantizing, "dynamic_codes", "gelu"],
        *[*quantizing, "dynamic_codes", "arithmetic", "layer_norm"],
        *["multiply_matrices", "softmax_floats", "sigmoid"],
    ]
    for result, expected in zip(model.run(feeds), reference(proto, feeds), strict=True):
        assert np.linalg.norm(result - expected) < 0.01 * np.linalg.norm(expected)


def test_its_bytes_are_the_same_on_every_target_and_for_any_threads(threads):
    proto, _ = encoders.encoder(layers=2, symbolic=True)
    cases = [encoders.tokens(*shape) for shape in ((1, 1), (3, 150))]

    def results(model):
        return [y.tobytes() for feeds in cases for y in model.run(feeds)]

    expected = results(pickle.loads(pickle.dumps(qkern.load(proto))))
    for target, count in ("portable", 1), ("aarch32-neon", 3), ("aarch64-dot", 2), (None, 5):
        threads(count)
        with qkern.target(target or best_target()):
            assert results(qkern.load(proto)) == expected, target

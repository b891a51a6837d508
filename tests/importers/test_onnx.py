"""Loading and running ONNX models: fusion, files, and what is refused."""

import gc
import math
import platform
import subprocess
import sys
import weakref

import numpy as np
import onnx
import pytest
from onnx_models import Builder, classifier, operators, reference

from qkern._ops.context import default_backend, using
from qkern.onnx import load


def check(b, *outputs, step=0.0, judged_by=None):
    """Equal to the reference, which works in floats, but for a few values that are a step away."""
    loaded, expected = load(b.model(*outputs)), reference(b.model(*judged_by or outputs), b.feeds)
    for got, wanted in zip(loaded.run(b.feeds), expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert len(np.unique(wanted)) > 2
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5 + step)
        assert np.mean(~np.isclose(got, wanted, atol=1e-5)) < 0.02
    return operators(loaded, b.feeds)


def test_every_target_gives_the_same_bytes(target):
    model, feeds = classifier()
    loaded = load(model)
    with using(default_backend()):
        assert loaded.target == target
        [got], [native] = loaded.run(feeds), load(model).run(feeds)
    assert got.tobytes() == native.tobytes()
    np.testing.assert_allclose(got, reference(model, feeds)[0], atol=0.0131)


def test_each_pattern_becomes_one_step():
    """The first convolution has a second, which takes its input to channels-last."""
    model, feeds = classifier()
    expected = "QuantizeLinear Conv Conv MaxPool Conv+HardSwish+Add GlobalAveragePool Gemm"
    assert operators(load(model), feeds) == [*expected.split(), "DequantizeLinear"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="about glibc's allocator")
def test_later_runs_touch_no_new_memory(tmp_path):
    onnx.save(classifier()[0], tmp_path / "m.onnx")
    script = """import sys, resource, numpy, qkern
qkern.set_num_threads(1)
model, x = qkern.onnx.load(sys.argv[1]), {"x": numpy.ones((1, 3, 700, 700), "f4")}
for _ in range(5):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    model.run(x)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)"""
    assert int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.onnx"])) < 50


def test_nothing_of_the_file_outlives_loading(monkeypatch):
    arrays, convert = [], onnx.numpy_helper.to_array

    def remember(tensor):
        array = convert(tensor).copy()
        arrays.extend([weakref.ref(array)] * (array.ndim > 1))
        return array

    monkeypatch.setattr(onnx.numpy_helper, "to_array", remember)
    gc.disable()
    try:
        model = load(classifier()[0])
        assert len(arrays) == 3 and not any(array() is not None for array in arrays)
    finally:
        gc.enable()
    assert model.outputs


def test_symbolic_sizes():
    model, _ = classifier()
    loaded, random = load(model), np.random.default_rng(1)
    assert loaded.inputs == [("x", np.float32, ("batch", 3, "height", "width"))]
    for shape in (1, 3, 4, 17), (3, 3, 12, 5):
        feeds = {"x": random.normal(size=shape).astype(np.float32)}
        np.testing.assert_allclose(loaded.run(feeds)[0], reference(model, feeds)[0], atol=0.0131)
    assert loaded.run({"x": np.zeros((0, 3, 8, 8), np.float32)})[0].shape == (0, 5)
    with pytest.raises(ValueError, match=r"node 'stem' \(Conv\): .*too small"):
        loaded.run({"x": np.zeros((1, 3, 2, 2), np.float32)})


def test_ordinary_variations_of_the_input():
    model, feeds = classifier(symbolic=False)
    loaded, x = load(model.SerializeToString()), feeds["x"]
    [expected] = loaded.run(feeds)
    read_only = np.frombuffer(x.tobytes(), np.float32).reshape(x.shape)
    for variant in (
        x.tolist(),
        x.astype(">f8"),
        np.asfortranarray(x),
        x[::-1].copy()[::-1],
        read_only,
    ):
        np.testing.assert_array_equal(loaded.run({"x": variant})[0], expected)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"image": 0}, ValueError, r"given are \['image'\]; the model's are \['x'\]"),
        ({"x": np.zeros((1, 8, 8, 3))}, ValueError, r"must be \(batch, 3, height, width\)"),
        ({"x": np.zeros((3, 8, 8))}, ValueError, r"has shape \(3, 8, 8\)"),
        ({"x": np.zeros((1, 3, 8, 8), np.uint8)}, TypeError, "is uint8; it must be float32"),
        (np.zeros((1, 3, 8)), ValueError, r"has shape \(1, 3, 8\)"),
        ({}, ValueError, r"given are \[\]"),
    ],
)
def test_wrong_inputs(inputs, error, message):
    with pytest.raises(error, match=message):
        load(classifier()[0]).run(inputs)


# ---- Arithmetic and fusion ----


def test_quantizing_divides_by_the_scale():
    b, scale = Builder(), np.float32(2 / 255)
    x = b.input(np.arange(256, dtype=np.float32) / 255)  # every other value is near a tie
    check(b, b.node("QuantizeLinear", x, scale, np.uint8(0)))
    assert (np.rint(b.feeds[x] / scale) != np.rint(b.feeds[x] * (1 / scale))).any()


def test_the_multiplier_is_onnx_runtimes():
    b, f = Builder(), np.float32
    x = b.input(np.arange(256, dtype=np.uint8).reshape(256, 1))
    sx, sy, zero = f(0.3), f(0.7), np.uint8(0)
    sw = (np.arange(1, 201, dtype=f) / 200 * sy / sx).astype(f)
    weights = np.ones((1, 200), np.int8), sw, np.zeros(200, np.int8)
    y = b.node("QLinearMatMul", x, sx, zero, *weights, sy, zero)
    [got] = load(b.model(y)).run(b.feeds)
    np.testing.assert_array_equal(got, np.rint(b.feeds[x] * (sw * sx / sy)))
    assert (got != np.rint(b.feeds[x] * (sw * sx * (1 / sy)))).any()


@pytest.mark.parametrize("dtypes", [(np.uint8, np.int8), (np.int8, np.uint8), (np.int8, np.int8)])
def test_types_may_change_along_the_way(dtypes):
    b = Builder()
    x = b.qdq(b.image(1, 4, 9, 9), 0.03, 100, dtypes[0])
    y = b.qdq(b.node("Conv", x, b.weights(4, 4, 1, 1)), 0.011, 60, dtypes[1])
    check(b, b.qdq(b.node("Add", y, x), 0.0437, 90, dtypes[0]), step=0.0437)


def test_a_clamp_is_fused_through_a_reshaping():
    b = Builder()
    y = b.node("Conv", b.qdq(b.image(1, 4, 9, 9)), b.weights(4, 4, 3, 3), strides=[2, 1])
    y = b.node("Clip", b.node("Transpose", b.node("Relu", y)), -1.0, 0.9)
    assert check(b, b.qdq(y), step=0.031)[2:-2] == ["Conv"]


def test_a_chain_of_functions_is_one_table():
    b = Builder()
    x = b.qdq(b.image(2, 500))
    gate = b.node("Add", b.node("Erf", b.node("Div", x, math.sqrt(2))), 1.0)
    y = b.node("Mul", b.node("Mul", x, gate), 0.5)
    assert len(check(b, b.qdq(y, 0.013, 20), step=0.013)) == 3


def test_max_pool_of_a_function_that_falls():
    b = Builder()
    y = b.node("MaxPool", b.node("HardSwish", b.qdq(b.image(1, 4, 20, 20))), kernel_shape=[2, 1])
    check(b, y, b.qdq(y, 0.0171, 30), step=0.0171)


def test_results_that_are_left_in_float():
    b = Builder()
    x = b.qdq(b.node("Div", b.node("Sub", b.image(2, 4, 7, 6), np.ones((4, 1, 1))), 1.5))
    swish = b.node("HardSwish", x)
    pool = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 2]}
    conv = b.node("Conv", x, b.weights(3, 4, 3, 3, axis=0), np.arange(3.0))
    outputs = [b.node("AveragePool", swish, **pool), b.node("GlobalAveragePool", swish), conv]
    check(b, *outputs, b.node("Softmax", conv, axis=1), b.node("Softmax", x), b.node("Tanh", conv))


@pytest.mark.parametrize("factor", [1, 3])
def test_an_int32_bias_in_any_units(factor):
    b = Builder()
    weights = b.node("DequantizeLinear", b.random.integers(-9, 9, (6, 5), np.int8), 0.02)
    bias = b.node("DequantizeLinear", np.arange(-600, 900, 300, np.int32), 0.031 * 0.02 * factor)
    check(b, b.qdq(b.node("Gemm", b.qdq(b.image(40, 6)), weights, bias)), step=0.031)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("shape", [(7, 8), (9,)])
@pytest.mark.parametrize("stride", [1, 3])
def test_same_padding(auto_pad, shape, stride):
    b, rank = Builder(), len(shape)
    x, weights = b.qdq(b.image(3, 2, *shape)), b.weights(9, 2, *[4] * rank)
    y = b.node("Conv", x, weights, auto_pad=auto_pad, strides=[stride] * rank)
    # The reference of onnx 1.16 gets auto_pad wrong, so it is given the specification's pads.
    totals = [(math.ceil(size / stride) - 1) * stride + 4 - size for size in shape]
    less, more = [n // 2 for n in totals], [n - n // 2 for n in totals]
    pads = less + more if auto_pad == "SAME_UPPER" else more + less
    explicit = b.node("Conv", x, weights, pads=pads, strides=[stride] * rank)
    check(b, b.qdq(y), step=0.031, judged_by=[b.qdq(explicit)])


def test_sizes_computed_from_shapes():
    b = Builder()
    x = b.qdq(b.image(2, 3, 4, 5, symbolic=("n", 3, "h", "w")))
    shape = b.node("Shape", x)
    large = b.node("Resize", x, "", "", b.node("Mul", shape, [1, 1, 2, 3]))
    batch = b.node("Unsqueeze", b.node("Gather", shape, 0), [0])
    check(b, b.node("Reshape", large, b.node("Concat", batch, [-1], axis=0)))


def test_a_scale_that_float32_cannot_hold():
    b = Builder()
    x = b.input(np.arange(10, dtype=np.uint8))
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    [y] = load(b.model(b.node("Resize", x, "", [0.6], **options))).run(b.feeds)
    assert y.tolist() == [0, 1, 3, 5, 6, 8]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("constant", [9, 9, 9, 9, 1, 2, 3]),
        ("edge", [1, 1, 1, 1, 1, 2, 3]),
        ("reflect", [1, 2, 3, 2, 1, 2, 3]),
        ("wrap", [3, 1, 2, 3, 1, 2, 3]),
    ],
)
def test_a_pad_that_crops_one_end_and_is_longer_than_the_rest(mode, expected):
    b = Builder()
    y = b.node("Pad", b.input(np.int8([1, 2, 3, 4])), [4, -1], np.int8(9), mode=mode)
    assert load(b.model(y)).run(b.feeds)[0].tolist() == expected


def test_a_channels_last_pool_with_another_scale():
    b, zero = Builder(), np.uint8(0)
    x = b.input(b.random.integers(0, 100, (2, 3, 5, 7), np.uint8))
    options = {"domain": "com.microsoft", "channels_last": 1}
    y = b.node("QLinearGlobalAveragePool", x, 1.0, zero, 0.5, zero, **options)
    expected = np.rint(2 * b.feeds[x].mean((1, 2), keepdims=True))
    np.testing.assert_array_equal(load(b.model(y)).run(b.feeds)[0], expected)


# ---- What is refused ----


def test_everything_unsupported_is_listed_at_once():
    b = Builder()
    x = b.qdq(b.node("Sinh", b.image(1, 4, 6, 6), name="sine"))
    x = b.qdq(b.node("Conv", x, b.weights(4, 4, 1, 1), name="fine"))
    x = b.qdq(b.node("Resize", x, "", [1.0, 1, 2, 2], mode="area", name="smooth"))
    x = b.qdq(b.node("Conv", x, np.ones((4, 4, 1, 1)), name="float"))
    x = b.qdq(b.node("Conv", x, b.weights(4, 4, 1, 1, axis=1), name="sideways"))
    x = b.qdq(b.node("Conv", x, b.weights(3, 2, 1, 1), group=2, name="uneven"))
    x = b.qdq(b.node("MaxPool", x, name="shapeless"))
    y = b.qdq(b.image(4, 4))
    y = b.qdq(b.node("MatMul", y, y, name="square"))
    y = b.node("QuantizeLinear", y, 1.0, np.int32(0), name="wide")
    with pytest.raises(ValueError) as caught:
        load(b.model(x, y, "nowhere"))
    expected = [
        "'sine' (Sinh): this operator is not supported",
        "'smooth' (Resize): mode is 'area'",
        "'uneven' (Conv): groups is 2",
        "'shapeless' (MaxPool): Required attribute 'kernel_shape'",
        "'wide' (QuantizeLinear): its output is int32",
        "'nowhere' (output): 'nowhere' is not an input",
    ]
    for line, start in zip(str(caught.value).splitlines()[1:], expected, strict=True):
        assert line.strip().startswith(start)


def test_equal_reasons_share_a_line():
    b = Builder()
    x = b.image(3)
    for i, operator in enumerate(["Sinh", "Tan", "Sinh", "Tan", "Sinh", "Sinh", "Sinh"]):
        x = b.node(operator, x, name=f"n{i}")
    # Nothing is known of the results' types, so what reads them is not blamed.
    y = b.node("Where", x, b.node("Relu", b.node("Flatten", x)), [1])
    with pytest.raises(ValueError) as caught:
        load(b.model(y, b.node("Equal", [1], b.node("Reshape", x, [3]))))
    assert str(caught.value).splitlines()[1:] == [
        "  'n0', 'n2', 'n4' (Sinh) and 2 more: this operator is not supported",
        "  'n1', 'n3' (Tan): this operator is not supported",
    ]


def test_an_opset_that_is_too_old():
    b = Builder(opset=6)
    with pytest.raises(
        ValueError, match=r"\(Add\): it needs opset 7 or later, and the model has 6"
    ):
        load(b.model(b.node("Add", b.image(2, 2), np.ones(2), broadcast=1, axis=0)))


@pytest.mark.parametrize("scale", [0.0, -1.0, np.nan, np.inf])
def test_a_bad_scale(scale):
    b = Builder()
    with pytest.raises(ValueError, match="it must be positive and finite"):
        load(b.model(b.qdq(b.image(3), scale)))


def test_truncated_and_foreign_files(tmp_path):
    data = classifier()[0].SerializeToString()
    for content in [data[:size] for size in range(0, len(data) - 30, 61)] + [b"version 1\n" * 9]:
        (tmp_path / "m.onnx").write_bytes(content)
        with pytest.raises(ValueError, match=r"m\.onnx.*truncated"):
            load(tmp_path / "m.onnx")
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent.onnx")
    with pytest.raises(TypeError, match="path, bytes or"):
        load(3)


def test_damaged_files_give_an_error_or_a_result():
    model, feeds = classifier(symbolic=False)
    data, random, refused = model.SerializeToString(), np.random.default_rng(0), 0
    for _ in range(150):
        damaged = bytearray(data)
        damaged[random.integers(len(data))] = random.integers(256)
        try:
            load(damaged).run(feeds)
        except (ValueError, TypeError):
            refused += 1
    assert 50 < refused < 150


# ---- External data ----


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "my models" / "m.onnx"
    path.parent.mkdir()
    onnx.save(classifier()[0], path, save_as_external_data=True, location="w.bin", size_threshold=0)
    return path


def test_external_data(external, tmp_path):
    model, feeds = classifier()
    [expected] = load(model).run(feeds)
    np.testing.assert_array_equal(load(str(external)).run(feeds)[0], expected)
    (tmp_path / "cache").mkdir()  # a download cache links to both files
    for name in "m.onnx", "w.bin":
        (tmp_path / "cache" / name).symlink_to(external.parent / name)
    np.testing.assert_array_equal(load(tmp_path / "cache" / "m.onnx").run(feeds)[0], expected)
    with pytest.raises(ValueError, match="loaded by its path"):
        load(external.read_bytes())


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_stays_in_the_folder(external, tmp_path, way):
    outside = (external.parent / "w.bin").rename(tmp_path / "w.bin")
    (external.parent / "link").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = {"parent": "../w.bin", "absolute": str(outside)}.get(
            way, way
        )
    external.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="outside the model's folder"):
        load(external)


def test_external_data_that_is_short_or_missing(external):
    data = external.parent / "w.bin"
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"'w\.bin', is truncated"):
        load(external)
    data.unlink()
    with pytest.raises(ValueError, match=r"'w\.bin', is missing"):
        load(external)


def test_a_product_with_a_vector():
    b = Builder()
    y = b.node("MatMul", b.qdq(b.image(4, 9, 20)), b.weights(20))
    check(b, y, b.qdq(b.node("Relu", y), 0.011, 30), step=0.011)

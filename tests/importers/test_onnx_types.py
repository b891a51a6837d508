"""Every element type is right or is refused, whichever onnx is installed."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import Builder

from qkern.onnx import load

# For each type that NumPy lacks, a file's bytes for the values 1 and 2.
ONE_AND_TWO = {
    "BFLOAT16": b"\x80\x3f\x00\x40",
    "FLOAT8E4M3FN": b"\x38\x40",
    "FLOAT8E4M3FNUZ": b"\x40\x48",
    "FLOAT8E5M2": b"\x3c\x40",
    "FLOAT8E5M2FNUZ": b"\x40\x44",
    "UINT4": b"\x21",
    "INT4": b"\x21",
}
HAS_ARRAYS = tuple(map(int, onnx.__version__.split(".")[:2])) >= (1, 19)  # for those types

narrow_types = pytest.mark.parametrize("kind", ONE_AND_TWO)


def number(kind):
    return TensorProto.DataType.Value(kind)


def tensor(kind, name="narrow", data=None, dims=(2,)):
    data = ONE_AND_TWO[kind] if data is None else data
    return TensorProto(name=name, data_type=number(kind), dims=dims, raw_data=data)


def zero(kind):
    return tensor(kind, "zero", b"\0\0" if kind == "BFLOAT16" else b"\0", ())


@pytest.fixture
def b():
    builder = Builder()
    builder.input(np.uint8([3]))
    return builder


def assert_refused(model, kind, place):
    with pytest.raises(ValueError) as caught:
        load(model)
    lines = str(caught.value).replace("_", "").splitlines()
    assert [line for line in lines if place in line and kind.lower() in line], caught.value


def assert_right_or_refused(b, model, kind, place, expected):
    """Which of the two depends only on whether this onnx has arrays of the type."""
    if HAS_ARRAYS:
        assert load(model).run(b.feeds)[0].tolist() == expected
    else:
        assert_refused(model, kind, place)


@narrow_types
@pytest.mark.parametrize("way", ["attribute", "zero point"])
def test_quantizing_to_a_narrow_type(b, kind, way):
    x = b.input(np.float32([-20, -3, 3, 20]))
    if way == "attribute":
        y = b.node("QuantizeLinear", x, 1.0, output_dtype=number(kind), name="it")
    else:
        y = b.node("QuantizeLinear", x, 1.0, zero(kind), name="it")
    if codes := {"INT4": [-8, -3, 3, 7], "UINT4": [0, 0, 3, 15]}.get(kind):
        assert_right_or_refused(b, b.model(y), kind, "'it' (QuantizeLinear)", codes)
    else:
        assert_refused(b.model(y), kind, "'it' (QuantizeLinear)")


@narrow_types
def test_narrow_weights(b, kind):
    weights = b.node("DequantizeLinear", tensor(kind), 1.0, name="it")
    y = b.node("MatMul", b.qdq(b.input(np.float32([[3, 5]])), 1.0), weights)
    if "INT4" in kind:
        assert_right_or_refused(b, b.model(y), kind, "'it' (DequantizeLinear)", [13])
    else:
        assert_refused(b.model(y), kind, "'it' (DequantizeLinear)")


@pytest.mark.parametrize("operator", ["QuantizeLinear", "DequantizeLinear"])
def test_a_bfloat16_scale(b, operator):
    x = b.image(2) if operator == "QuantizeLinear" else "x"
    y = b.node(operator, x, tensor("BFLOAT16", data=b"\x80\x3f", dims=()), name="it")
    assert_refused(b.model(y), "BFLOAT16", f"'it' ({operator})")


@pytest.mark.parametrize("kind", [name for name, n in TensorProto.DataType.items() if n >= 14])
def test_a_cast_to_a_type_that_would_need_its_own_rounding(b, kind):
    y = b.node("Cast", b.input(np.float32([1.001, 1e6])), to=number(kind), name="it")
    assert_refused(b.model(b.node("Cast", y, to=TensorProto.FLOAT)), kind, "'it' (Cast)")


def test_a_type_that_onnx_does_not_know(b):
    assert_refused(b.model(b.node("Cast", "x", to=99, name="it")), "99", "'it' (Cast)")


@narrow_types
@pytest.mark.parametrize("place", ["initializer", "Constant"])
def test_a_narrow_constant_is_moved_and_widened(b, kind, place):
    if place == "initializer":
        y = b.node("Gather", tensor(kind), [1, 0, 1], name="it")
    else:
        y = b.node("Gather", b.node("Constant", value=tensor(kind), name="it"), [1, 0, 1])
    model = b.model(b.node("Cast", y, to=TensorProto.FLOAT))
    assert_right_or_refused(b, model, kind, "'it'", [2, 1, 2])


@narrow_types
def test_a_narrow_initializer_as_an_output(b, kind):
    assert_right_or_refused(b, b.model(b.constant(tensor(kind))), kind, "(output)", [1, 2])


@narrow_types
def test_a_narrow_initializer_that_nothing_reads(b, kind):
    b.constant(tensor(kind))
    b.inputs.append(helper.make_tensor_value_info("narrow", number(kind), [2]))
    assert load(b.model("x")).run(b.feeds)[0].tolist() == [3]


@narrow_types
def test_a_narrow_input(b, kind):
    b.inputs.append(helper.make_tensor_value_info("narrow", number(kind), [2]))
    b.feeds["narrow"] = np.array([1, 2]).astype(helper.tensor_dtype_to_np_dtype(number(kind)))
    model = b.model(b.node("Cast", "narrow", to=TensorProto.FLOAT))
    assert_right_or_refused(b, model, kind, "input 'narrow'", [1, 2])


@narrow_types
def test_an_output_that_is_declared_narrow(b, kind):
    model = b.model(b.node("QuantizeLinear", b.image(4), 1.0, np.int8(0)))
    model.graph.output[0].type.tensor_type.elem_type = number(kind)
    assert_refused(model, kind, "(output)")


@narrow_types
def test_narrow_external_data(b, kind, tmp_path):
    stored = tensor(kind)
    (tmp_path / "data").write_bytes(stored.raw_data + b"\x07" * 4)  # as if another tensor followed
    stored.ClearField("raw_data")
    stored.data_location = TensorProto.EXTERNAL
    stored.external_data.add(key="location", value="data")
    path = tmp_path / "model.onnx"
    path.write_bytes(b.model(b.node("Cast", stored, to=1, name="it")).SerializeToString())
    if "INT4" in kind:
        assert_refused(path, kind, "'it' (Cast)")
    else:
        assert_right_or_refused(b, path, kind, "'it' (Cast)", [1, 2])


@narrow_types
def test_of_the_narrow_types_only_bfloat16_has_arithmetic(b, kind):
    turned = b.node("Gather", tensor(kind), [1, 0], name="it")
    model = b.model(b.node("Div", "narrow", turned, name="quotient"))
    if kind == "BFLOAT16":
        assert_right_or_refused(b, model, kind, "'quotient' (Div)", [0.5, 2])
    else:
        assert_refused(model, kind, "'quotient' (Div)")


def test_strings_and_complex_numbers_are_only_moved(b):
    labels = b.constant(np.array(list("abcd"), object))
    picked = b.node("Gather", labels, b.node("Cast", "x", to=TensorProto.INT64))
    assert load(b.model(picked)).run(b.feeds)[0].tolist() == ["d"]
    b.node("Pad", labels, [1, 1], name="padded")
    b.node("Cast", np.complex64([1j]), to=TensorProto.FLOAT, name="real")
    assert_refused(b.model(picked), "object", "'padded' (Pad)")
    assert_refused(b.model(picked), "complex64", "'real' (Cast)")


def test_integers_do_not_become_floats(b):
    [y] = load(b.model(b.node("Floor", "x"))).run(b.feeds)
    assert (y.dtype, y.tolist()) == (np.uint8, [3])
    assert_refused(b.model(b.node("Softmax", "x", name="it")), "uint8", "'it' (Softmax)")


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("UINT64", [10**19, 0, 2, 2**64 - 2048, 0]),
        ("INT64", [2**63 - 1024, -(2**63), 2, 2**63 - 1024, 0]),
        ("INT8", [127, -128, 2, 127, 0]),
    ],
)
def test_a_cast_to_integers_keeps_their_whole_range(b, kind, expected):
    x = b.input(np.float64([1e19, -1e19, 2.9, np.inf, np.nan]))
    assert load(b.model(b.node("Cast", x, to=number(kind)))).run(b.feeds)[0].tolist() == expected

"""ONNX's own node tests: all as they are, and the float ones between Q and DQ too."""

import importlib
import pkgutil
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx_models import Builder

import qkern.onnx
from qkern.onnx._lower import LOWERINGS
from qkern.onnx._qlinear import FORMS

CLAIMED = {name for name in (*LOWERINGS, *FORMS, "If") if onnx.defs.has(name)}
# Importing a module makes its cases. `collect_testcases` would spend seconds on all the others.
STEMS = {name.lower() for name in CLAIMED} | {
    "batchnorm",
    "greaterequal",
    "lessequal",
    "instancenorm",
}
with np.errstate(all="ignore"):
    for module in pkgutil.iter_modules(node_cases.__path__):
        if module.name.replace("_", "").removesuffix("op") in STEMS:
            importlib.import_module(f"{node_cases.__name__}.{module.name}")
CASES = {
    case.name.removeprefix("test_"): case
    for case in node_cases._NodeTestCases
    if "expanded" not in case.name and len(case.model.graph.node) == 1
}


def arrays(case):
    return [
        [numpy_helper.to_array(a) if hasattr(a, "raw_data") else np.asarray(a) for a in group]
        for group in case.data_sets[0]
    ]


def types(case):
    """As the model declares them: an old onnx keeps int4 and float8 in arrays of other types."""
    values = [*case.model.graph.input, *case.model.graph.output]
    return {TensorProto.DataType.Name(value.type.tensor_type.elem_type) for value in values}


def operator(case):
    return case.model.graph.node[0].op_type


BETWEEN_Q_AND_DQ = """Abs Add AveragePool Clip Concat Conv ConvTranspose DepthToSpace Div Elu Erf
Expand Flatten GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool HardSigmoid
HardSwish LeakyRelu MatMul MaxPool Mul Neg Pad ReduceMean Relu Reshape Resize Sigmoid Slice Softmax
Softplus SpaceToDepth Split Squeeze Sub Tanh Tile Transpose Unsqueeze""".split()
FLOAT = [
    name
    for name, case in CASES.items()
    if operator(case) in BETWEEN_Q_AND_DQ and types(case) - {"INT64"} == {"FLOAT"}
]
# The limits that docs/onnx.md states.
REFUSED = {
    r"^(max|average)pool_3d": "3 spatial dimensions",
    r"resize_tf_crop": "mode is 'tf_crop_and_resize'",
}
REFUSED_AS_THEY_ARE = {
    r"^attention.*(past|padded_kv|nonpad|qk_matmul|(local|bidirectional)_window(?!_default))": (
        "supported"
    ),
    r"batchnorm.*training_mode|^training_dropout(?!_zero_ratio)": "in training mode",
    r"^cast.*_to_(BFLOAT16|FLOAT8|FLOAT4|U?INT[42]$|STRING)": "not supported",
    r"quantizelinear_(e\dm\d|float4)": "supported",
    r"^equal_string": "its input is object",
    r"^identity_(sequence|opt)": "is not a tensor",
    r"^if_(seq|opt)": "operator is not supported",
    r"^maxpool_with_argmax": "indices only for a quantized input",
    r"^scatternd.*_(add|multiply|max|min|mean)": "reduction is",
}
NUMPYS_TYPES = {*"BOOL FLOAT16 FLOAT DOUBLE STRING".split()}
NUMPYS_TYPES |= {f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
HAS_NARROW_ARRAYS = tuple(map(int, onnx.__version__.split(".")[:2])) >= (1, 19)
WEIGHTED = "Conv", "ConvTranspose", "Gemm", "MatMul"


def is_refused(name, model, reasons):
    for pattern, reason in (REFUSED | reasons).items():
        if re.search(pattern, name):
            with pytest.raises(ValueError, match=reason):
                qkern.onnx.load(model)
            return True
    return False


def test_every_operator_has_cases_and_is_in_the_manual():
    tested = {operator(case) for case in CASES.values()}
    assert CLAIMED - tested <= {"LpNormalization"}  # which has no cases in onnx 1.16
    assert len(CASES) >= 700 and len(FLOAT) >= 200
    manual = (Path(__file__).parents[2] / "docs/onnx.md").read_text()
    assert {*re.findall(r"\w+", "".join(re.findall(r"(?m)^\|.*?\|", manual)))} >= CLAIMED


def with_known_faults(name, modes="linear|cubic"):
    """Older releases of onnx expect an int8 QLinearMatMul to wrap where it must saturate.

    They also align a Resize's corners to a fractional size, so that the last is not the input's.
    The linear case hides that once it is quantized, by saturating.
    """
    misses = re.match(f"resize_downsample_scales_({modes})_align_corners", name) and (
        arrays(CASES[name])[1][0].flat[-1] % 1 > 0.01
    )
    wraps = re.match(r"qlinearmatmul_.D_int8", name) and -128 not in arrays(CASES[name])[1][0]
    fault = pytest.mark.xfail(reason="the case is wrong", raises=AssertionError, strict=True)
    return pytest.param(name, marks=[fault] if wraps or misses else [])


def with_constants(case):
    """Its model, in which the inputs that must be constant are."""
    model = type(case.model).FromString(case.model.SerializeToString())
    if re.search("Linear|Pad|Dropout", operator(case)):
        for item, value in zip(model.graph.input[1:], case.data_sets[0][0][1:], strict=True):
            is_tensor = isinstance(value, TensorProto)
            model.graph.initializer.append(
                value if is_tensor else numpy_helper.from_array(np.asarray(value))
            )
            model.graph.initializer[-1].name = item.name
    return model


@pytest.mark.parametrize(
    "name",
    [with_known_faults(name) for name, case in CASES.items() if operator(case) in CLAIMED],
)
def test_case_as_it_is(name):
    case, model = CASES[name], with_constants(CASES[name])
    if is_refused(name, model, REFUSED_AS_THEY_ARE):
        return
    if not (HAS_NARROW_ARRAYS or types(case) <= NUMPYS_TYPES):
        assert is_refused(name, model, {"": "not supported"})
        return
    (inputs, expected), loaded = arrays(case), qkern.onnx.load(model)
    feeds = {item.name: x for item, x in zip(loaded.inputs, inputs, strict=False)}
    for got, wanted in zip(loaded.run(feeds), expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if "float" in got.dtype.name:
            # Attention's cases round each step to 16 bits, and so are a few places off themselves.
            coarse = {"float16": 2**-9, "bfloat16": 2**-6} if "attention" in name else {}
            rtol = coarse.get(got.dtype.name, case.rtol)
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol, case.atol)
        else:
            np.testing.assert_array_equal(got, wanted)


def quantization(array):
    """Whole numbers, which many cases use, stay exact."""
    low, high = array.min(initial=0), array.max(initial=0)
    scale = 1 if (array % 1 == 0).all() and high - low <= 255 else (high - low) / 255
    return float(scale), round(-low / scale)


@pytest.mark.parametrize("name", [with_known_faults(name, "cubic") for name in FLOAT])
def test_float_case_once_quantized(name):
    case = CASES[name]
    (inputs, expected), [node] = arrays(case), case.model.graph.node
    b, values = Builder(opset=max(13, case.model.opset_import[0].version)), iter(inputs)
    weighted = node.op_type in WEIGHTED
    variadic = node.op_type in ("Add", "Sub", "Mul", "Div", "Concat")
    names = []
    for i, given in enumerate(node.input):
        value = next(values) if given else ""
        if i == 0 or variadic:
            value = b.qdq(b.input(value), *quantization(value))
        elif i == 1 and weighted:
            value = b.qdq(value, *quantization(value))
        names.append(value)
    attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    results = b.node(node.op_type, *names, outputs=len(expected), **attributes)
    pairs = zip(results if len(expected) > 1 else [results], expected, strict=True)
    model = b.model(*(b.qdq(y, *quantization(e)) if e.dtype.kind == "f" else y for y, e in pairs))

    if is_refused(name, model, {}):
        return
    for got, wanted in zip(qkern.onnx.load(model).run(b.feeds), expected, strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance(node, inputs, wanted))


def tolerance(node, inputs, output):
    """What rounding the inputs and the output can do to the result."""

    def error(array):
        scale = quantization(array)[0]
        return 0 if scale == 1 and (array % 1 == 0).all() else scale * 0.501

    slope = {"Erf": 1.13, "Gelu": 1.2, "HardSwish": 1.5, "Elu": 2}.get(node.op_type, 1)
    carried = slope * error(inputs[0])
    if node.op_type in ("Add", "Sub", "Concat"):
        carried = sum(map(error, inputs))
    elif node.op_type in ("Mul", "Div", "Conv", "ConvTranspose", "Gemm", "MatMul"):
        a, b = inputs[:2]
        terms = 1 if node.op_type in ("Mul", "Div") else min(b.size, 9)
        carried = terms**0.5 * (error(a) * abs(b).max(initial=0) + error(b) * abs(a).max(initial=0))
    return carried + error(output) + 1e-6

"""ONNX's own node tests: the 8-bit ones as they are, and the float ones between Q and DQ."""

import importlib
import re

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx_models import Builder

import qkern.onnx

# Importing a module makes its cases. `collect_testcases` would spend seconds on all the others.
MODULES = """add averagepool clip concat conv convinteger convtranspose dequantizelinear div elu erf
flatten gelu gemm globalaveragepool globalmaxpool hardsigmoid hardswish leakyrelu matmul
matmulinteger maxpool mul pad qlinearconv qlinearmatmul quantizelinear reducemean relu reshape
resize sigmoid slice softmax split squeeze sub tanh transpose unsqueeze"""
with np.errstate(all="ignore"):
    for module in MODULES.split():
        importlib.import_module(f"{node_cases.__name__}.{module}")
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


EIGHT_BIT = [
    name
    for name, case in CASES.items()
    if types(case) & {"UINT8", "INT8"}
    and types(case) <= {"UINT8", "INT8", "INT32", "INT64", "FLOAT", "FLOAT16"}
]
FLOAT = [name for name, case in CASES.items() if types(case) - {"INT64"} == {"FLOAT"}]
REFUSED = {
    r"^(max|average)pool_3d": "3 spatial dimensions",
    r"resize.*(linear|cubic)": "mode is '(linear|cubic)'",
    r"resize_tf_crop": "mode is",
}


def test_the_cases_were_found():
    assert len(EIGHT_BIT) >= 25 and len(FLOAT) >= 200
    assert {"qlinearconv", "matmulinteger", "quantizelinear_axis"} <= {*EIGHT_BIT}


def with_known_faults(name):
    """Older releases of onnx expect an int8 QLinearMatMul to wrap where it must saturate."""
    wraps = re.match(r"qlinearmatmul_.D_int8", name) and -128 not in arrays(CASES[name])[1][0]
    fault = pytest.mark.xfail(reason="the case is wrong", raises=AssertionError, strict=True)
    return pytest.param(name, marks=[fault] if wraps else [])


@pytest.mark.parametrize("name", [with_known_faults(name) for name in EIGHT_BIT])
def test_eight_bit_case(name):
    case = CASES[name]
    (x, *others), expected = arrays(case)
    model = type(case.model).FromString(case.model.SerializeToString())
    first, *rest = model.graph.input
    model.graph.initializer.extend(map(numpy_helper.from_array, others, [i.name for i in rest]))
    for got, wanted in zip(qkern.onnx.load(model).run({first.name: x}), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def quantization(array):
    """Whole numbers, which many cases use, stay exact."""
    low, high = array.min(initial=0), array.max(initial=0)
    scale = 1 if (array % 1 == 0).all() and high - low <= 255 else (high - low) / 255
    return float(scale), round(-low / scale)


@pytest.mark.parametrize("name", FLOAT)
def test_float_case_once_quantized(name):
    case = CASES[name]
    (inputs, expected), [node] = arrays(case), case.model.graph.node
    b, values = Builder(opset=max(13, case.model.opset_import[0].version)), iter(inputs)
    weighted = node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")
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

    for pattern, reason in REFUSED.items():
        if re.search(pattern, name):
            with pytest.raises(ValueError, match=reason):
                qkern.onnx.load(model)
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

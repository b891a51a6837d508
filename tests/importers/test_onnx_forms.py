"""Other ways to write a model: older opsets, functions and branches."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import Builder

import qkern

X = np.random.default_rng(0).normal(size=(2, 1, 4, 5)).astype(np.float32)
SHARES = np.exp(X) / np.exp(X).sum((2, 3), keepdims=True)
OLDER = [
    (10, "Clip", [], {"min": -0.5}, X.clip(-0.5)),
    (10, "Clip", [], {"max": 0.25}, X.clip(None, 0.25)),
    (11, "Clip", ["", 0.25], {}, X.clip(None, 0.25)),
    (10, "Pad", [], {"pads": [1] * 8, "value": 7.0}, np.pad(X, 1, constant_values=7)),
    (11, "Pad", [[1] * 8], {"mode": "edge"}, np.pad(X, 1, "edge")),
    (9, "Slice", [], {"starts": [1], "ends": [-1], "axes": [3]}, X[..., 1:-1]),
    (10, "Slice", [[1], [9], [3], [2]], {}, X[..., 1::2]),
    (9, "Upsample", [[1, 1, 3.0, 1]], {}, X.repeat(3, 2)),
    (10, "Resize", [[1, 1, 3.0, 0.6]], {}, X.repeat(3, 2)[..., [0, 2, 4]]),
    (10, "Resize", [[1, 1, 0.5, 1]], {"mode": "linear"}, X[:, :, ::2]),
    (11, "Resize", [np.zeros(0), np.zeros(0), [2, 1, 8, 5]], {}, X.repeat(2, 2)),
    (11, "Softmax", [], {"axis": 2}, SHARES),
    (12, "Softmax", [], {}, SHARES),
    (12, "LogSoftmax", [], {"axis": -2}, np.log(SHARES)),
    (11, "Squeeze", [], {"axes": [-3]}, X[:, 0]),
    (11, "Squeeze", [], {}, X[:, 0]),
    (10, "Unsqueeze", [], {"axes": [4, 0]}, X[None, :, :, :, None]),
    (11, "ReduceSum", [], {"axes": [0, -1], "keepdims": 0}, X.sum((0, 3))),
    (17, "ReduceMin", [], {"axes": [2]}, X.min(2, keepdims=True)),
    (10, "ReduceMean", [], {"keepdims": 0}, X.mean()),
    (10, "ArgMax", [], {"axis": 3, "keepdims": 0}, X.argmax(3)),
    (10, "Dropout", [], {"ratio": 0.3}, X),
    (8, "MaxPool", [], {"kernel_shape": [4, 5]}, X.max((2, 3), keepdims=True)),
]


@pytest.mark.parametrize(("opset", "operator", "inputs", "attributes", "expected"), OLDER)
def test_an_older_form(opset, operator, inputs, attributes, expected):
    b = Builder(opset=opset)
    [y] = qkern.load(b.model(b.node(operator, b.input(X), *inputs, **attributes))).run(b.feeds)
    assert y.shape == expected.shape
    np.testing.assert_allclose(y, expected, 1e-6, 1e-6)


def test_an_older_split_and_an_older_softmax_of_codes():
    b = Builder(opset=11)
    parts = b.node("Split", b.input(X), axis=3, split=[1, 4], outputs=2)
    shares = b.node("Softmax", b.qdq("x"), axis=2)
    first, second, got = qkern.load(b.model(*parts, shares)).run(b.feeds)
    assert (first.tolist(), second.tolist()) == (X[..., :1].tolist(), X[..., 1:].tolist())
    np.testing.assert_allclose(got, SHARES, 0.032)


# ---- Branches ----


def branch(*nodes):
    result = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    return helper.make_graph(nodes, "branch", [], [result])


def test_only_the_branch_of_a_constant_condition_is_read():
    good = branch(helper.make_node("Neg", ["x"], ["y"]))
    bad = branch(helper.make_node("Sinh", ["x"], ["y"], "inner"))
    b = Builder()
    b.input(X)
    y = b.node("If", b.node("Less", 2, 1), then_branch=bad, else_branch=good)
    np.testing.assert_array_equal(qkern.load(b.model(y)).run(X)[0], -X)
    with pytest.raises(ValueError, match=r"'inner' \(Sinh\): this operator is not supported$"):
        qkern.load(b.model(b.node("If", True, then_branch=bad, else_branch=good)))


def test_a_condition_that_follows_from_a_shape():
    """As PyTorch exports x.squeeze(1)."""
    b = Builder(opset=11)
    size = b.node("Gather", b.node("Shape", b.input(X, (2, "n", 4, 5))), [1])
    squeezed = branch(helper.make_node("Squeeze", ["x"], ["y"], axes=[1]))
    same = branch(helper.make_node("Identity", ["x"], ["y"]))
    y = b.node("If", b.node("Equal", size, [1]), then_branch=squeezed, else_branch=same)
    model = qkern.load(b.model(y))
    np.testing.assert_array_equal(model.run(X)[0], X[:, 0], strict=True)
    np.testing.assert_array_equal(model.run(X.repeat(3, 1))[0], X.repeat(3, 1), strict=True)


# ---- Functions ----


def with_functions(bodies):
    """`bodies` has the operators of each function, which feed each other. The first is called."""
    b, opsets = Builder(), [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]
    model = b.model(b.node(next(iter(bodies)), b.input(X), domain="own"))
    model.opset_import.append(opsets[1])
    for name, operators in bodies.items():
        nodes = [
            helper.make_node(
                operator, [f"t{i}"], [f"t{i + 1}"], domain="own" * (operator in bodies)
            )
            for i, operator in enumerate(operators)
        ]
        function = helper.make_function("own", name, ["t0"], [f"t{len(nodes)}"], nodes, opsets)
        model.functions.append(function)
    return model


def test_a_model_with_functions_of_its_own():
    model = with_functions({"Outer": ["Inner", "Neg", "Inner"], "Inner": ["Floor", "Neg"]})
    np.testing.assert_array_equal(qkern.load(model).run(X)[0], -np.floor(X))


@pytest.mark.parametrize(
    ("bodies", "message"),
    [
        ({"A": ["B"], "B": ["Neg", "A"]}, "calls itself"),
        ({f"F{i}": [f"F{i + 1}"] * 2 for i in range(40)}, r"stand for \d+ bytes, and the limit"),
        ({f"F{i}": [f"F{i + 1}"] for i in range(70)}, "more than 64 deep"),
    ],
)
def test_functions_without_end_are_refused(bodies, message):
    with pytest.raises(ValueError, match=message):
        qkern.load(with_functions(bodies))

"""What stays in codes: tables, moves, embeddings and resizing."""

import pickle

import numpy as np
import pytest
from onnx_models import Builder, reference, steps

import qkern


def kinds_if_right(b, y, step=0.0):
    """The kinds of the model's steps, once its result is found within a step of the reference's."""
    model = pickle.loads(pickle.dumps(qkern.load(b.model(y))))
    with np.errstate(all="ignore"):
        [got], [wanted] = model.run(b.feeds), reference(b.model(y), b.feeds)
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype) and len(np.unique(wanted)) > 2
    np.testing.assert_allclose(got.astype(float), wanted, rtol=1e-6, atol=step)
    return {step.kind for step in steps(model, b.feeds)}


def dequantized(b, *shape, zero_point=100):
    codes = b.input(b.random.integers(0, 256, shape, np.uint8))
    return b.node("DequantizeLinear", codes, 0.02, np.uint8(zero_point))


def quantized(b, y, scale=0.02):
    return b.node("QuantizeLinear", y, scale, np.uint8(100))


@pytest.mark.parametrize(
    "call",
    [(name,) for name in "Abs Cos Exp Floor Mish Neg Round Selu Sign Softplus Softsign".split()]
    + [("Pow", 2.0), ("Pow", 3), ("Max", 0.3, 0.5), ("Min", 1.0), ("PRelu", [0.1]), ("Sqrt",)],
    ids=str,
)
def test_a_function_of_codes_is_a_table(call):
    b = Builder()
    x = dequantized(b, 900, zero_point=0 if call[0] == "Sqrt" else 100)
    assert kinds_if_right(b, quantized(b, b.node(call[0], x, *call[1:]), 0.03), 1) == {"lookup"}


MOVES = {
    "Expand": ([[3, 1, 1, 1, 1]], {}),
    "Tile": ([[1, 2, 1, 3]], {}),
    "DepthToSpace": ([], {"blocksize": 2, "mode": "CRD"}),
    "SpaceToDepth": ([], {"blocksize": 2}),
    "GatherND": ([[[1, -1], [0, 2]]], {}),
    "GatherElements": ([np.arange(96).reshape(2, 8, 1, 6) % 4], {"axis": 2}),
    "ReduceMax": ([[1, 3]], {}),
    "ReduceMin": ([[2]], {"keepdims": 0}),
    "Dropout": ([], {}),
}


@pytest.mark.parametrize("operator", [*MOVES, "Where", "ArgMax", "ArgMin"])
def test_codes_are_moved_and_never_become_floats(operator):
    b = Builder()
    x = dequantized(b, 2, 8, 4, 6)
    if operator in MOVES:
        y = quantized(b, b.node(operator, x, *MOVES[operator][0], **MOVES[operator][1]))
    elif operator == "Where":
        y = quantized(b, b.node(operator, b.input(np.arange(6) % 3 == 0), x, -1e9))
    else:
        y = b.node(operator, x, axis=1, select_last_index=1)
    assert kinds_if_right(b, y) <= {"copy", "gather", "max_pool", "calculate", "arg_max"}


@pytest.mark.parametrize("axis", [None, 0, 1, -2])
@pytest.mark.parametrize("at", [0, -1])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_an_embedding_table_stays_codes(axis, at, dtype):
    b, shape = Builder(), (300, 200)
    table, count = (
        b.random.integers(0, 256, shape).astype(dtype),
        () if axis is None else shape[axis],
    )
    zero_points = b.random.integers(0, 100 if dtype == np.uint8 else 1, count).astype(dtype)
    scales = b.random.uniform(0.5, 2, count)
    floats = b.node("DequantizeLinear", table, scales, zero_points, axis=(axis or 0) % 2)
    b.nodes[-1].attribute[0].i = axis or 0
    y = b.node("Gather", floats, b.input(b.random.integers(-200, 200, (2, 5))), axis=at)
    model = qkern.load(b.model(y))
    assert len(pickle.dumps(model)) < 1.2 * table.size
    assert max(x.buffer.size for s in steps(model, b.feeds) for x in s.tensors) == table.size
    b.nodes[0].attribute[0].i %= 2  # the reference of onnx 1.16 takes no negative axis
    np.testing.assert_array_equal(model.run(b.feeds)[0], reference(b.model(y), b.feeds)[0])


@pytest.mark.parametrize(
    "origin", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
@pytest.mark.parametrize("scales", [[2, 2], [1, 3], [1.5, 0.5]])
def test_linear_resizing_takes_the_kernel(origin, scales):
    b, options = Builder(), {"mode": "linear", "coordinate_transformation_mode": origin}
    y = b.node("Resize", dequantized(b, 1, 2, 4, 6), "", [1.0, 1, *scales], **options)
    assert kinds_if_right(b, quantized(b, y), 1) == {"bilinear"}
    assert "bilinear" in kinds_if_right(b, quantized(b, b.node("Relu", y), 0.005), 1)
    assert "bilinear" in kinds_if_right(b, y, 1e-5)


def test_cubic_resizing_of_codes_saturates():
    b = Builder()
    y = b.node("Resize", dequantized(b, 1, 2, 7, 6), "", "", [1, 2, 15, 9], mode="cubic")
    assert "dequantize" not in kinds_if_right(b, quantized(b, y), 1)
    assert {0, 255} <= {*qkern.load(b.model(quantized(b, y))).run(b.feeds)[0].flat}

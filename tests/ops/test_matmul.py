"""Products of two tensors: the public function, the graph's operator and the C function."""

import numpy as np
import pytest

import qkern
from qkern._backends.native import runs_natively
from qkern._build.abi import CONSTANTS
from qkern._graph.nodes import Graph, Input, Label, Node
from qkern._graph.runner import Runner
from qkern._ops.context import current_backend
from qkern._reference import matmul as reference
from qkern._verify.case import first_difference, random_codes, random_tensor
from qkern._verify.one_node import run_node
from qkern._verify.suites.matmul import codes_case, in_any_order, sums_case

NATIVE = [name for name in qkern.targets() if runs_natively(name)]
ROUNDINGS = "pytorch", "onnx", "tflite"
SUMS = {"output": None, "bounds": None, "rounding": "onnx"}


def operand(x):
    return x.codes, x.scale, x.zero_point


def check(case):
    assert not first_difference(case.run(), case.expected), case.description


def random_shapes(rng):
    """With vectors, batches that broadcast, and now and then nothing at all."""
    rows, depth, columns = (int(rng.integers(rng.choice([3, 20, 150]))) for _ in range(3))
    batch = rng.integers(1, 4, 3)
    a, b = ([n if rng.random() < 0.7 else 1 for n in batch[rng.integers(4) :]] for _ in "ab")
    a = [depth] if rng.random() < 0.1 else [*a, rows, depth]
    return a, [depth] if rng.random() < 0.1 else [*b, depth, columns]


@pytest.mark.parametrize("target", NATIVE)
def test_any_shapes_and_layouts_give_the_references_bytes(target):
    rng = np.random.default_rng(0)
    with qkern.target(target):
        for number in range(200):
            a, b = (in_any_order(rng, shape, number % 5 == 0) for shape in random_shapes(rng))
            check(codes_case(rng, a, b, ROUNDINGS[number % 3]))
            check(sums_case(a, b))


@pytest.mark.parametrize("target", NATIVE)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_multipliers_of_every_size(target, rounding):
    rng = np.random.default_rng(1)
    with qkern.target(target):
        for depth in 1, 70, 9000, 33025:
            a, b = (rng.integers(-1, 2, s).astype(np.int8) for s in [(7, depth), (depth, 19)])
            a[:, 200:] = 0
            for multiplier in 1e-12, 0.5, 0.73, 1, 3.3, 255, 1e9:
                small = qkern.QTensor(a, 0.3, 0), qkern.QTensor(b, 0.11, 0)
                check(codes_case(rng, *small, rounding, multiplier))
            extreme = (in_any_order(rng, x.shape, extreme=True) for x in (a, b))
            check(codes_case(rng, *extreme, rounding))


@pytest.mark.parametrize(
    "shapes", [((700, 90), (90, 33)), ((5, 600), (600, 900)), ((2, 3, 99, 40), (3, 40, 99))]
)
def test_work_that_is_cut_into_parts(shapes, threads):
    rng = np.random.default_rng(2)
    for count in 1, 2, 7:
        threads(count)
        check(codes_case(rng, *(in_any_order(rng, shape) for shape in shapes), "onnx"))


def graph_of(inputs, *nodes):
    """Each node is an operator, its inputs, its dtype and its attributes."""
    given = [Input(str(n), x.dtype, None) for n, x in enumerate(inputs)]
    nodes = [("input", (), x.dtype, {}) for x in inputs] + list(nodes)
    nodes = [Node(op, sources, np.dtype(t), more, Label("", op)) for op, sources, t, more in nodes]
    runner = Runner(Graph(given, nodes, [("y", len(nodes) - 1)]), current_backend())
    return runner, {str(n): x for n, x in enumerate(inputs)}


def test_attention_reads_and_writes_its_heads_where_they_lie():
    rng = np.random.default_rng(3)
    q, k, v = (random_codes(rng, (2, 37, 3, 32), np.dtype(t)) for t in ("u1", "i1", "u1"))
    first = {"inputs": ((0.1, 120), (0.1, 3)), "output": (9.0, 99), "bounds": (5, 250)}
    second = {"inputs": ((0.1, 99), (0.1, 131)), "output": (5.0, -3), "bounds": None}
    runner, feeds = graph_of(
        [q, k, v],
        ("transpose", (0,), "u1", {"perm": (0, 2, 1, 3)}),
        ("transpose", (1,), "i1", {"perm": (0, 2, 3, 1)}),
        ("transpose", (2,), "u1", {"perm": (0, 2, 1, 3)}),
        ("matmul_codes", (3, 4), "u1", first | {"rounding": "onnx"}),
        ("matmul_codes", (6, 5), "i1", second | {"rounding": "onnx"}),
        ("transpose", (7,), "i1", {"perm": (0, 2, 1, 3)}),
    )
    keys = (k.transpose(0, 2, 3, 1), float(np.float32(0.1)), 3)
    scores = reference.matmul((q.swapaxes(1, 2), 0.1, 120), keys, "u1", 9.0, 99, rounding="onnx")
    operands = (scores.clip(5, 250), 0.1, 99), (v.swapaxes(1, 2), 0.1, 131)
    expected = reference.matmul(*operands, "i1", 5.0, -3, rounding="onnx").swapaxes(1, 2)
    assert len(np.unique(expected)) > 100
    assert not first_difference(runner.run(feeds)[0], expected)
    assert [step.kind for step in runner.prepare(feeds)[0].steps] == ["matmul", "matmul"]


@pytest.mark.parametrize("seed", range(30))
def test_a_graph_multiplies_slices_with_any_steps(seed):
    rng = np.random.default_rng(seed)
    a, b = (random_tensor(rng, (4, 80, 80)) for _ in "ab")
    batch, rows, depth, columns = (int(rng.choice([1, -1, 2, -3])) for _ in range(4))
    nodes, views = [], []
    for source, (x, steps) in enumerate([(a, (batch, rows, depth)), (b, (batch, depth, columns))]):
        ends = [2**40 * np.sign(step) for step in steps]
        for value in np.negative(ends), ends, [0, 1, 2], steps:
            nodes.append(("constant", (), "i8", {"value": np.array(value, np.int64)}))
        nodes.append(("slice", (source, *range(len(nodes) - 2, len(nodes) + 2)), x.dtype, {}))
        views.append((x.codes[tuple(slice(None, None, s) for s in steps)], 1.0, x.zero_point))
    product = "matmul_codes", (6, 11), "i4", SUMS | {"inputs": [view[1:] for view in views]}
    runner, feeds = graph_of([a.codes, b.codes], *nodes, product)
    assert not first_difference(runner.run(feeds)[0], reference.sums(*views).astype(np.int32))


def in_c(a, b, y, flags=None, bounds=(0, 0), output=(1.0, 0)):
    backend = current_backend()
    call = backend.call()
    fields = {"flags": flags, "output_min": bounds[0], "output_max": bounds[1]}
    params = 0 if flags is None else call.struct("qkern_matmul_params", **fields)
    a, b = (call.tensor(x.codes, x.shape, x.scale, x.zero_point) for x in (a, b))
    call.run("qkern_matmul", backend.context, params, a, b, call.tensor(y, y.shape, *output, True))
    return y


@pytest.mark.parametrize(
    "batches", [((2, 3), (2, 3)), ((2, 1), (1, 3)), ((1, 3), (2, 1)), ((2, 3), (1, 1))]
)
def test_the_c_function(batches):
    rng = np.random.default_rng(4)
    a, b = random_tensor(rng, (*batches[0], 9, 21)), random_tensor(rng, (*batches[1], 21, 35))
    sums = reference.sums(operand(a), operand(b)).astype(np.int32)
    assert not first_difference(in_c(a, b, np.empty_like(sums)), sums)

    turned = qkern.QTensor(b.codes.swapaxes(2, 3).copy(), b.scale, b.zero_point)
    flags = sum(CONSTANTS[f"QKERN_{n}"] for n in ("TRANSPOSED_B", "CLAMP", "TFLITE_ROUNDING"))
    output = float(np.float32(a.scale * b.scale * np.abs(sums).max() / 100)), 3
    bounds = -30 * output[0], 50 * output[0]
    expected = reference.matmul(operand(a), operand(b), "i1", *output, bounds, "tflite")
    actual = in_c(a, turned, np.empty_like(expected), flags, bounds, output)
    assert not first_difference(actual, expected)


def zeros(*shape):
    return qkern.QTensor(np.zeros(shape, np.uint8), 1.0, 0)


@pytest.mark.parametrize(
    ("a", "b", "y", "flags", "message"),
    [
        ((1, 1, 2, 3), (1, 1, 4, 2), (1, 1, 2, 2), 0, "have 3 codes, and the columns of b have 4"),
        ((2, 1, 2, 3), (3, 1, 3, 2), (3, 1, 2, 2), 0, "must broadcast together"),
        ((1, 1, 2, 3), (1, 1, 3, 2), (2, 1, 2, 2), 0, "it must be 1 x 1 x 2 x 2"),
        ((1, 1, 1, 33026), (1, 1, 33026, 1), (1, 1, 1, 1), 0, "could overflow int32"),
        ((1, 1, 1, 1), (1, 1, 1, 1), (1, 1, 1, 1), 6, "flags"),
    ],
)
def test_what_the_c_function_refuses(a, b, y, flags, message):
    with pytest.raises(ValueError, match=message):
        in_c(zeros(*a), zeros(*b), np.empty(y, np.uint8), flags)


@pytest.mark.parametrize(
    ("a", "b", "options", "error", "message"),
    [
        (zeros(2, 3), zeros(4, 2), {}, ValueError, "rows have 3 codes, and b's columns have 4"),
        (zeros(2, 2, 3), zeros(3, 3, 2), {}, ValueError, "batches must broadcast together"),
        (zeros(), zeros(3), {}, ValueError, "each needs a dimension"),
        (zeros(33026), zeros(33026), {}, ValueError, "more than 33025 products could overflow"),
        (zeros(3), np.zeros(3), {}, TypeError, "b must be a QTensor"),
        (zeros(3), qkern.QTensor([1, 2, 3], 1.0, 0, 0), {}, ValueError, "it must have one scale"),
        (zeros(3), zeros(3), {"rounding": "up"}, ValueError, "rounding is 'up'"),
        (zeros(3), zeros(3), {"activation": (1, 0)}, ValueError, "activation"),
        (zeros(3), zeros(3), {"zero_point": -1}, ValueError, "zero_point"),
        (zeros(3), zeros(3), {"scale": 1e-44}, ValueError, "not a finite float"),
    ],
)
def test_what_matmul_refuses(a, b, options, error, message):
    with pytest.raises(error, match=message):
        qkern.matmul(a, b, **{"scale": 1.0, "zero_point": 0} | options)


def test_a_graph_refuses_operands_that_are_not_codes():
    x = np.zeros((2, 2), np.float32)
    with pytest.raises(ValueError, match="cannot make int32 from float32"):
        run_node("matmul_codes", np.int32, x, x, inputs=((1, 0), (1, 0)), **SUMS)

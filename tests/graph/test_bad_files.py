"""Small files that ask for a great deal, and long chains."""

import sys

import numpy as np
import onnx
import pytest
from onnx_models import Builder, operators
from toolbox import run

import qkern

HUGE = [2**29]


def unused(b, x):
    b.node("Add", b.node("ConstantOfShape", HUGE), 1.0)
    return x


def doubled(b, x):
    y = np.ones(4)
    for _ in range(28):
        y = b.node("Concat", y, y, axis=0) if isinstance(y, str) else b.constant(y)
    return b.node("Add", x, b.node("Gather", y, 0))


def ones(b, *shape):
    value = onnx.numpy_helper.from_array(np.int8([1]))
    return b.node("DequantizeLinear", b.node("ConstantOfShape", shape, value=value), 1.0)


GREEDY = {
    "an unused ConstantOfShape": unused,
    "a used one": lambda b, x: b.node("Add", b.node("ConstantOfShape", HUGE), 1.0),
    "one as a shape": lambda b, x: b.node(
        "Reshape", x, b.node("Cast", b.node("ConstantOfShape", HUGE), to=7)
    ),
    "one as a scale": lambda b, x: b.node("QuantizeLinear", x, b.node("ConstantOfShape", HUGE)),
    "one as weights": lambda b, x: b.node("MatMul", x, ones(b, 2, 2**29)),
    "one as a stack of weights": lambda b, x: b.node("MatMul", x, ones(b, 2**19, 2, 1)),
    "a smaller stack": lambda b, x: b.node("MatMul", x, ones(b, 4000, 2, 1)),
    "one as many phases": lambda b, x: b.node(
        "ConvTranspose", x, ones(b, 1, 1, 999, 999), strides=[999] * 2
    ),
    "a pool of one": lambda b, x: b.node(
        "MaxPool", ones(b, 1, 1, 1400, 1400), kernel_shape=[700] * 2
    ),
    "constants that double": doubled,
    "a Pad": lambda b, x: b.node("Pad", x, [0, 0, 30000, 30000] * 2),
    "a Pad that wraps": lambda b, x: b.node("Pad", x, [0, 0, 0, 10**8] * 2, mode="wrap"),
    "a Resize": lambda b, x: b.node("Resize", x, "", [1, 1, 1, 2e7]),
    "a cubic one": lambda b, x: b.node("Resize", x, "", [1, 1, 1, 2e7], mode="cubic"),
    "a linear one": lambda b, x: b.node("Resize", x, "", [1, 1, 1, 2e7], mode="linear"),
    "a Range": lambda b, x: b.node("Range", 0, 2**28, 1),
    "an Expand": lambda b, x: b.node("Expand", [1.0], HUGE),
    "a Tile": lambda b, x: b.node("Tile", [1.0, 2.0], [2**27]),
    "a sum of many": lambda b, x: b.node("ReduceSum", b.node("ConstantOfShape", HUGE)),
    "a running sum": lambda b, x: b.node("CumSum", b.node("ConstantOfShape", [2**26]), 0),
    "a triangle": lambda b, x: b.node("Trilu", b.node("ConstantOfShape", [2**28, 1])),
    "a scatter": lambda b, x: b.node("ScatterND", b.node("ConstantOfShape", HUGE), [[0]], [1.0]),
    "a pool with pads": lambda b, x: b.node("MaxPool", x, kernel_shape=[2, 2], pads=[20000] * 4),
    "a float one": lambda b, x: b.node(
        "AveragePool", b.node("Tanh", x), kernel_shape=[2, 2], pads=[5000] * 4
    ),
    "a Conv with pads": lambda b, x: b.node("Conv", x, b.weights(1, 1, 2, 2), pads=[10000] * 4),
}
COSTS = """import re, sys, time, qkern.onnx
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
qkern.quantize([1.0])
before = peak()
for path in sys.argv[1:]:
    start = time.process_time()
    try:
        qkern.load(path)
    except ValueError:
        pass
    print(time.process_time() - start, peak() - before)"""


def test_loading_is_cheap_or_refuses(tmp_path):
    for name, build in GREEDY.items():
        b = Builder()
        onnx.save(b.model(build(b, b.qdq(b.image(1, 1, 2, 2)))), tmp_path / name, "protobuf")
    lines = run(sys.executable, "-c", COSTS, *(tmp_path / name for name in GREEDY)).splitlines()
    for name, line in zip(GREEDY, lines, strict=True):
        seconds, size = map(float, line.split())
        assert seconds < 1 and size < 100e6, name


def test_what_is_too_large_to_fold_still_runs():
    b = Builder()
    y = b.node("Add", b.node("ConstantOfShape", [3000, 1000]), 1.5)
    [got] = qkern.load(b.model(b.node("Mul", y, b.node("Cast", b.input(np.uint8([2])), to=1)))).run(
        [2]
    )
    assert got.shape == (3000, 1000) and (got == 3).all()


def test_a_tensor_past_the_limit_is_refused_at_load_or_in_the_run():
    for symbolic in None, (1, 1, "height", 2):
        b = Builder()
        x = b.qdq(b.image(1, 1, 2, 2, symbolic=symbolic))
        model = b.model(b.node("Pad", x, [0, 0, 40000, 40000] * 2, name="wide"))
        with pytest.raises(
            ValueError, match=r"'wide' \(Pad\).* 6400320004 bytes.* limit is 4294967296"
        ):
            loaded = qkern.load(model)
            assert symbolic
            loaded.run(b.feeds)


def test_an_arena_past_the_limit_is_refused():
    b = Builder()
    x = b.input(np.ones((1, 1), np.uint8))
    parts = [b.node("Pad", x, [0, 0, 40000, 40000]) for _ in range(3)]
    y = b.node("Slice", b.node("Add", b.node("Add", *parts[:2]), parts[2]), [0, 0], [1, 1])
    with pytest.raises(ValueError, match=r"the model's tensors would take \d+ bytes"):
        qkern.load(b.model(y))


@pytest.mark.parametrize("kind", ["Concat and Slice", "Relu", "Relu of a layer"])
def test_long_chains_between_a_dequantize_and_a_quantize(kind):
    b = Builder()
    y = b.node("DequantizeLinear", b.input(np.uint8([[0, 5, 9]])), 1.0, np.uint8(5))
    if kind == "Relu of a layer":
        y = b.node("MatMul", y, b.node("DequantizeLinear", np.eye(3, dtype=np.int8), 1.0))
    for _ in range(2000 if "Relu" in kind else 400):
        if "Relu" in kind:
            y = b.node("Relu", y)
        else:
            y = b.node("Slice", b.node("Concat", y, y, axis=0), [1], [2])
    model = qkern.load(b.model(b.node("QuantizeLinear", y, 1.0, np.uint8(5))))
    assert model.run(b.feeds)[0].tolist() == [[5 if "Relu" in kind else 0, 5, 9]]
    assert "Relu" not in kind or len(operators(model, b.feeds)) == 1

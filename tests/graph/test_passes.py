"""What each pass makes of the patterns that it is for."""

from collections import Counter

import numpy as np
import pytest
from onnx_models import Builder, reference, steps

import qkern
from qkern._graph.lower import Given, lower
from qkern._graph.schedule import schedule
from qkern.onnx._lower import import_graph


def codes_in(b, *shape):
    """An image that is already quantized, and channels-last."""
    stored = b.random.integers(90, 150, (shape[0], *shape[2:], shape[1]), np.uint8)
    return b.node("DequantizeLinear", b.input(np.moveaxis(stored, -1, 1)), 0.031, np.uint8(120))


def kinds(b, y):
    """Of the steps that quantize y. The result must be ONNX's, but for a few ties."""
    model = b.model(b.node("QuantizeLinear", y, 0.031, np.uint8(120)))
    loaded = qkern.load(model)
    [got], [wanted] = loaded.run(b.feeds), reference(model, b.feeds)
    assert got.shape == wanted.shape and len(np.unique(wanted)) > 3
    assert abs(got.astype(int) - wanted).max() <= 1 and np.mean(got != wanted) < 0.03
    return [step.kind for step in steps(loaded, b.feeds)]


def channels_last(b, y):
    return b.node("Transpose", y, perm=[0, 2, 3, 1])


@pytest.mark.parametrize(
    ("pads", "value", "expected"),
    [
        ([0, 0, 1, 2, 0, 0, 0, 3], 0.0, ["conv"]),
        ([0, 0, 1, 2, 0, 0, 0, 3], 0.62, ["pad", "conv"]),
        ([1, 0, 1, 2, 0, 0, 0, 3], 0.0, ["pad", "conv"]),
    ],
)
def test_a_pad_of_zeros_is_absorbed(pads, value, expected):
    b = Builder()
    y = b.node("Pad", codes_in(b, 1, 4, 6, 7), pads, value)
    y = b.node("Conv", y, b.weights(5, 4, 3, 3), pads=[1, 0, 0, 1], strides=[2, 1])
    assert kinds(b, channels_last(b, y)) == expected


@pytest.mark.parametrize("form", ["float", "int32", "row", "quantized between"])
def test_a_dense_layer_is_one_step(form):
    b = Builder()
    weights = b.node("DequantizeLinear", b.random.integers(-128, 128, (40, 10), np.int8), 0.002)
    y, bias = b.node("MatMul", codes_in(b, 30, 40), weights), b.random.normal(size=10) / 2
    if form == "int32":
        bias = b.node("DequantizeLinear", np.int32(bias / 0.031 / 0.002), 0.031 * 0.002)
    elif form == "row":
        bias = bias[None]
    elif form == "quantized between":
        y, bias = b.qdq(y, 0.013), b.qdq(bias, 0.0071)
    assert kinds(b, b.node("Relu", b.node("Add", y, bias))) == ["conv"]


def test_an_add_that_a_bias_could_not_hold_stays_in_float():
    """A bias is a whole number of the sum's units, which here are 32 steps of the result."""
    b = Builder()
    x = b.node("DequantizeLinear", b.input(np.uint8([[0], [1], [2]])), 1.0)
    y = b.node("MatMul", x, b.node("DequantizeLinear", np.int8([[1, -1]]), 1.0))
    assert "calculate" in kinds(b, b.node("Add", y, [0.4, -0.3]))


def test_a_bias_is_absorbed_only_along_the_channels():
    for shape, count in ((4, 1, 1), 1), ((4,), 5):
        b = Builder()
        y = b.node("Conv", codes_in(b, 1, 3, 4, 4), b.weights(4, 3, 1, 1))
        y = b.node("Add", y, b.random.normal(size=shape))
        assert len(kinds(b, channels_last(b, y))) == count


def test_a_clamp_after_a_quantization_is_absorbed():
    b = Builder()
    x = codes_in(b, 1, 4, 6, 7)
    y = b.qdq(b.node("Relu", b.qdq(b.node("Conv", x, b.weights(4, 4, 1, 1)))))
    y = b.node("Clip", b.qdq(b.node("Add", x, y)), -0.31, 0.62)
    assert kinds(b, channels_last(b, y)) == ["conv"]


def test_a_result_that_is_read_twice_is_not_fused():
    b = Builder()
    y = b.qdq(b.node("Conv", codes_in(b, 1, 4, 6, 7), b.weights(4, 4, 1, 1)))
    y = b.node("Add", y, b.qdq(b.node("Tanh", y)))
    assert kinds(b, channels_last(b, y)) == ["conv", "lookup", "add"]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_layers_write_straight_into_a_concatenation(axis):
    b = Builder()
    x = codes_in(b, 1, 4, 6, 7)
    parts = [b.node("Conv", x, b.weights(5, 4, 1, 1)) for _ in range(4)]
    y = b.node(
        "Concat", b.node("Concat", *parts[:2], axis=0), b.node("Concat", *parts[2:], axis=0), axis=0
    )
    y = b.node("Concat", *parts, axis=axis) if axis else y
    assert kinds(b, channels_last(b, y)) == ["conv"] * 4


def test_reshapes_slices_and_shapes_take_no_step():
    b = Builder()
    x = codes_in(b, 12, 8)
    unused = b.node("MatMul", x, b.weights(8, 4))
    rows = b.node("Div", b.node("Shape", unused, end=1), [2])
    half = b.node("Slice", b.node("Reshape", x, [-1, 2, 4]), [0], rows)
    y = b.node("MatMul", b.node("Flatten", half), b.weights(8, 6))
    assert kinds(b, b.node("Unsqueeze", y, [0])) == ["conv"]


# ---- The arena ----


class Network(Builder):
    def conv(self, x, inputs, outputs, kernel, stride=1, groups=1):
        codes = np.ones((outputs, inputs // groups, kernel, kernel), np.int8)
        options = {"pads": [kernel // 2] * 4, "strides": [stride] * 2, "group": groups}
        return self.qdq(self.node("Conv", x, self.node("DequantizeLinear", codes, 0.01), **options))


def resnet50():
    b, inputs = Network(), 64
    x = b.conv(b.qdq(b.image(1, 3, 224, 224)), 3, 64, 7, 2)
    x = b.qdq(b.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
    for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(blocks):
            stride = 2 if width > 64 and not block else 1
            y = b.conv(
                b.conv(b.conv(x, inputs, width, 1), width, width, 3, stride), width, 4 * width, 1
            )
            x = x if block else b.conv(x, inputs, 4 * width, 1, stride)
            x, inputs = b.qdq(b.node("Add", y, x)), 4 * width
    return b.model(b.qdq(b.node("GlobalAveragePool", x)))


def mobilenet_v2():
    b, inputs = Network(), 32
    x = b.conv(b.qdq(b.image(1, 3, 224, 224)), 3, 32, 3, 2)
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for outputs, blocks, stride in stages:
        for block in range(blocks):
            wide = inputs * (6 if outputs > 16 else 1)
            y = b.conv(x, inputs, wide, 1) if wide > inputs else x
            y = b.conv(b.conv(y, wide, wide, 3, 1 if block else stride, wide), wide, outputs, 1)
            x, inputs = b.qdq(b.node("Add", x, y)) if block else y, outputs
    return b.model(b.qdq(b.node("GlobalAveragePool", b.conv(x, 320, 1280, 1))))


def lives(all_steps):
    """The first and the last step of each buffer in the arena."""
    spans = {}
    for position, step in enumerate(all_steps):
        for tensor in step.tensors:
            if tensor.buffer.in_arena:
                spans[tensor.buffer] = spans.get(tensor.buffer, (position,))[0], position
    return spans


def most_live(all_steps):
    spans = lives(all_steps).items()
    return max(sum(b.size for b, (i, j) in spans if i <= at <= j) for at in range(len(all_steps)))


@pytest.mark.parametrize(("network", "bytes_live"), [(resnet50, 1806336), (mobilenet_v2, 1505280)])
def test_the_arena_is_near_the_largest_live_set_and_live_tensors_never_overlap(network, bytes_live):
    graph, given = import_graph(network()), [Given((1, 3, 224, 224))]
    lowered, arena = schedule(graph, given, 0)
    assert most_live(lowered.steps) == bytes_live <= most_live(lower(graph, given, 0).steps)
    assert arena.size <= 1.2 * bytes_live
    spans = lives(lowered.steps)
    for position in range(len(lowered.steps)):
        live = sorted(
            (arena.offsets[b], b.size) for b, (i, j) in spans.items() if i <= position <= j
        )
        ends = [start + size for start, size in live]
        assert all(map(int.__le__, ends, [start for start, _ in live[1:]] + [arena.size]))


def test_hundreds_of_tensors_may_be_live_at_once():
    b = Builder()
    x = b.input(np.int8([1, 2, 3]))
    terms = [b.node("Mul", b.node("Cast", x, to=6), np.int32(n)) for n in range(300)]
    total = terms[0]
    for term in terms[1:]:
        total = b.node("Add", total, term)
    assert qkern.load(b.model(total)).run(b.feeds)[0].tolist() == [44850, 89700, 134550]


def test_tensors_share_a_few_middles_for_two_threads_unless_that_takes_more_memory():
    given = [Given((1, 3, 224, 224))]
    _, arena = schedule(import_graph(mobilenet_v2()), given, 0)
    middles = Counter((offset + b.size // 2 + 63) // 64 for b, offset in arena.offsets.items())
    assert sum(count for _, count in middles.most_common(4)) > 0.8 * len(arena.offsets)
    lowered, arena = schedule(import_graph(resnet50()), given, 0)
    assert arena.size == most_live(lowered.steps)

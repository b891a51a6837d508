"""Nodes that are alike share their lowering, and never their weights or their values."""

import encoders
import numpy as np
import pytest
from onnx_models import Builder

import qkern
from qkern._graph import lower
from qkern._graph.runner import Runner


def assert_as_if_each_were_lowered(proto, feeds):
    runner = qkern.load(proto)._runner
    plain = Runner(runner.graph, runner.backend, optimize=False)
    for result, expected in zip(runner.run(feeds), plain.run(feeds), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_a_deeper_encoder_lowers_no_more_nodes(monkeypatch):
    models = [encoders.encoder(layers, symbolic=True) for layers in (2, 6)]
    counts, lower_node = [], lower.lower_node
    for proto, feeds in models:
        model, lowered = qkern.load(proto), []
        with monkeypatch.context() as patch:
            patch.setattr(
                lower, "lower_node", lambda *a, to=lowered: to.append(a) or lower_node(*a)
            )
            model.run(feeds)
        counts.append(len(lowered))
        assert_as_if_each_were_lowered(proto, feeds)
    assert 0 < counts[0] == counts[1]


def with_a_zero_point(b, x, size):
    """Its lowering multiplies the weights by a constant."""
    codes, _, zero_point = b.node("DynamicQuantizeLinear", x, outputs=3)
    weights = b.random.integers(-9, 9, (size, size), np.int8)
    return b.node("Cast", b.node("MatMulInteger", codes, weights, zero_point), to=1)


def with_a_constant_that_is_copied(b, x, size):
    gain = b.node("Expand", b.random.normal(size=(size, 1)), b.node("Shape", x))
    return b.node("LayerNormalization", x, gain, axis=0)


def with_a_constant_that_is_folded(b, x, size):
    count = b.node("Cast", b.node("Size", x), to=1)
    return b.node("Add", x, b.node("Div", b.random.normal(size=size), count))


def with_one_tensor_twice_and_then_two(b, x, size):
    return b.node("Sub", b.node("Sub", x, x), b.node("Sub", b.node("Neg", x), x))


def with_a_copy_that_another_has_made(b, x, size):
    columns = b.node("Transpose", x)
    return b.node("MatMul", columns, b.node("MatMul", columns, b.random.normal(size=(size, size))))


@pytest.mark.parametrize("size", [3, 20])
@pytest.mark.parametrize(
    "layer",
    [
        with_a_zero_point,
        with_a_constant_that_is_copied,
        with_a_constant_that_is_folded,
        with_one_tensor_twice_and_then_two,
        with_a_copy_that_another_has_made,
    ],
)
def test_what_depends_on_more_than_layouts_is_lowered_again(layer, size):
    b = Builder()
    x = b.image(size, size, symbolic=("rows", size))
    for _ in range(4):
        x = layer(b, x, size)
    assert_as_if_each_were_lowered(b.model(x), b.feeds)

"""No pass changes a byte, on any target."""

from collections import Counter

import numpy as np
import pytest
from onnx_models import reference
from random_graphs import random_graph

import qkern
from qkern._graph.runner import Runner
from qkern._ops.context import current_backend, default_backend
from qkern.onnx._lower import import_graph


def results(graph, feeds, backend, optimize):
    return [(y.shape, y.tobytes()) for y in Runner(graph, backend, optimize).run(feeds)]


def test_every_target_gives_the_same_bytes_with_and_without_the_passes(target):
    first = 3 * qkern.targets().index(target)
    for seed in range(first, first + 3):
        model, feeds = random_graph(seed)
        graph = import_graph(model)
        expected = results(graph, feeds, default_backend(), False)
        for optimize in True, False:
            assert results(graph, feeds, current_backend(), optimize) == expected, seed


@pytest.mark.parametrize(("scale", "count"), [(1, 1), (3, 1), (3, 3)])
def test_many_graphs_reach_every_pass_and_change_no_byte(scale, count, threads):
    threads(count)
    seen = Counter()
    for seed in range(100 * count, 100 * count + 30):
        model, feeds = random_graph(seed, scale)
        graph = import_graph(model)
        runners = [Runner(graph, default_backend(), optimize) for optimize in (True, False)]
        for fast, plain in zip(*(runner.run(feeds) for runner in runners), strict=True):
            np.testing.assert_array_equal(fast, plain, f"seed {seed}", strict=True)
        fast, plain = (runner.prepare(feeds)[0] for runner in runners)
        for kind in "pad", "copy", "add", "lookup":
            seen[kind] += sum(s.kind == kind for s in plain.steps) - sum(
                s.kind == kind for s in fast.steps
            )
        layers = [step.y for step in fast.steps if step.kind == "conv"]
        seen["spaced pixels"] += sum(not y.is_dense() for y in layers)
        seen["shared bytes"] += plain.arena.size - fast.arena.size
    assert min(seen.values()) > 0, seen


@pytest.mark.parametrize("seed", range(4))
def test_the_graphs_mean_what_onnx_says(seed):
    """The reference works in floats, so a code may be a step away, and later layers spread that."""
    model, feeds = random_graph(seed)
    for got, wanted in zip(qkern.load(model).run(feeds), reference(model, feeds), strict=True):
        assert got.shape == wanted.shape
        assert np.mean(abs(got - wanted)) < 0.01

"""A model's layers are shared between threads sooner than single calls, and not in every run."""

import numpy as np
import pytest
from onnx_models import Builder
from toolbox import ROOT, run

import qkern
from qkern._build.toolchain import Sources
from qkern._ops.context import default_target


def two_layers(seed):
    """A random layer, and a 1x1 one that adds its input."""
    b = Builder()
    rng = np.random.default_rng(seed)
    batch, height, width = rng.choice([1, 1, 2, 3]), *rng.integers(3, 30, 2)
    inputs, channels = rng.choice([3, 16, 40, 130]), rng.choice([7, 24, 48, 160, 210])
    side, stride = rng.choice([1, 3, 3]), int(rng.integers(1, 3))

    def layer(x, shape, **options):
        weights = rng.normal(0, 35, shape).clip(-127, 127).astype(np.int8)
        scaled = b.node("DequantizeLinear", weights, 0.02 / weights[0].size ** 0.5)
        return b.qdq(b.node("Conv", x, scaled, **options), 0.03, 128)

    codes = rng.normal(100, 25, (batch, inputs, height, width)).clip(0, 255).astype(np.uint8)
    x = b.node("DequantizeLinear", b.input(codes), 0.03, np.uint8(100))
    x = layer(x, (channels, inputs, side, side), pads=[side // 2] * 4, strides=[stride] * 2)
    y = b.node("Add", layer(x, (channels, channels, 1, 1)), x)
    return b.model(b.node("QuantizeLinear", y, 0.04, np.uint8(128))), codes


@pytest.mark.parametrize("seed", range(24))
def test_every_split_gives_one_threads_bytes_whether_shared_or_alone(seed, threads):
    file, codes = two_layers(seed)
    with qkern.target("x86_64-avx2" if seed % 2 else default_target()):
        model = qkern.load(file)
    threads(1)
    (expected,) = model.run(codes)
    assert len(np.unique(expected)) > 30
    for count in [2, 3, 7, 20]:
        threads(count)
        for _ in range(4):  # the last is alone, if the model is small
            np.testing.assert_array_equal(model.run(codes)[0], expected, f"{count} threads")


def test_a_small_program_runs_in_the_way_that_was_quicker_in_this_rounds_trials(tmp_path):
    flags = ["-Wall", "-Wextra", "-Werror", *Sources.bundled().include_flags()]
    run("cc", *flags, ROOT / "tests/c/trials.c", "-o", tmp_path / "trials")
    rounds = run(tmp_path / "trials", "60", "130", "99").split()
    assert rounds == ["SSSAAA" + way * 250 for way in "SAS"]

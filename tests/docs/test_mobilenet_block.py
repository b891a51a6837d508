"""examples/mobilenet_block.py."""

import runpy
import sys

import numpy as np
import pytest
from toolbox import ROOT, attempt, run

import qkern
from qkern._reference.conv import conv2d_sums

SCRIPT = ROOT / "examples/mobilenet_block.py"
EXAMPLE = runpy.run_path(str(SCRIPT))


def run_block():
    return EXAMPLE["Block"](EXAMPLE["random_parameters"]())(EXAMPLE["random_input"]())


@pytest.fixture(scope="module")
def portable_result():
    with qkern.target("portable"):
        return run_block()


def test_every_target_gives_the_same_bytes(portable_result, target):
    np.testing.assert_array_equal(run_block().codes, portable_result.codes, strict=True)


def test_it_follows_the_float_block(portable_result):
    parameters, x = EXAMPLE["random_parameters"](), EXAMPLE["random_input"]().dequantize()

    def conv(name, x, **options):
        weight, bias = parameters[name]
        sums = conv2d_sums(x * 2.0**20, weight.codes, **options) / 2.0**20  # it returns integers
        return sums * weight.scale[:, None, None] + np.reshape(bias, (-1, 1, 1))

    def gate(x):
        return np.clip(x + 3, 0, 6) / 6

    y = conv("expand", x)
    y = conv("depthwise", y * gate(y), padding=((2, 2), (2, 2)), groups=y.shape[1])
    y *= gate(y)
    y *= gate(conv("excite", conv("squeeze", y.mean((2, 3), keepdims=True)).clip(0)))
    branch = conv("project", y)
    error = portable_result.dequantize() - (branch + x)
    assert np.abs(error).max() < 3 * portable_result.scale < branch.std(axis=(2, 3)).mean()


def test_the_script():
    *rows, verdict = run(sys.executable, SCRIPT).splitlines()
    names, digests, kernels = zip(*map(str.split, rows), strict=True)
    assert list(names) == EXAMPLE["TARGETS"]
    assert len(set(digests)) == 1
    assert all(kernel.startswith("dwconv_5x5") for kernel in kernels)
    assert verdict == "The same bytes on every target."


def test_the_script_refuses_an_unknown_target():
    done = attempt(sys.executable, SCRIPT, "z80")
    assert done.returncode == 1
    assert "z80" in done.stderr
    assert "Traceback" not in done.stderr

"""ONNX files give the released outputs: the same bytes, unless float code computes them."""

import numpy as np
import pytest

import qkern.onnx
from released import DATA


def models(kind):
    paths = sorted((DATA / "onnx" / kind).glob("*.onnx"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def outputs(path):
    """The name, today's value and the released value of each, over all runs of one loaded model."""
    model, runs = qkern.onnx.load(path), sorted(path.parent.glob(f"{path.stem}.*.npz"))
    assert runs
    for run in runs:
        with np.load(run) as file:
            released = dict(file)
        results = model.run({item.name: released.pop(item.name) for item in model.inputs})
        assert model.outputs == list(released)
        for (name, wanted), got in zip(released.items(), results, strict=True):
            assert (got.dtype.name, got.shape) == (wanted.dtype.name, wanted.shape), name
            yield f"{name} of {run.name}", got, wanted.astype(got.dtype)


def check_bytes(path):
    for name, got, wanted in outputs(path):
        np.testing.assert_array_equal(got, wanted, name)
        assert got.tobytes() == wanted.tobytes(), name  # a zero has a sign


@models("exact")
def test_on_this_cpus_target(path):
    check_bytes(path)


@models("exact")
def test_in_plain_c(path):
    with qkern.target("portable"):
        check_bytes(path)


@models("float")
def test_float_code_moves_only_by_rounding(path):
    for name, got, wanted in outputs(path):
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6, err_msg=name)
        else:
            steps = abs(got.astype(int) - wanted)
            assert steps.max() <= 1 and steps.mean() <= 0.03, name


def test_how_a_model_describes_its_inputs():
    [x] = qkern.onnx.load(DATA / "onnx/exact/resnet.onnx").inputs
    assert x == (x.name, x.dtype, x.shape) == ("x", np.float32, ("batch", 3, "height", "width"))

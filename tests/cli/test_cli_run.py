import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx_models import Builder, classifier
from tflite_models import TfliteFile, small_network

import qkern.onnx
from qkern._backends.native import best_target
from qkern._graph.program import Program
from qkern.cli import main


def run(*arguments, status=0):
    result = CliRunner().invoke(main, ["run", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, feeds = classifier()
    onnx.save(model, "my model.onnx")
    np.save("x.npy", feeds["x"])
    return qkern.onnx.load(model).run(feeds)[0]


def test_printing_and_saving(expected):
    assert np.array2string(expected) in run("my model.onnx", "x.npy")
    run("my model.onnx", "x.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), expected, strict=True)


def test_a_tflite_model():
    Path("tiny.tflite").write_bytes(small_network(floats=True).to_bytes())
    np.save("image.npy", image := np.linspace(-2, 2, 192).reshape(1, 8, 8, 3))
    [scores] = qkern.load("tiny.tflite").run(image)
    printed = run("tiny.tflite", "image.npy", "--profile", "-t", f"portable,{best_target()}")
    assert np.array2string(scores) in printed and "DEPTHWISE_CONV_2D" in printed


@pytest.mark.parametrize(("dtype", "least"), [("int8", -128), ("uint8", 0)])
def test_a_classifier_of_codes(dtype, least):
    file = TfliteFile()
    file.move("RESHAPE", [file.input((200,), dtype, 0.5, 7), [1, 200]], (1, 200))
    Path("codes.tflite").write_bytes(file.to_bytes())
    codes = np.full(200, least, dtype)
    codes[[150, 60]] = 127, 9
    np.save("codes.npy", codes)
    assert f"largest: [150] 127, [60] 9, [0] {least}," in run("codes.tflite", "codes.npy")
    np.save("floats.npy", np.zeros(200))
    assert "the scale 0.5 and the zero point 7" in run("codes.tflite", "floats.npy", status=1)


def test_several_inputs_and_outputs():
    b = Builder()
    first, second = b.qdq(b.image(2, 3)), b.qdq(b.image(4))
    onnx.save(b.model(first, second), "two.onnx")
    np.savez("both.npz", **b.feeds)
    np.save("a.npy", b.feeds["x"])
    np.save("b.npy", b.feeds["x1"])
    assert run("two.onnx", "both.npz") == run("two.onnx", "a.npy", "b.npy")
    assert "each of the inputs ['x', 'x1']" in run("two.onnx", "a.npy", status=2)
    assert "save as .npz" in run("two.onnx", "both.npz", "-o", "y.npy", status=2)
    run("two.onnx", "both.npz", "-o", "y.npz")
    with np.load("y.npz") as saved:
        assert {name: saved[name].shape for name in saved} == {first: (2, 3), second: (4,)}


def test_profile(expected):
    assert "GMAC/s" in run("my model.onnx", "x.npy", "--profile")
    report = json.loads(run("my model.onnx", "x.npy", "--profile", "--json", "-t", "portable"))
    assert report["outputs"][0]["values"] == expected.tolist()
    layers = {layer["name"]: layer for layer in report["targets"][0]["layers"]}
    stem = layers["stem"]
    assert "gemm" in stem["kernel"] and layers["pool"]["kernel"] == "maxpool_portable"
    assert stem["gmacs"] * stem["seconds"] * 1e9 == pytest.approx(2 * 7 * 8 * 8 * 27)


def test_json_has_no_infinity():
    b = Builder()
    onnx.save(b.model(b.node("Div", b.qdq(b.image(3)), [0.0, np.inf, np.nan])), "wild.onnx")
    np.save("x.npy", np.ones(3))
    assert json.loads(run("wild.onnx", "x.npy", "--json"))["outputs"][0]["values"] == [
        None,
        0,
        None,
    ]


def test_targets_are_compared(monkeypatch):
    arguments = "my model.onnx", "x.npy", "-t", "portable", "-t", "AArch64-NEON"
    assert "the bytes agree, at every layer, on portable, aarch64-neon" in run(*arguments)
    real = Program.run

    def faulty(self, memory, inputs, outputs, only):
        real(self, memory, inputs, outputs, only)
        if self._backend.name == "aarch64-neon" and self.steps[only].label.name == "depthwise":
            self.result(only, memory, outputs)[0, 0, 0, 0] ^= 1

    monkeypatch.setattr(Program, "run", faulty)
    assert "aarch64-neon differs from portable, first at 'depthwise'" in run(*arguments, status=1)


def test_mistakes(tmp_path):
    np.save("flat.npy", np.zeros(5))
    (tmp_path / "short.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:200])
    assert "has shape (5,)" in run("my model.onnx", "flat.npy", status=1)
    assert "short.npy is not a whole .npy" in run("my model.onnx", "short.npy", status=1)
    assert "is not an ONNX model" in run("x.npy", "x.npy", status=1)
    assert "would overwrite" in run("my model.onnx", "x.npy", "-o", "x.npy", status=2)
    assert "no folder" in run("my model.onnx", "x.npy", "-o", "a/y.npy", status=2)


def test_a_models_external_data_is_not_overwritten():
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(classifier()[0], "split.onnx", **options)
    assert "would overwrite" in run("split.onnx", "x.npy", "-o", "weights", status=2)
    for _ in range(2):  # an earlier output is replaced, whatever its name
        run("split.onnx", "x.npy", "-o", "result")


def run_process(*arguments, **streams):
    command = [sys.executable, "-m", "qkern.cli", "run", *arguments]
    done = subprocess.run(command, stderr=subprocess.PIPE, timeout=300, **streams)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("piped", ["my model.onnx", "x.npy", "x.npz"])
def test_a_file_may_come_through_a_pipe(piped, expected):
    """With two targets, since a pipe cannot be read again for the second."""
    np.savez("x.npz", x=np.load("x.npy"))
    files = ["/dev/stdin", "x.npy"] if piped.endswith("onnx") else ["my model.onnx", "/dev/stdin"]
    targets = "-t", "portable,aarch64-neon"
    run_process(*files, *targets, "-o", "y.npy", input=Path(piped).read_bytes())
    np.testing.assert_array_equal(np.load("y.npy"), expected, strict=True)


@pytest.mark.parametrize("is_pipe", [True, False])
def test_standard_output_gets_the_array_and_nothing_else(is_pipe, expected):
    with open("redirected", "w+b") as file:
        stdout = subprocess.PIPE if is_pipe else file
        done = run_process("my model.onnx", "x.npy", "-o", "/dev/stdout", stdout=stdout)
        file.seek(0)
        received = io.BytesIO(done.stdout or file.read())
    np.testing.assert_array_equal(np.load(received), expected, strict=True)
    assert received.read() == b""
    assert b"float32 (2, 5)" in done.stderr

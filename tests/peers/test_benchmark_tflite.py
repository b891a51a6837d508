"""The benchmark of TFLite files runs, and tells right from wrong. Nothing depends on a time."""

import json
import os
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from tflite_models import TfliteFile, small_network
from toolbox import ROOT, run

from benchmarks import tflite_files
from benchmarks.tflite_files import Result, goals, main
from qkern.tflite._file import File, Operator


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "my $models; 'all'").mkdir()
    (folder / "a.tflite").write_bytes(small_network().to_bytes())
    return folder


def test_a_folder_is_checked_and_timed(folder, tmp_path):
    (folder / "b.TFLITE").write_bytes(small_network(dtype="uint8").to_bytes())
    (folder / "c.tflite").write_bytes(small_network(floats=True).to_bytes())
    file = TfliteFile()
    file.move("SIN", [file.input((1,), "float32")], (1,))
    (folder / "d.tflite").write_bytes(file.to_bytes())
    (folder / "notes.txt").touch()
    options = f"BENCH=--seconds 0 --threads 1 --threads 2 -t portable -o {tmp_path}"
    make = ["make", "-o", ".venv/peers.stamp", "bench", f"RUN={sys.executable} -m", options]
    run(*make, "TFLITE=" + str(folder).replace("$", "$$"), cwd=ROOT)

    results = json.loads((tmp_path / "portable-tflite.json").read_text())["results"]
    *ran, refused = results
    assert [r["oracle"] for r in ran] == ["TFLite Micro", "LiteRT reference", "TFLite Micro"]
    assert [bool(r["inexact"]) for r in ran] == [False, True, False]
    assert "(SIN)" in refused["refused"]
    for result, slack in zip(ran, [0, 1, 0], strict=True):
        assert result["distances"]["portable"] <= slack and len(result["notes"]) == slack
        assert result["distances"]["LiteRT"] < 10  # so it was given the same inputs
        assert {n: set(times) for n, times in result["seconds"].items()} == {
            n: {"qkern", "LiteRT"} for n in "12"
        }
    text = (tmp_path / "portable-tflite.md").read_text()
    assert text.count("geometric mean") == 2 and "d.tflite" in text


def test_emulated_targets_are_checked_and_not_timed(folder, tmp_path):
    words = [folder, "--check", "aarch64-dot,aarch32-neon", "-o", tmp_path]
    run(sys.executable, "-m", "benchmarks.tflite_files", *words, cwd=ROOT)
    [result] = json.loads((tmp_path / "check-tflite.json").read_text())["results"]
    assert result["distances"] == {"aarch64-dot": 0, "aarch32-neon": 0} and not result["seconds"]


def test_one_wrong_code_fails(folder, tmp_path, monkeypatch):
    def damaged(data, target, load=tflite_files._ours):
        model = load(data, target)
        return lambda inputs: [y ^ np.eye(1, y.size, dtype=y.dtype) for y in model(inputs)]

    monkeypatch.setattr(tflite_files, "_ours", damaged)
    result = CliRunner().invoke(main, [str(folder), "--check", "portable", "-o", str(tmp_path)])
    assert result.exit_code == 1 and "wrong for\n  a.tflite: portable" in result.output


def test_a_file_that_micro_cannot_run_goes_to_litert(tmp_path):
    file = TfliteFile()
    file.move("RELU_0_TO_1", [file.input((1, 50), "int8", 0.02)], (1, 50))
    (path := tmp_path / "relu").write_bytes(file.to_bytes())
    result = tflite_files.measure(path, ["portable"], 2, [], 0)
    assert (result.oracle, result.distances) == ("LiteRT reference", {"portable": 0})


def test_a_folder_without_models_is_refused(tmp_path):
    for path, message in (tmp_path, "no .tflite files"), ("", "does not exist"):
        result = CliRunner().invoke(main, [os.fspath(path)])
        assert result.exit_code == 2 and message in result.output


def test_goals_count_fully_quantized_files_that_both_run():
    def result(name, one, two, **facts):
        times = [dict(zip(("qkern", "LiteRT"), pair, strict=False)) for pair in (one, two)]
        return Result(name, seconds=dict(enumerate(times, 1)), **facts)

    results = [
        result("int8", (6, 12), (4, 6), int8=True, mobilenet_v2=True),
        result("uint8", (6, 24), (4, 20), mobilenet_v2=True),
        result("small", (8, 1), (8, 1), int8=True),
        result("dynamic range", (100, 1), (100, 1), fully_quantized=False),
        result("ours alone", (1,), (2,)),
        Result("refused", "why"),
    ]
    assert [(g.name, g.value, g.limit, g.met) for g in goals(results, "x86_64-avx2")] == [
        ("mean over LiteRT", pytest.approx(1), 1.7, False),
        ("worst over LiteRT", 0.125, 1, False),
        ("int8: over LiteRT", pytest.approx(2), 1.8, True),
        ("int8: gain from a second thread", pytest.approx(1.5), 1.75, False),
        ("uint8: gain from a second thread", pytest.approx(1.5), 1.2, True),
        ("worst gain from a second thread", 0.5, 0.97, False),
    ]
    assert [goal.limit for goal in goals(results, "x86_64-avx512vnni")] == [1.25, 0.9]
    assert not list(goals(results, "x86_64-sse2"))


def test_mobilenet_v2_is_known_by_its_operators():
    def file(**counts):
        counts |= {"DEPTHWISE_CONV_2D": 17, "ADD": 10}
        operators = [Operator(name, [], [], {}) for name, n in counts.items() for _ in range(n)]
        return File([], [], [], operators, 0)

    assert tflite_files.is_mobilenet_v2(file(CONV_2D=36))
    assert tflite_files.is_mobilenet_v2(file(CONV_2D=35, FULLY_CONNECTED=1, QUANTIZE=2))
    assert not tflite_files.is_mobilenet_v2(file(CONV_2D=38))  # DeepLab, which is built on it

"""Pretrained transformers, as they are published and as ONNX Runtime quantizes them."""

import json
import sys

import numpy as np
import pytest
from toolbox import ROOT, make, qkern_command, run

import qkern
from benchmarks import footprint
from benchmarks.encoder_files import PUBLISHED, error, onnx_file, samples, tokens
from qkern._backends.native import runs_natively


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *(("minilm", form) for form in (PUBLISHED, "dynamic", "qdq", "qoperator", "qdq-all")),
        ("dinov2", "dynamic"),
    ],
)
def test_the_error_is_that_of_onnx_runtimes_exact_mode(name, form):
    path, examples = onnx_file(name, form), samples(name)
    exact, theirs = (
        [session.run(None, feeds)[0] for feeds in examples]
        for session in map(footprint.session, (onnx_file(name), path))
    )
    model = qkern.load(path)
    assert error([model.run(feeds)[0] for feeds in examples], exact) <= 1.15 * error(theirs, exact)


@pytest.mark.parametrize("form", [PUBLISHED, "qdq-all"])
def test_the_bytes_are_the_same_on_every_target(form, threads):
    path, feeds, results = onnx_file("minilm", form), tokens("minilm", length=21), set()
    names = [name for name in qkern.targets() if runs_natively(name)]
    for count, name in enumerate([*names, "aarch32-neon", "aarch64-i8mm"], 1):
        threads(count)
        with qkern.target(name):
            results.add(qkern.load(path).run(feeds)[0].tobytes())
    assert len(results) == 1


def test_minilm_compiles_for_a_fixed_length(tmp_path):
    path = onnx_file("minilm", PUBLISHED)
    shapes = [word for x in qkern.load(path).inputs for word in ("--shape", f"{x.name}=1x32")]
    qkern_command("compile", path, "-o", tmp_path, *shapes)
    make(tmp_path)
    assert "the bytes agree" in run(tmp_path / "qkern_check", "--runs", 1)


def test_the_benchmark_reports_each_length(tmp_path):
    words = "-f", "minilm-dynamic", "--seconds", 0, "-t", qkern.load(onnx_file("minilm")).target
    printed = run(sys.executable, "-m", "benchmarks.encoders", *words, "-o", tmp_path, cwd=ROOT)
    [report] = tmp_path.glob("*-encoders.json")
    results = json.loads(report.read_text())["results"]
    assert [result["input"] for result in results][::4] == ["12 tokens", "512 tokens"]
    assert (
        np.all([[*result["milliseconds"].values()] for result in results])
        and "over exact" in printed
    )

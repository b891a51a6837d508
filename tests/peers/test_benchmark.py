"""The benchmark runs, and tells right results from wrong. Nothing here depends on a time."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from toolbox import ROOT, gcc, run

from benchmarks import machine, networks, problems, real_layers
from benchmarks.contenders import ours
from benchmarks.goals import goals
from benchmarks.results import Result, Row, race
from benchmarks.sections import SECTIONS
from qkern._backends.native import best_target
from qkern._build.targets import TARGETS
from qkern.cli._workloads import linear


def test_every_section_runs_and_is_reported(tmp_path):
    rows = ["3x3, 64 to 64, at 56", "7x7/2*224", "depthwise 3x3, 576", "linear 8 x", "stem", "add"]
    rows += ["hardswish", "sigmoid", "pool", "pad", "quantize", "16 to 16", "1x1*38: batch"]
    rows += ["resnet50: 1x1/2, 1024"]
    words = [word for row in rows for word in ("-l", row)]
    run(sys.executable, "-m", "benchmarks", "--seconds", 0, "-o", tmp_path, *words, cwd=ROOT)
    file = min(tmp_path.glob("*.json"))
    report = json.loads(file.read_text())
    assert set(report["sections"]) | {"threads"} == set(SECTIONS)  # that one needs two CPUs
    assert report["peak_gmacs"] > 0
    assert len(report["sections"]["operators"]) == 7
    for section in ("layers", "trained", "real", "chains"):
        for row in report["sections"][section]:
            assert {"qkern", "qnnpack", "xnnpack", "ort-exact", "ort-default"} <= set(
                row["results"]
            )
            assert row["results"]["qkern"]["differing"] == 0
            # Had a peer been given another problem than ours, nearly all would be wrong.
            assert all(result["wrong"] < 0.7 for result in row["results"].values())
    for section in ("layers", "zero-points", "worst-case"):
        assert all(row["results"]["ort-exact"]["exact"] for row in report["sections"][section])
    assert "## Goals" in file.with_suffix(".md").read_text()
    assert file.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("network", real_layers.LAYERS)
def test_real_layers_have_the_shapes_that_name_them(network):
    shapes = real_layers.LAYERS[network]
    assert len(set(shapes.values())) == len(shapes)
    for name, shape in shapes.items():
        problem = real_layers.problem(network, name)
        uniform = shape.random_input(np.random.default_rng(0))
        assert problem.weight.codes.shape == shape.weight_shape
        assert problem.x.codes.shape == uniform.codes.shape
        counts = np.bincount(problem.x.codes.ravel(), minlength=256)
        assert counts.max() > 3 * counts.mean() and np.count_nonzero(counts) > 16


def test_mobilenet_v2_knows_a_cat_and_an_espresso():
    state = load_file(hf_hub_download(networks.MOBILENET_V2, "model.safetensors"))
    features = networks.mobilenet_v2()(torch.from_numpy(networks.photographs()[:2])).clamp(0, 6)
    logits = features.mean((2, 3)) @ state["classifier.weight"].T + state["classifier.bias"]
    assert logits.argmax(1).tolist() == [285, 967]


def test_a_wrong_contender_is_marked(threads):
    right = ours(problems.chain([linear(50, 64, 40)], problems.gaussian))

    def damaged(count, steps):
        codes = right.expected.astype(int)
        codes.flat[:count] += steps
        return replace(right, codes=lambda _: codes)

    contenders = {
        "qkern": right,
        "tie": damaged(1, 1),
        "far": damaged(1, 2),
        "many": damaged(99, 1),
    }
    verdicts = {name: result.exact for name, result in race("", contenders, 0).results.items()}
    assert verdicts == {"qkern": True, "tie": True, "far": False, "many": False}


def test_goals_compare_with_the_fastest_peer_of_each_layer():
    def row(*seconds):
        peers = zip(("qkern", "xnnpack", "ort-exact", "fbgemm"), seconds, strict=True)
        return Row("", {name: Result(s, 0, name != "fbgemm", 0, 0) for name, s in peers}, 1)

    rows = {"others": [row(1, 8, 9, 2), row(2, 3, 1, 1.5)]}
    found = list(goals(rows, "x86_64-avx2"))
    assert [goal.value for goal in found] == pytest.approx([1, 2, 0.5])
    assert [goal.met for goal in found] == [False, True, False]
    assert [goal.limit for goal in goals(rows, "x86_64-avx512vnni")] == [1]
    [real] = goals({"real": rows["others"]}, "x86_64-avx2")
    assert (real.value, real.limit) == (pytest.approx(1), 1.15)


@pytest.mark.skipif("vnni" not in best_target(), reason="only a CPU with VNNI is held")
def test_peers_that_are_said_to_be_held_to_avx2_saturate(tmp_path):
    words = ["-s", "layers", "-l", "32 x 384", "-p", "ort-default", "--seconds", 0, "-o", tmp_path]
    run(sys.executable, "-m", "benchmarks", *words, cwd=ROOT)
    held, free = (
        json.loads((tmp_path / f"{target}.json").read_text())
        for target in ("x86_64-avx2", best_target())
    )

    def saturates(report):
        return not report["sections"]["layers"][0]["results"]["ort-default"]["exact"]

    assert saturates(held) == ("Every peer" in held["peers_held"])
    assert not saturates(free) and not free["peers_held"]


def test_memory_that_a_call_frees_again_is_counted():
    assert 19 << 20 < machine.memory_growth(lambda: np.ones(20 << 20, np.uint8).sum()) < 25 << 20


@pytest.mark.parametrize("name", [name for name in TARGETS if name != "portable"])
def test_the_peak_loop_assembles_for_every_host(name, tmp_path):
    (tmp_path / "peak.c").write_text(machine.peak_source(name))
    run(gcc(TARGETS[name].architecture), "-O2", "-c", "peak.c", cwd=tmp_path)

"""The sweep of odd shapes runs, and tells right results from wrong. No time is judged."""

import json
import sys
from dataclasses import replace

import pytest
from toolbox import ROOT, run

import qkern
from benchmarks.sweep import layers
from benchmarks.sweep.__main__ import CASES, is_wrong
from benchmarks.sweep.case import Case, measure
from qkern._backends.native import best_target

ONE_OF_EACH_KIND = (
    *("conv 1x7", "conv 3, 1x80", "depthwise 3x3, 1x7x", "transposed conv 16/8", "linear 20000x"),
    *("matmul 12x", "to 24x24", "max pool 2x2/2, 1024x", "transpose 1x84x", "along 1, 256x"),
    *("nearest to 8x8", "pad, replicate", "concat 3 of", "mul 8x", "quantize 64x"),
    *("mean along 0", "maximum along 0, 80x", "arg max along 1, 16x", "hardswish", "dequantize 1x"),
)


def test_each_kind_of_case_runs_and_is_reported(tmp_path):
    words = [word for name in ONE_OF_EACH_KIND for word in ("-c", name)]
    words += ["--seconds", 0, "--target", best_target(), "-o", tmp_path]
    run(sys.executable, "-m", "benchmarks.sweep", *words, cwd=ROOT)
    file = tmp_path / f"{best_target()}-sweep.json"
    report = json.loads(file.read_text())
    assert len(report["rows"]) == len(ONE_OF_EACH_KIND)
    ratios = []
    for row in report["rows"]:
        ours, *theirs = row["results"].values()
        assert row["notes"]["checked by"] == "reference" and ours["differing"] == 0
        assert all(result["exact"] for result in theirs)  # so both had the same problem
        ratios.append(min(result["seconds"] for result in theirs) / ours["seconds"])
    assert ratios == sorted(ratios) and report["goals"][0]["value"] == ratios[0]
    assert "## Goals" in file.with_suffix(".md").read_text()


def test_cases_have_names_of_their_own():
    assert len({case.name for case in CASES}) == len(CASES)


@pytest.mark.parametrize(
    ("reference_cost", "steps", "wrong"),
    [(0, 0, False), (0, 1, True), (10**12, 0, False), (10**12, 4, True)],
)
def test_a_wrong_code_is_found_with_the_reference_and_without(reference_cost, steps, wrong):
    def make(rng):
        problem = layers.linear(50, 64, 40).make(rng)
        y = problem.ours()
        y.codes[0, 0] ^= steps
        damaged = qkern.QTensor(y.codes, y.scale, y.zero_point)
        return replace(problem, ours=lambda: damaged, reference_cost=reference_cost)

    assert is_wrong(measure(Case("", make), 0)) == wrong

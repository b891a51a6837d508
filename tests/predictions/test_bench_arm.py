"""`make bench-arm`, on a file that the test builds."""

import json
import sys

import pytest
from tflite_models import small_network
from toolbox import ROOT, attempt, run

LAYER = "1x1, 144 to 24, at 56"
MACS = 56 * 56 * 144 * 24


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two words")
    (folder / "net.TFLITE").write_bytes(small_network().to_bytes())
    (folder / "net2.tflite").write_bytes(b"no model")
    options = ["--core=neoverse-n1", "--core=cortex-a57", "--only=net", f"--only={LAYER}"]
    text = run(sys.executable, "-m", "benchmarks.arm", folder, *options, "-o", folder, cwd=ROOT)
    assert text.strip() == (folder / "arm.md").read_text().strip()
    return text, json.loads((folder / "arm.json").read_text())


def test_the_report_says_what_it_is(report):
    text, data = report
    assert "**predictions**" in text and "### net on neoverse-n1" in text
    assert list(data["Models"]) == ["net"] and list(data["Layers"]) == [LAYER]


@pytest.mark.parametrize(
    ("core", "contenders", "ceiling", "target"),
    [
        ("neoverse-n1", ["qkern", "xnnpack"], 32, "aarch64_dot"),
        ("cortex-a57", ["qkern"], 8, "aarch32_neon"),
    ],
)
def test_a_layer_takes_a_little_longer_than_its_multiplies(
    report, core, contenders, ceiling, target
):
    """The peer could not, if it had taken the core for one without dot products."""
    found = report[1]["Layers"][LAYER][core]
    assert sorted(found) == contenders
    for prediction in found.values():
        assert 0.97 < prediction["cycles"] / (MACS / ceiling) < 3
        assert sum(place["share"] for place in prediction["shares"]) == pytest.approx(1)
    first = found["qkern"]["shares"][0]
    assert first["function"].startswith("gemm_tflite") and first["function"].endswith(target)
    assert first["part"] == "main loop"


@pytest.mark.parametrize(
    ("words", "cause"), [(["--only=nothing"], "no file or layer"), (["nowhere"], "does not exist")]
)
def test_nothing_to_run_is_an_error(words, cause):
    done = attempt(sys.executable, "-m", "benchmarks.arm", *words, cwd=ROOT)
    assert done.returncode == 2 and cause in done.stderr

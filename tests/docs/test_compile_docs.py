"""The commands and the program of docs/compile.md work as they are written."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from tflite_models import small_network
from toolbox import ROOT, attempt, emulator, make, qkern_command, run

import qkern

PAGE = (ROOT / "docs/compile.md").read_text(encoding="utf-8")
KEPT = "HOME", "XDG_CACHE_HOME", "QKERN_CACHE", "CC"  # which lead to the built library


def blocks(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))


@pytest.fixture
def scores(tmp_path):
    """What the page's program must print. Its files are put in place."""
    (tmp_path / "net.tflite").write_bytes(small_network().to_bytes())
    (tmp_path / "main.c").write_text(blocks("c"))
    model = qkern.load(tmp_path / "net.tflite")
    (codes,), (scale, zero_point) = (
        model.run(np.zeros((1, 8, 8, 3), np.int8)),
        model.quantizations["scores"],
    )
    values = (codes[0].astype(np.float32) - np.float32(zero_point)) * np.float32(scale)
    return [f"{value:f}" for value in values]


def test_the_readme_has_the_pages_three_commands():
    commands = "".join(blocks("sh").splitlines(keepends=True)[:3])
    assert f"```sh\n{commands}```" in (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_three_commands_make_a_checked_arm_program(scores, tmp_path):
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment |= {k: os.environ[k] for k in KEPT if k in os.environ}
    printed = run("sh", "-ec", blocks("sh"), cwd=tmp_path, env=environment)
    assert "target aarch64-dot" in printed and "net: the bytes agree" in printed
    assert printed.splitlines()[-len(scores) :] == scores

    check = tmp_path / "build/net/qkern_check"
    assert run(*emulator("aarch64", "cortex-a53"), check).startswith("target portable")
    options = set(re.findall(r"--\w+", attempt(*emulator("aarch64"), check, "--help").stdout))
    assert options == set(re.findall(r"^\| `(--\w+)", PAGE, re.MULTILINE))


@pytest.mark.slow
def test_a_cmake_project_takes_two_folders(scores, tmp_path):
    """The other folder lacks the page's targets, and is linked first."""
    (tmp_path / "other.tflite").write_bytes(small_network(dtype="uint8", floats=True).to_bytes())
    qkern_command("compile", tmp_path / "other.tflite", "-t", "portable", "-o", tmp_path / "other")
    targets = "x86_64-sse2,aarch64-neon"
    qkern_command("compile", tmp_path / "net.tflite", "-t", targets, "-o", tmp_path / "build/net")
    (tmp_path / "other.c").write_text(
        '#include <stdlib.h>\n#include "other.h"\n'
        "__attribute__((constructor)) static void use(void) {\n"
        "  static float x[OTHER_INPUT0_ELEMENTS], y[OTHER_OUTPUT0_ELEMENTS];\n"
        "  other_model *m;\n"
        "  if (other_create(NULL, &m)) abort();\n"
        "  if (other_run(m, (const void *[]){x}, (void *[]){y})) abort();\n"
        "}\n"
    )
    project = blocks("cmake").replace("PRIVATE", "PRIVATE qkern::other")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(app C)\nadd_subdirectory(other)\n"
        f"{project}target_sources(main PRIVATE other.c)\n"
    )
    run("cmake", "-S", tmp_path, "-B", tmp_path / "out")
    make(tmp_path / "out")
    assert run(tmp_path / "out/main").splitlines() == scores

"""Runs the code of docs/elementwise.md and docs/custom-layer.md."""

import os
import re
import shlex
import shutil
import sys

from toolbox import ROOT, SOURCES, run


def blocks(page):
    """The language, the code, and the path on the line before it, if there is one."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    found = re.findall(r"(?:^`(\S+)`\n\n)?^```(\w+)\n(.*?)^```", text, re.M | re.S)
    return [(language, code, path) for path, language, code in found]


def test_the_reference():
    found = blocks("elementwise.md")
    names = {}
    exec("".join(code for language, code, _ in found if language == "python"), names)
    assert "layer" in names
    (example,) = (code for language, code, _ in found if language == "c")
    run(
        "gcc",
        "-xc",
        "-fsyntax-only",
        "-Wall",
        "-Werror",
        f"-I{SOURCES.include}",
        "-",
        input=example,
    )


def test_a_layer_as_a_table():
    names = {}
    exec(blocks("custom-layer.md")[0][1], names)
    assert names["y"].shape == (1000,)


def test_a_layer_as_a_new_recipe(tmp_path):
    for folder in ("cli", "codegen", "generated", "runtime", "templates"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for package in ("cli", "codegen"):  # what an editable install arranges
        (tmp_path / "runtime/qkern" / package).symlink_to(tmp_path / package)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "runtime")}}

    printed = []
    for language, code, path in blocks("custom-layer.md")[1:]:
        if path:
            assert not (tmp_path / path).exists()
            (tmp_path / path).write_text(code)
        elif language == "sh":
            commands = map(shlex.split, code.splitlines())
            printed += [run(sys.executable, "-m", "qkern.cli", *c[1:], **options) for c in commands]
        else:
            printed.append(run(sys.executable, "-c", code + "print('ran')", **options))

    _, assembly, verdict, example = printed
    assert len(list(tmp_path.glob("generated/*/distance_*.S"))) == 4
    assert "uabd" in assembly
    assert "passed" in verdict
    assert example == "ran\n"

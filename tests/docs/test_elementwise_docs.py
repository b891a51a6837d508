"""Runs the code of docs/elementwise.md and docs/custom-layer.md."""

import re
import shlex
import shutil
import sys

import numpy as np
import pytest
from toolbox import ROOT, SOURCES, copy_checkout, run

from qkern._build.cache import native_library
from qkern._build.toolchain import LIBRARY_NAME
from qkern._reference import elementwise as reference
from qkern._reference.conv import centered
from qkern._verify.suites.elementwise import operand

PRINT_HARDSWISH = """
#include <stdio.h>

int main(void) {
  uint8_t codes[256], results[256];
  for (int i = 0; i < 256; i++) codes[i] = (uint8_t)i;
  qkern_tensor x = {codes, 1, 1, 1, 256, QKERN_UINT8, 0.03125f, 128};
  qkern_tensor y = {results, 1, 1, 1, 256, QKERN_UINT8, 0.015625f, 25};
  if (hardswish(&x, &y) != QKERN_OK) return 1;
  for (int i = 0; i < 256; i++) printf("%d\\n", results[i]);
}
"""


def blocks(page):
    """The language, the code, and the path on the line before it, if there is one."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    found = re.findall(r"(?:^`(\S+)`\n\n)?^```(\w+)\n(.*?)^```", text, re.M | re.S)
    return [(language, code, path) for path, language, code in found]


def test_the_python_examples_follow_the_pages_formulas():
    names = {}
    exec("".join(code for kind, code, _ in blocks("elementwise.md") if kind == "python"), names)
    image, gate, excited, total = (operand(names[n]) for n in ("image", "gate", "excited", "total"))
    np.testing.assert_array_equal(excited[0], reference.mul(image, gate, 0.03, 128))
    np.testing.assert_array_equal(total[0], reference.add(image, excited, 0.03, 0))
    assert len(np.unique(total[0])) > 50

    x, weight = np.random.default_rng(1).normal(size=(9, 4)).astype(np.float32), names["weight"]
    filters, bias = centered(weight.codes, weight.zero_point), [0.5, 0, -0.5]
    expected = reference.dynamic_linear(x, filters, weight.scale, bias, (0, np.inf), per_row=True)
    np.testing.assert_array_equal(names["layer"](x), expected)
    np.testing.assert_allclose(expected, np.maximum(x[:, :3] + bias, 0), atol=0.02)


def test_the_c_example_follows_the_pages_formula(tmp_path):
    (example,) = (code for language, code, _ in blocks("elementwise.md") if language == "c")
    source, program = tmp_path / "example.c", tmp_path / "example"
    source.write_text(example + PRINT_HARDSWISH)
    library = shutil.copy(native_library(), tmp_path / LIBRARY_NAME)
    options = ["-Wall", "-Werror", f"-I{SOURCES.include}", f"-Wl,-rpath,{tmp_path}"]
    run("gcc", *options, source, library, "-o", program)
    expected = reference.activation("hardswish", (np.uint8(range(256)), 1 / 32, 128), 1 / 64, 25)
    assert list(map(int, run(program).split())) == expected.tolist()


def test_a_layer_as_a_table():
    names = {}
    exec(blocks("custom-layer.md")[0][1], names)
    x = names["x"].dequantize().astype(np.float64)
    mish = x * np.tanh(np.logaddexp(0, x))
    np.testing.assert_allclose(names["y"].dequantize(), mish, rtol=0, atol=0.0101)  # half a step


@pytest.mark.slow
def test_a_layer_as_a_new_recipe(tmp_path):
    options = copy_checkout(tmp_path)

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

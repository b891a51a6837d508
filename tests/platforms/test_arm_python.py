"""The package itself, ctypes and all, in Debian's ARM builds of Python and NumPy."""

import json

import pytest
from toolbox import gcc, lay_out_package, operator_digests, run

from benchmarks import debian_python
from qkern._build.toolchain import build_library


@pytest.mark.parametrize(
    ("debian", "architecture", "cpu", "expected"),
    [
        ("arm64", "aarch64", "cortex-a76", ["aarch64", 8, "aarch64-dot"]),
        ("armhf", "aarch32", "cortex-a7", ["armv7l", 4, "aarch32-neon"]),
    ],
)
def test_every_operator_gives_the_same_bytes_as_here_in_any_float_mode(
    debian, architecture, cpu, expected, tmp_path
):
    build_library([gcc(architecture)], architecture, tmp_path / "libqkern.so")
    lay_out_package(tmp_path, tmp_path / "libqkern.so")
    python = debian_python.python(debian, cpu)
    found = json.loads(run(*python, tmp_path / "every_operator.py"))
    assert found == [*expected, operator_digests()]
    assert run(*python, tmp_path / "float_modes.py") == "4 modes\n"

"""The package itself, ctypes and all, in Debian's ARM builds of Python and NumPy."""

import json
import shutil
import sys

import debian_python
import pytest
from toolbox import ROOT, SOURCES, built_library, run

SCRIPT = ROOT / "tests/every_operator.py"


@pytest.fixture(scope="module")
def digests_here():
    return json.loads(run(sys.executable, SCRIPT))[-1]


@pytest.mark.parametrize(
    ("debian", "architecture", "cpu", "expected"),
    [
        ("arm64", "aarch64", "cortex-a76", ["aarch64", 8, "aarch64-dot"]),
        ("armhf", "aarch32", "cortex-a7", ["armv7l", 4, "aarch32-neon"]),
    ],
)
def test_every_operator_gives_the_same_bytes_as_here(
    debian, architecture, cpu, expected, digests_here, tmp_path_factory, tmp_path
):
    package = tmp_path / "qkern"  # laid out as a wheel is
    shutil.copytree(ROOT / "runtime/qkern", package)
    for folder in (SOURCES.generated, SOURCES.include, SOURCES.src):
        (package / folder.name).symlink_to(folder)
    shutil.copy(built_library(tmp_path_factory, architecture) / "libqkern.so", package)
    script = shutil.copy(SCRIPT, tmp_path)
    assert json.loads(run(*debian_python.python(debian, cpu), script)) == [*expected, digests_here]

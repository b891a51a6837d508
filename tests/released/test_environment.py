"""Every released environment variable is still obeyed."""

import os
import platform
import sys

import pytest
from toolbox import attempt

FOREIGN = "aarch64-neon" if platform.machine() == "x86_64" else "x86_64-sse2"
LAYER = "-c", "import qkern; print(qkern.Linear(qkern.quantize([[1.0]])).target)"
ANALYZE = "-m", "qkern.cli", "analyze", "-t", "aarch64-dot", "--only", "gemm_6x16*"


def python(arguments, **variables):
    return attempt(sys.executable, *arguments, env=os.environ | variables)


def test_qkern_target():
    assert python(LAYER, QKERN_TARGET="portable").stdout == "portable\n"


def test_qkern_timeout():
    assert "QKERN_TIMEOUT" in python(LAYER, QKERN_TARGET=FOREIGN, QKERN_TIMEOUT="soon").stderr


def test_llvm_mca():
    assert "no-such-mca" in python(ANALYZE, LLVM_MCA="no-such-mca").stderr


@pytest.mark.parametrize(("name", "below"), [("QKERN_CACHE", ""), ("XDG_CACHE_HOME", "qkern")])
def test_cc_and_the_cache_folder(name, below, tmp_path):
    """A checkout builds its library in the cache. A compiler that fails keeps that quick."""
    compiler, cache = tmp_path / "compiler", tmp_path / "cache"
    compiler.write_text("#!/bin/sh\necho chosen by CC >&2\nexit 1\n")
    compiler.chmod(0o755)
    variables = {"CC": f"'{compiler}'", "QKERN_CACHE": "", name: str(cache)}
    assert "chosen by CC" in python(LAYER, **variables).stderr
    assert (cache / below).is_dir()

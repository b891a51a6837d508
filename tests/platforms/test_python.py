"""The Python package on Windows, and on a big-endian CPU."""

import json
import re
import shutil

import pytest
import wine
from toolbox import ROOT, SOURCES, lay_out_package, operator_digests, run

from benchmarks import debian_python
from qkern._backends.native import best_target
from qkern._build.toolchain import build_library, compile_flags

THREADS = """
import ctypes, os
import numpy as np
import qkern
from qkern._backends.native import library

def threads():
    snapshot = ctypes.c_void_p(ctypes.windll.kernel32.CreateToolhelp32Snapshot(4, 0))
    entry, count = (ctypes.c_uint32 * 7)(28), 0  # a THREADENTRY32, whose fourth word is the owner
    while ctypes.windll.kernel32.Thread32Next(snapshot, entry):
        count += entry[3] == os.getpid()
    return count

rng = np.random.default_rng(0)
layer = qkern.Linear(qkern.QTensor(rng.integers(-128, 128, (256, 256), np.int8), 0.01, 0))
x = qkern.QTensor(rng.integers(0, 256, (512, 256), np.uint8), 0.1, 100)
assert library().qkern_num_threads() == os.cpu_count()
qkern.set_num_threads(1)
expected, before = layer.accumulate(x), threads()
qkern.set_num_threads(3)
assert all(np.array_equal(layer.accumulate(x), expected) for _ in range(200))
print(threads() - before)
"""


@pytest.mark.parametrize("compiler", wine.COMPILERS)
def test_pip_installs_it_on_windows(compiler, tmp_path_factory, tmp_path):
    source, site, complaints = tmp_path / "source", tmp_path / "a site", []
    unwanted = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__", "tests")
    shutil.copytree(ROOT, source, ignore=unwanted)

    def python(*words, **variables):
        variables |= {"PYTHONPATH": wine.path(site), "cwd": tmp_path}
        done = wine.attempt(tmp_path_factory, wine.python(), *words, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    relay = tmp_path / "a relay", wine.prefix(tmp_path_factory), complaints
    with wine.relayed(wine.COMPILERS[compiler], *relay) as command:
        offline = "--no-deps", "--no-index", "--no-build-isolation"
        python("-m", "pip", "install", *offline, "--target=a site", "./source", CC=command)
    assert complaints == []
    imports = run("llvm-readobj-19", "--coff-imports", site / "qkern/qkern.dll")
    assert set(re.findall(r"name: (\S+)", imports.lower())) == {"kernel32.dll", "msvcrt.dll"}

    found = json.loads(python(wine.path(ROOT / "tests/support/every_operator.py")))
    assert found == ["AMD64", 8, best_target(), operator_digests()]
    assert python("-c", THREADS) == "2\n"
    assert best_target() in python("-m", "qkern.cli", "targets")
    for _ in range(2):
        python("-m", "qkern.cli", "generate", "-t", "x86_64-sse2", "-o", "kernels")
    for file in (SOURCES.generated / "x86_64-sse2").iterdir():
        assert (tmp_path / "kernels/x86_64-sse2" / file.name).read_bytes() == file.read_bytes()


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_clang_for_msvc_takes_our_flags(architecture, tmp_path):
    """Microsoft's headers and libraries are not here, so this stops at a kernel."""
    compiler = ["clang-19", f"--target={architecture}-pc-windows-msvc"]
    kernel = next(SOURCES.generated.glob(f"{architecture}-*/flip_*.S"))
    run(*compiler, *compile_flags(compiler), "-Werror", "-c", kernel, "-o", tmp_path / "kernel.o")
    source = '#include "qkern.h"\nsize_t qkern_num_threads(void) { return 1; }'
    flags = [*compile_flags(compiler), "-Werror", *SOURCES.include_flags(), "-xc", "-S", "-o-", "-"]
    assert "/EXPORT:qkern_num_threads" in run(*compiler, *flags, input=source)


def test_a_big_endian_python_gives_the_same_bytes_in_any_float_mode(tmp_path):
    build_library(["s390x-linux-gnu-gcc"], "other", tmp_path / "libqkern.so")
    lay_out_package(tmp_path, tmp_path / "libqkern.so")
    python = debian_python.python("s390x", "max")
    found = json.loads(run(*python, tmp_path / "every_operator.py"))
    assert found == ["s390x", 8, "portable", operator_digests()]
    assert run(*python, tmp_path / "float_modes.py") == "3 modes\n"

"""What this machine is, the most that it can multiply, and how much memory a call takes."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path

from qkern._build.toolchain import host_compiler, run
from qkern.cli._timing import Timed, interleave

# Each target's fastest multiply, the products that one makes, and what the assembler must be told.
# `n` is one of sixteen destinations, so that none waits for another.
_MULTIPLIES = {
    "x86_64-sse2": ("pmaddwd %xmm{n}, %xmm{n}", 8, ""),
    "x86_64-avx2": ("vpmaddubsw %ymm{n}, %ymm{n}, %ymm{n}", 32, ""),
    "x86_64-avxvnni": ("{{vex}} vpdpbusd %ymm{n}, %ymm{n}, %ymm{n}", 32, ""),
    "x86_64-avx512vnni": ("vpdpbusd %zmm{n}, %zmm{n}, %zmm{n}", 64, ""),
    "aarch32-neon": ("vmull.s8 q{low}, d0, d1", 8, ".fpu neon"),
    "aarch64-neon": ("smull v{high}.8h, v0.8b, v1.8b", 8, ""),
    "aarch64-dot": ("sdot v{high}.4s, v0.16b, v1.16b", 16, ".arch armv8.4-a+crc"),
    "aarch64-i8mm": ("smmla v{high}.4s, v0.16b, v1.16b", 32, ".arch armv8.6-a+crc"),
}
_TRIPS, _COPIES = 4000, 4
_PACKAGES = ("numpy", "torch", "onnxruntime", "ai-edge-litert", "tflite-micro")


def compile_c(text: str, folder: str) -> str:
    """The path of a shared library."""
    source, library = Path(folder, "helper.c"), Path(folder, "helper.so")
    source.write_text(text)
    run([*host_compiler(), "-O2", "-shared", "-fPIC", source, "-o", library])
    return str(library)


def load_c(text: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        return ctypes.CDLL(compile_c(text, folder))


def peak_source(target: str) -> str:
    """C for `void peak(void)`. It writes only registers that a call may destroy."""
    instruction, _, directive = _MULTIPLIES[target]
    body = [instruction.format(n=n, high=16 + n, low=8 + n % 8) for n in range(16)] * _COPIES
    text = "\\n".join([directive, *body])
    leave = '__asm__ volatile("vzeroupper");' if "avx" in target else ""
    return f"""void peak(void) {{
      for (int i = 0; i < {_TRIPS}; i++) __asm__ volatile("{text}");
      {leave}
    }}"""


def peak_gmacs(target: str, seconds: float) -> float | None:
    """The rate of the multiply instruction alone, with no loads and no widening of its results.

    Only an algorithm that saves multiplies, such as Winograd's, can pass it.
    """
    if target not in _MULTIPLIES:
        return None
    fastest = min(interleave([Timed(load_c(peak_source(target)).peak)], seconds)[0])
    return _TRIPS * _COPIES * 16 * _MULTIPLIES[target][1] / fastest / 1e9


def memory_growth(call: Callable[[], object]) -> int | None:
    """The most bytes that `call` adds to the resident set. None without Linux and glibc."""
    try:
        ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except (OSError, AttributeError):
        return None
    before = _resident("VmRSS")
    call()
    return _resident("VmHWM") - before


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe() -> dict[str, object]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {"cpu": _cpu_name(), "cpus": usable_cpus(), "versions": versions}


def _cpu_name() -> str:
    with suppress(OSError):
        find = partial(re.search, string=Path("/proc/cpuinfo").read_text())
        if found := find(r"model name\s*: (.*)") or find(r"(CPU part\s*: .*)"):
            return " ".join(found[1].split())
    return platform.processor() or platform.machine()

"""Holds the peers to AVX2 on a CPU with VNNI, so that one machine measures both."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import click

from qkern._native import best_target

from . import machine

AVX2 = "x86_64-avx2"
_SWITCHES = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}
_ALL_HELD = "This CPU has VNNI. Every peer is held to AVX2: CPUID hides the rest from it."
_SOME_HELD = (
    "This CPU has VNNI. FBGEMM, oneDNN and PyTorch's own kernels are held to AVX2; "
    "ONNX Runtime and XNNPACK have no such switch, and use VNNI."
)


def run_first_unless_named(module: str, target: str) -> None:
    """Runs this command as AVX2. That takes a process, since peers choose instructions once."""
    source = click.get_current_context().get_parameter_source("target")
    if "vnni" in target and source is click.core.ParameterSource.DEFAULT:
        again = [sys.executable, "-m", module, *sys.argv[1:], "--target", AVX2]
        if status := subprocess.call(again):
            raise SystemExit(status)


def hold_peers(target: str) -> str | None:
    """Call it before any peer has run. Says which are held, if any need to be."""
    if target != AVX2 or "vnni" not in best_target():
        return None
    os.environ.update(_SWITCHES)
    if sys.platform != "linux":
        return _SOME_HELD
    library = machine.load_c(Path(__file__).with_suffix(".c").read_text())
    return _ALL_HELD if library.hide_all_but_avx2() else _SOME_HELD

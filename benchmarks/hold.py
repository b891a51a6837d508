"""Holds the peers to the instructions of an older target, so that one CPU measures several."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import click

from qkern._backends.native import best_target

from . import machine

AVX2 = "x86_64-avx2"
_SOURCE = Path(__file__).with_suffix(".c")
_ONEDNN_LIMITS = {AVX2: "AVX2", "x86_64-avxvnni": "AVX2_VNNI"}
_SWITCHES = {"FBGEMM_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
_ALL_HELD = "Every peer is held to the instructions of {}: CPUID hides this CPU's newer ones."
_SOME_HELD = (
    "FBGEMM, oneDNN and PyTorch's own kernels are held to the instructions of {}. "
    "ONNX Runtime and XNNPACK have no such switch, and use this CPU's newer ones."
)


def run_as_avx2_first(module: str, target: str) -> None:
    """Runs this command as AVX2. That takes a process, since peers choose instructions once."""
    source = click.get_current_context().get_parameter_source("target")
    if "vnni" in target and source is click.core.ParameterSource.DEFAULT:
        again = [sys.executable, "-m", module, "--target", AVX2, *sys.argv[1:]]
        if status := subprocess.call(again):
            raise SystemExit(status)


def hold_peers(target: str) -> str | None:
    """Call it before any peer has run. Says which are held, if any need to be."""
    if not _is_older(target):
        return None
    os.environ.update(_SWITCHES, ONEDNN_MAX_CPU_ISA=_ONEDNN_LIMITS[target])
    source = _SOURCE.read_text()
    hidden = sys.platform == "linux" and machine.load_c(source).hide_all_but_avx2(target != AVX2)
    return (_ALL_HELD if hidden else _SOME_HELD).format(target)


def library_for_child(target: str, folder: str) -> str:
    """A new program sees the whole CPU again. This is what it must load to be held, or ""."""
    needed = _is_older(target) and sys.platform == "linux"
    return machine.compile_c(_SOURCE.read_text(), folder) if needed else ""


def _is_older(target: str) -> bool:
    return target in _ONEDNN_LIMITS and target != best_target()

"""The runtimes of an ONNX file. As a script: one's load time and peak memory, as JSON.

It imports each runtime only when asked, so that a process is charged for that one alone.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[dict[str, Any]], list[Any]]


def session(model: Path, exact: bool = True, threads: int = 1) -> Any:
    """ONNX Runtime. On x86 without VNNI its default mode saturates 16-bit sums."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    if exact:
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _qkern(model: Path, threads: int = 1) -> Run:
    import qkern.onnx

    qkern.set_num_threads(threads)
    return qkern.onnx.load(model).run


def _onnx_runtime(model: Path, threads: int = 1, *, exact: bool) -> Run:
    return partial(session(model, exact, threads).run, None)


ORT_DEFAULT = "ONNX Runtime default"
LOADERS: dict[str, Callable[..., Run]] = {  # each takes a file, and perhaps a number of threads
    "qkern": _qkern,
    ORT_DEFAULT: partial(_onnx_runtime, exact=False),
    "ONNX Runtime exact": partial(_onnx_runtime, exact=True),
}


def megabytes(field: str) -> float | None:
    """VmRSS or its peak, VmHWM. getrusage would report a peak that is inherited from the parent."""
    status = Path("/proc/self/status")
    if not status.exists():
        return None
    return int(re.findall(rf"{field}:\s*(\d+)", status.read_text())[0]) * 1024 / 1e6


def _measure(runtime: str, model: str, holder: str, *shape: str) -> None:
    """`holder` is from `hold.library_for_child`."""
    if holder and runtime != "qkern":
        ctypes.CDLL(holder).hide_all_but_avx2("vnni" in os.environ["QKERN_TARGET"])
    importlib.import_module("qkern.onnx" if runtime == "qkern" else "onnxruntime")
    feeds, start = {"x": np.ones([*map(int, shape)], np.float32)}, time.perf_counter()
    run = LOADERS[runtime](Path(model))
    run(feeds)
    seconds = time.perf_counter() - start
    for _ in range(3):
        run(feeds)
    print(json.dumps([seconds, megabytes("VmHWM")]))


if __name__ == "__main__":
    _measure(*sys.argv[1:])

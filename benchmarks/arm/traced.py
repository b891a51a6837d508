"""Runs in the emulated Python: one contender, on each job that a pickle lists.

Both contenders are traced from input arrays to new output arrays, after calls that warm them up.
"""

from __future__ import annotations

import os
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

START, STOP = 0x716B0012, 0x716B1012  # umask keeps only the last nine bits
_FEWEST_WARMING_CALLS, _MOST_WARMING_CALLS = (
    3,
    100,
)  # Python speeds up a function that it runs often
_WARMING_SECONDS = 0.3


def qkern(job: dict[str, Any]) -> Callable[[], Any]:
    import qkern

    qkern.set_num_threads(1)
    model = qkern.load(job["file"])
    inputs = {item.name: array for item, array in zip(model.inputs, job["inputs"], strict=True)}
    return lambda: model.run(inputs)


def xnnpack(job: dict[str, Any]) -> Callable[[], Any] | None:
    from ai_edge_litert.interpreter import Interpreter

    try:
        interpreter = Interpreter(model_content=job["file"], num_threads=1)
        interpreter.allocate_tensors()
    except (ValueError, RuntimeError):
        return None
    sources = [details["index"] for details in interpreter.get_input_details()]
    inputs = list(zip(sources, job["inputs"], strict=True))
    results = [details["index"] for details in interpreter.get_output_details()]

    def run() -> list[Any]:
        for index, array in inputs:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return run


def main(contender: str, jobs: str, report: str, *packages: str) -> None:
    sys.path[:1] = packages
    outputs: list[list[bytes] | None] = []
    for job in pickle.loads(Path(jobs).read_bytes()):
        # NumPy's own pickles do not pass between its versions 1 and 2.
        job["inputs"] = [np.frombuffer(bytearray(b), t).reshape(s) for b, t, s in job["inputs"]]
        if not (run := {"qkern": qkern, "xnnpack": xnnpack}[contender](job)):
            outputs.append(None)
            continue
        start = time.monotonic()
        for calls in range(1, _MOST_WARMING_CALLS + 1):
            run()
            if calls >= _FEWEST_WARMING_CALLS and time.monotonic() > start + _WARMING_SECONDS:
                break
        os.umask(START)
        arrays = run()
        os.umask(STOP)
        outputs.append([array.tobytes() for array in arrays])
    Path(report).write_bytes(pickle.dumps((outputs, Path("/proc/self/maps").read_text())))


if __name__ == "__main__":
    main(*sys.argv[1:])

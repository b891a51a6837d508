"""A run of one step at a time that records what each did, for `qkern run`."""

from __future__ import annotations

import hashlib
import itertools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from .._backends.backend import Array
from .inputs import Inputs
from .program import new_memory
from .runner import Runner


class Row(NamedTuple):
    """The steps of one node, such as a layer and the change of layout before it."""

    name: str
    operator: str
    shape: tuple[int, ...]
    kernel: str
    multiplies: int
    seconds: float  # the shortest of the runs
    digest: bytes  # of the results


def profile_steps(
    runner: Runner, inputs: Inputs, runs: int, progress: Callable[[str], None]
) -> tuple[list[Array], list[Row]]:
    program, arrays = runner.prepare(inputs)
    memory, outputs, steps = new_memory(program.size), program.new_outputs(), program.steps
    seconds, digests = [math.inf] * len(steps), []
    for run, (position, step) in itertools.product(range(runs), enumerate(steps)):
        if not run:
            progress(f"{runner.backend.name}: step {position + 1} of {len(steps)}, {step.label}")
        start = time.perf_counter()
        program.run(memory, arrays, outputs, only=position)
        seconds[position] = min(seconds[position], time.perf_counter() - start)
        if not run:
            digests.append(
                hashlib.sha256(program.result(position, memory, outputs).tobytes()).digest()
            )

    rows = []
    for label, group in itertools.groupby(range(len(steps)), lambda i: steps[i].label):
        positions = list(group)
        kernels = [_kernel(steps[i].kind, **program.infos[i]) for i in positions]
        rows.append(
            Row(
                label.name,
                label.operator,
                steps[positions[-1]].shape,
                ", ".join(dict.fromkeys(kernels)),
                sum(steps[i].params.get("multiplies", 0) for i in positions),
                sum(seconds[i] for i in positions),
                b"".join(digests[i] for i in positions),
            )
        )
    return program.finished(outputs), rows


def _kernel(kind: str, kernel: str, algorithm: str, **_: object) -> str:
    return f"{kernel} ({algorithm})" if algorithm else kernel or f"{kind}, in plain C"

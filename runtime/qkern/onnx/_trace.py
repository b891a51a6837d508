"""A run that records what each step did, for `qkern run`."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from .._backends.backend import Array, Backend
from .._ops.context import current_backend, using
from ._layers import LayerCall
from ._model import Instruction, Model


@dataclass
class Layer:
    name: str
    operator: str
    shape: tuple[int, ...]
    kernel: str  # for a step without weights, the C function that chooses one
    multiplies: int
    seconds: float  # the shortest of the runs
    digest: bytes  # of the result


class _Witness:
    """Stands for a back end, and for its calls, to note the functions that they run."""

    def __init__(self, real: Any, functions: list[str]) -> None:
        self._real, self.functions = real, functions

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def call(self) -> _Witness:
        return _Witness(self._real.call(), self.functions)

    def run(self, function: str, *arguments: Any) -> None:
        self.functions.append(function)
        self._real.run(function, *arguments)


def trace(
    model: Model, inputs: Mapping[str, Array], runs: int, progress: Callable[[str], None]
) -> tuple[list[Array], list[Layer]]:
    layers: dict[int, Layer] = {}

    def record(step: Instruction, arguments: list[Array]) -> Array:
        progress(f"{model.target}: layer {len(layers) + 1} of {len(model._program)}, {step.label}")
        witness = _Witness(current_backend(), [])
        with using(cast(Backend, witness)):
            result, seconds = _timed(step, arguments)
        kernel, multiplies = ", ".join(dict.fromkeys(witness.functions)) or "NumPy", 0
        if isinstance(call := step.function, LayerCall):
            algorithm, kernel = call.layer.describe(call.operand(*arguments))
            kernel, multiplies = f"{kernel} ({algorithm})", call.multiplies(*arguments)
        digest = hashlib.sha256(np.asarray(result).tobytes()).digest()
        layers[step.result] = Layer(*step.label, result.shape, kernel, multiplies, seconds, digest)
        return result

    def repeat(step: Instruction, arguments: list[Array]) -> Array:
        result, seconds = _timed(step, arguments)
        layers[step.result].seconds = min(layers[step.result].seconds, seconds)
        return result

    outputs = model._run(inputs, record)
    for _ in range(runs - 1):
        model._run(inputs, repeat)
    return outputs, list(layers.values())


def _timed(step: Instruction, arguments: list[Array]) -> tuple[Array, float]:
    start = time.perf_counter()
    result = step.function(*arguments)
    return result, time.perf_counter() - start

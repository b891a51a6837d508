"""The programs whose bytes a TFLite model must give."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from qkern._backends.backend import Array
from qkern.tflite._file import File, read

Oracle = Callable[[bytes, Sequence[Array], int], list[Array]]

MICRO, LITERT = "TFLite Micro", "LiteRT reference"
_ARENA_BYTES = 2**28  # the system gives only the pages that are used
_CONVERSIONS = "QUANTIZE", "DEQUANTIZE"
# The operators, and their types, for which LiteRT's arithmetic is not the one that qkern follows.
_UNLIKE_MICRO = {"FULLY_CONNECTED": ("int8", "uint8")} | dict.fromkeys(
    ["LOGISTIC", "TANH", "RELU6"], ("int8",)
)


def micro(data: bytes, inputs: Sequence[Array], outputs: int) -> list[Array]:
    """`outputs` is how many the model has."""
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(data, arena_size=_ARENA_BYTES)
    for index, array in enumerate(inputs):
        interpreter.set_input(array, index)
    interpreter.invoke()
    return [np.array(interpreter.get_output(index)) for index in range(outputs)]


def litert(data: bytes, inputs: Sequence[Array], outputs: int) -> list[Array]:
    """Its reference kernels. The default ones are several codes away from those."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=kernels)
    return runner(interpreter)(inputs)[:outputs]


def runner(interpreter: Any) -> Callable[[Sequence[Array]], list[Array]]:
    """A LiteRT interpreter as a function from arrays to new arrays, like `Model.run`."""
    interpreter.allocate_tensors()
    sources = [details["index"] for details in interpreter.get_input_details()]
    results = [details["index"] for details in interpreter.get_output_details()]

    def run(inputs: Sequence[Array]) -> list[Array]:
        for index, array in zip(sources, inputs, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return run


class Expected(NamedTuple):
    oracle: str
    outputs: list[list[Array]]  # for each sample
    inexact: str  # why qkern's need only be close, if they need


def has_uint8_weights(file: File) -> bool:
    return any(t.type == "uint8" and t.data is not None for t in file.tensors)


def _suits_micro(file: File) -> bool:
    """Its SPACE_TO_BATCH_ND pads with the code 0, whatever the zero point."""
    names = [operator.name for operator in file.operators]
    return not has_uint8_weights(file) and "SPACE_TO_BATCH_ND" not in names


def expected(data: bytes, samples: Sequence[Sequence[Array]]) -> Expected:
    """From TFLite Micro, or else from LiteRT."""
    file = read(data)
    oracles = {MICRO: micro, LITERT: litert} if _suits_micro(file) else {LITERT: litert}
    for name, oracle in oracles.items():
        # An oracle may abort on a file that it cannot run, so each has a process of its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            work = process.submit(_quietly, oracle, data, samples, len(file.outputs))
            if not (error := work.exception()):
                return Expected(name, work.result(), _why_inexact(file, name))
    raise ValueError(f"no oracle runs it: {error}")


def _quietly(
    oracle: Oracle, data: bytes, samples: Sequence[Sequence[Array]], outputs: int
) -> list[list[Array]]:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    return [oracle(data, inputs, outputs) for inputs in samples]


def _why_inexact(file: File, oracle: str) -> str:
    computing = [operator for operator in file.operators if operator.name not in _CONVERSIONS]
    if any("float" in y.type for operator in computing for y in operator.outputs):
        return "it has float operators"
    for operator in computing if oracle == LITERT else ():
        if operator.outputs[0].type in _UNLIKE_MICRO.get(operator.name, ()):
            return f"this oracle's {operator.name} is not TFLite Micro's"
    return ""

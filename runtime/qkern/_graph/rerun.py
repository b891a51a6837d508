"""Runs a small program again, with as little Python as can be.

Checking inputs, finding the program and finding the arrays' addresses take longer than a tiny model
does. So a program that is run twice in a row gets inputs and outputs of its own, at addresses that
are known, and its next callers' arrays are copied in and out.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._backends.backend import Array, Backend
from .._backends.native import NativeBackend
from .nodes import Input
from .program import Program

MOST_COPIED_BYTES = 64 << 10  # more would take longer to copy than this saves

# Gives None, and has then done nothing, unless the inputs are just like those that it was made for.
Rerun = Callable[[Any], "list[Array] | None"]


def rerun_of(
    program: Program, backend: Backend, memory: Array, expected: Sequence[Input], like: list[Array]
) -> Rerun:
    assert isinstance(backend, NativeBackend)
    inputs, outputs = [np.empty(x.shape, x.dtype) for x in like], program.new_outputs()
    call, threads, ndarray = backend.call(), backend.thread_setting, np.ndarray
    # Indexing gives a function without `argtypes`, which would convert the pointer in every call.
    run = backend.library["qk_program_run_whole"]
    whole = ctypes.c_void_p.from_param(program.bind(call, memory, inputs, outputs))
    sources = [
        (item.name, x.reshape(-1).view(np.uint8).data, x.dtype, x.shape)
        for item, x in zip(expected, inputs, strict=True)
    ]
    count, only_output = len(sources), outputs[0] if len(outputs) == 1 else None

    # Its default keeps alive what the C code points to.
    def rerun(given: Any, alive: object = (call, program)) -> list[Array] | None:
        is_dict = type(given) is dict
        if (len(given) if is_dict else 1) != count:
            return None
        if (backend.threads or Backend.default_threads) != threads:
            return None
        for name, own, dtype, shape in sources:
            x = given.get(name) if is_dict else given
            if type(x) is not ndarray or x.dtype is not dtype or x.shape != shape:
                return None
            own[:] = x.tobytes()  # two copies, and yet quicker than NumPy's assignment
        if status := run(whole):
            raise backend.failure(status)
        return [y.copy() for y in outputs] if only_output is None else [only_output.copy()]

    return rerun

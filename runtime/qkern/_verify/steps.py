"""Runs an operator that only programs have, as one of their steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends.backend import Array
from .._build.abi import CONSTANTS, record
from .._ops.context import current_backend

Source = tuple[Array, float, int]  # of four dimensions, with a scale and a zero point


def run_step(
    kind: str, y: Source, sources: Sequence[Source], struct: str = "", **params: Any
) -> Array:
    """y's array is only a model for the result. `struct` is the type of the params, if any."""
    backend, result = current_backend(), np.empty_like(y[0], order="C")
    call = backend.call()
    tensors = [call.tensor(result, result.shape, y[1], y[2], writes=True)]
    tensors += [call.tensor(np.ascontiguousarray(x), x.shape, s, z) for x, s, z in sources]
    step = record("qk_step", backend.word).pack(
        tensors=tensors,
        tensor_count=len(tensors),
        params=call.constant(call.struct(struct, **params)) if struct else 0,
        kind=CONSTANTS[f"QK_STEP_{kind.upper()}"],
    )
    call.run("qk_step_run", backend.context, step)
    return result

"""Runs an operator that only programs have, as one of their steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends.backend import DTYPES, Array
from .._build.abi import CONSTANTS
from .._ops.context import current_backend

Source = tuple[Array, float, int]  # of four dimensions, with a scale and a zero point


def run_step(
    kind: str, y: Source, sources: Sequence[Source], struct: str = "", /, **params: Any
) -> Array:
    """y's array is only a model for the result. `struct` is the type of the params, if any."""
    backend, result = current_backend(), np.empty_like(y[0], order="C")
    call = backend.call()
    ends = [(result, *y[1:]), *((np.ascontiguousarray(x), s, z) for x, s, z in sources)]
    tensors = [
        call.struct(
            "qkern_tensor",
            data=call.address(array, writes=array is result),
            **dict(zip(("batch", "height", "width", "channels"), array.shape, strict=True)),
            dtype=DTYPES.get(array.dtype, 0),  # a step with other types has them in its params
            scale=scale,
            zero_point=zero_point,
        )
        for array, scale, zero_point in ends
    ]
    step = call.struct(
        "qk_step",
        tensors=tensors,
        tensor_count=len(tensors),
        params=call.constant(call.struct(struct, **params)) if struct else 0,
        kind=CONSTANTS[f"QK_STEP_{kind.upper()}"],
    )
    call.run("qk_step_run", backend.context, step)
    return result

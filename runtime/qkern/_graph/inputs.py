"""Checks what a caller gives a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._backends.backend import Array
from .._ops.checks import floats
from .._ops.elementwise import Quantization
from .._ops.tensor import QTensor
from .nodes import Graph, Input

Inputs = Mapping[str, ArrayLike] | ArrayLike
InputsOrTensors = Mapping[str, ArrayLike | QTensor] | ArrayLike | QTensor


def as_codes(graph: Graph, inputs: InputsOrTensors) -> Inputs:
    """With its codes in place of each QTensor. What concerns no scale is for `checked_inputs`."""
    if not isinstance(inputs, np.ndarray) and isinstance(inputs, Mapping):  # the first is quicker
        return {name: _codes(graph, name, value) for name, value in inputs.items()}
    return _codes(graph, graph.inputs[0].name if len(graph.inputs) == 1 else "", inputs)


def _codes(graph: Graph, name: str, value: ArrayLike | QTensor) -> ArrayLike:
    wanted = graph.quantizations.get(name)
    if isinstance(value, QTensor):
        if wanted and (value.axis is not None or (value.scale, value.zero_point) != wanted):
            raise ValueError(f"input {name!r} is {value}; it must have {_scaling(wanted)}")
        return value.codes
    if wanted and isinstance(value, np.ndarray) and value.dtype.kind == "f":
        for item in graph.inputs:
            if item.name == name:
                raise TypeError(
                    f"input {name!r} is {value.dtype}; it must be {item.dtype}, "
                    f"which qkern.quantize makes with {_scaling(wanted)}"
                )
    return value


def _scaling(quantization: Quantization) -> str:
    return "the scale {:.9g} and the zero point {}".format(*quantization)


def checked_inputs(expected: Sequence[Input], inputs: Inputs) -> list[Array]:
    if type(inputs) is dict or isinstance(inputs, Mapping):
        if len(inputs) == len(expected):
            try:
                values = [inputs[item.name] for item in expected]
            except KeyError:
                pass
            else:
                return [*map(_checked, expected, values)]
        names = [item.name for item in expected]
        raise ValueError(f"the inputs given are {list(inputs)}; the model's are {names}")
    if len(expected) != 1:
        names = [item.name for item in expected]
        raise TypeError(f"inputs must be a dict with the keys {names}, not {type(inputs).__name__}")
    return [_checked(expected[0], inputs)]


def _checked(expected: Input, value: ArrayLike) -> Array:
    name, dtype, shape = expected
    array = np.asarray(value)
    if array.dtype != dtype:
        untyped = isinstance(value, list | tuple | int | float)
        if dtype == np.float32 and (array.dtype.kind == "f" or untyped):
            array = floats(f"input {name!r}", array)
        elif untyped and array.dtype.kind in "biuf" and (array.astype(dtype) == array).all():
            array = array.astype(dtype)
        else:
            raise TypeError(f"input {name!r} is {array.dtype}; it must be {dtype}")
    if shape not in (None, array.shape) and not _fits(array.shape, shape or ()):
        wanted = ", ".join(map(str, shape or ()))
        raise ValueError(f"input {name!r} has shape {array.shape}; it must be ({wanted})")
    return array


def _fits(shape: Sequence[int], declared: Sequence[int | str]) -> bool:
    return len(shape) == len(declared) and all(
        n == m or isinstance(n, str) for n, m in zip(declared, shape, strict=True)
    )

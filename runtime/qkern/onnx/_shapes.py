"""Constants, and the small computations on shapes that exporters leave for symbolic sizes."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from .._backends.backend import Array
from ._element_types import NUMBERS, element_type, is_float
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, INT64
from ._values import Mapped, Value, constant

_CONSTANTS = {
    "value": None,
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
    "value_int": INT64,
    "value_ints": INT64,
}


def _constant(node: Operation) -> Value:
    if len(node.attributes) != 1 or not node.attributes.keys() <= _CONSTANTS.keys():
        raise ValueError(f"it must have one of these attributes: {', '.join(_CONSTANTS)}")
    [(name, value)] = node.attributes.items()
    return constant(node.label, np.asarray(value, _CONSTANTS[name]))


def _constant_of_shape(node: Operation) -> Value:
    value = node.attributes.get("value", np.zeros((), FLOAT32)).reshape(())
    return node.step(partial(np.full, fill_value=value), [node.input(0).plain()], value.dtype)


def _shape(node: Operation) -> Value:
    x, part = node.input(0), slice(node.attributes.get("start"), node.attributes.get("end"))
    source = x.source if isinstance(x, Mapped) else x.plain()
    return node.step(partial(_sizes, part), [source], INT64)


def _sizes(part: slice, x: Array) -> Array:
    return np.array(x.shape[part], INT64)


def _cast(node: Operation) -> Value:
    x, dtype = node.input(0), element_type(node.attributes["to"])
    if dtype not in NUMBERS or x.dtype.kind == "c":
        raise ValueError(f"a cast from {x.dtype} to {dtype} is not supported")
    return x if x.dtype == dtype else node.step(partial(_converted, dtype), [x.plain()], dtype)


def _converted(dtype: np.dtype[Any], x: Array) -> Array:
    if is_float(x.dtype) and dtype.kind in "iu":  # out of range, each CPU has its own answer
        limits = np.iinfo(dtype)
        highest = math.nextafter(limits.max + 1, 0)  # a 64-bit maximum would round up
        x = np.clip(np.nan_to_num(x.astype(np.float64)), float(limits.min), highest)
    return np.asarray(x).astype(dtype)


def _rounding(function: np.ufunc, node: Operation) -> Value:
    x = node.input(0)
    return node.step(function, [x.plain()], x.dtype) if is_float(x.dtype) else x


LOWERINGS: dict[str, Lowering] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Shape": _shape,
    "Cast": _cast,
    "Floor": partial(_rounding, np.floor),
    "Ceil": partial(_rounding, np.ceil),
}

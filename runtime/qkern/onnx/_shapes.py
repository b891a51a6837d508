"""Constants, and the small computations on shapes that exporters leave for symbolic sizes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._element_types import NUMBERS, element_type
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, INT64
from ._values import Mapped, Parameter, Stored, Value

_CONSTANTS = {
    "value": None,
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
    "value_int": INT64,
    "value_ints": INT64,
    "value_string": np.dtype(object),
    "value_strings": np.dtype(object),
}


def _constant(node: Operation) -> Value:
    if len(node.attributes) != 1 or not node.attributes.keys() <= _CONSTANTS.keys():
        raise ValueError(f"it must have one of these attributes: {', '.join(_CONSTANTS)}")
    [(name, value)] = node.attributes.items()
    return node.store(np.asarray(value, _CONSTANTS[name]))


def _constant_of_shape(node: Operation) -> Value:
    value = node.attributes.get("value", np.zeros((), FLOAT32)).reshape(())
    return node.emit("fill", [node.input(0).plain()], value.dtype, value=value)


def shape_of(node: Operation) -> Stored:
    x, part = node.input(0), {name: node.attributes.get(name) for name in ("start", "end")}
    source = x.source if isinstance(x, Mapped | Parameter) else x.plain()
    return node.emit("shape", [source], INT64, **part)


def _range(node: Operation) -> Value:
    return node.emit("range", [node.input(index).plain() for index in range(3)], node.common_type())


def _cast(node: Operation, dtype: np.dtype[Any]) -> Value:
    x = node.input(0)
    if dtype not in NUMBERS or x.dtype.kind == "c":
        raise ValueError(f"a cast from {x.dtype} to {dtype} is not supported")
    operator = "parse" if x.dtype.hasobject else "cast"
    return x if x.dtype == dtype else node.emit(operator, [x.plain()], dtype)


LOWERINGS: dict[str, Lowering] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Shape": shape_of,
    "Size": lambda node: node.emit("size_product", [shape_of(node)], INT64, axes=[], keep=False),
    "Range": _range,
    "Cast": lambda node: _cast(node, element_type(node.attributes["to"])),
    "CastLike": lambda node: _cast(node, node.input(1).dtype),
}

"""Turns arguments into plain values, or says what is wrong with them."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._backends.backend import Array
from .._backends.float_mode import in_default_float_mode

Activation = str | tuple[float | None, float | None] | None

CODE_RANGES: dict[np.dtype[Any], tuple[int, int]] = {
    np.dtype(np.uint8): (0, 255),
    np.dtype(np.int8): (-128, 127),
}
_NAMED_ACTIVATIONS = {"relu": (0.0, math.inf), "relu6": (0.0, 6.0)}
_FLOAT32 = struct.Struct("f")
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_LARGEST_SIZE = 2**31 - 1


def integer(name: str, value: Any, low: int = 0, high: int = _LARGEST_SIZE) -> int:
    if type(value) is not int:
        item = _only_item(value)
        if isinstance(item, float) and item.is_integer():
            item = int(item)
        if isinstance(item, bool) or not hasattr(item, "__index__") or np.ndim(item):
            raise TypeError(f"{name} must be an integer, not {value!r}")
        value = operator.index(item)
    if not low <= value <= high:
        raise ValueError(f"{name} is {value}; it must be from {low} to {high}")
    return int(value)


def integers(name: str, value: int | Sequence[int], count: int, low: int = 0) -> tuple[int, ...]:
    """One integer for all `count` dimensions, or one for each."""
    values: list[Any] = list(value) if is_sequence(value) else [value]  # type: ignore[arg-type]
    if len(values) not in (1, count):
        raise ValueError(f"{name} is {value!r}; it must be one integer, or {count}")
    return tuple(integer(name, item, low) for item in values) * (count // len(values))


def is_sequence(value: Any) -> bool:
    """Several values in an order, which text and sets are not."""
    if type(value) in (tuple, list):  # the other tests take ten times as long
        return True
    return np.iterable(value) and not isinstance(value, str | bytes | Set | Mapping)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def as_array(name: str, values: Any) -> Array:
    if type(values) is np.ndarray:
        return values
    if getattr(values, "requires_grad", False):  # PyTorch keeps its parameters from NumPy
        values = values.detach()
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None


def _only_item(value: Any) -> Any:
    return value.item() if hasattr(value, "item") and math.prod(np.shape(value)) == 1 else value


def real(name: str, value: Any) -> float:
    item = _only_item(value)
    if isinstance(item, bool) or not hasattr(item, "__float__") or np.ndim(item):
        raise TypeError(f"{name} must be a number, not {value!r}")
    try:
        return float(item)
    except OverflowError:  # an int beyond the doubles
        return math.inf if item > 0 else -math.inf


def scale_value(name: str, value: Any) -> float:
    """The float32 nearest to `value`."""
    number = value if type(value) is float else real(name, value)
    if not 2.0**-150 < number <= _LARGEST_FLOAT32:
        raise ValueError(f"{name} is {number}; it must be positive and finite as a float32")
    return _FLOAT32.unpack(_FLOAT32.pack(number))[0]  # type: ignore[no-any-return]


def zero_point_value(name: str, value: Any, dtype: np.dtype[Any]) -> int:
    return integer(name, value, *CODE_RANGES[dtype])


def code_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    found = np.dtype(dtype.lower() if isinstance(dtype, str) and len(dtype) > 1 else dtype)
    if found not in CODE_RANGES:
        raise TypeError(f"dtype is {found}; it must be uint8 or int8")
    return found


def axis_index(name: str, axis: Any, rank: int) -> int:
    if not rank:
        raise ValueError(f"{name} is {axis!r}, but a scalar has no axes")
    return integer(name, axis, -rank, rank - 1) % rank


def floats(name: str, values: ArrayLike) -> Array:
    """Any real numbers as an aligned float32 array. Those too large for it become infinite."""
    array = as_array(name, values)
    if array.dtype == np.float32 and array.flags.aligned:
        return array
    if array.dtype.kind not in "fiu":
        found = array.dtype if isinstance(values, np.ndarray) else type(values).__name__
        raise TypeError(f"{name} must hold real numbers, not {found}")
    return _narrowed(array)


@in_default_float_mode
def _narrowed(array: Array) -> Array:
    with np.errstate(over="ignore"):
        return array.astype(np.float32)


def activation_bounds(activation: Activation) -> tuple[float, float]:
    if activation is None:
        return -math.inf, math.inf
    if isinstance(activation, str) and activation.lower() in _NAMED_ACTIVATIONS:
        return _NAMED_ACTIVATIONS[activation.lower()]
    if isinstance(activation, str) or np.array(activation, object).shape != (2,):
        raise ValueError(
            f"activation is {activation!r}; it must be None, 'relu', 'relu6' or (low, high)"
        )
    low, high = activation
    low = -math.inf if low is None else real("the activation's low bound", low)
    high = math.inf if high is None else real("the activation's high bound", high)
    if not low <= high:
        raise ValueError(f"activation is {activation!r}; low must not be above high")
    bounds = floats("activation", [low, high])
    return float(bounds[0]), float(bounds[1])

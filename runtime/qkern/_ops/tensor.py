"""The quantized tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._backends.backend import Array
from .._backends.float_mode import in_default_float_mode
from .checks import CODE_RANGES, as_array, axis_index, integer, scale_value, zero_point_value
from .conversion import to_floats
from .layout import order_and_back


class QTensor:
    """uint8 or int8 codes that stand for `(codes - zero_point) * scale`. They are not copied.

    With `axis`, the scale and the zero point are arrays with a value for each index along it.
    """

    __slots__ = ("_axis", "_codes", "_scale", "_zero_point")

    @in_default_float_mode
    def __init__(
        self, codes: ArrayLike, scale: ArrayLike, zero_point: ArrayLike, axis: int | None = None
    ) -> None:
        self._codes = _as_codes(codes, zero_point)
        self._axis = None if axis is None else axis_index("axis", axis, self._codes.ndim)
        count = None if self._axis is None else self._codes.shape[self._axis]
        self._scale, self._zero_point = parameters(scale, zero_point, self._codes.dtype, count)

    @property
    def codes(self) -> Array:
        return self._codes

    @property
    def scale(self) -> Any:
        """A float, or a float32 array if there is an axis."""
        return self._scale

    @property
    def zero_point(self) -> Any:
        """An int, or an int32 array if there is an axis."""
        return self._zero_point

    @property
    def axis(self) -> int | None:
        return self._axis

    @property
    def shape(self) -> tuple[int, ...]:
        return self._codes.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._codes.dtype

    @in_default_float_mode
    def dequantize(self) -> Array:
        """The real values, as float32, in the layout of the codes."""
        return to_floats(self._codes, self._scale, self._zero_point, self._axis)

    def __repr__(self) -> str:
        if self._axis is None:
            quantization = f"scale={self._scale:.9g}, zero_point={self._zero_point}"
        else:
            quantization = f"axis={self._axis}"
        return f"QTensor(shape={self.shape}, dtype={self.dtype}, {quantization})"

    def __reduce__(self) -> tuple[Any, ...]:
        # NumPy would pickle channels-last codes as channels-first, so they go as they are stored.
        order, back = order_and_back(self._codes.shape, self._codes.strides)
        axis = None if self._axis is None else back[self._axis]
        return QTensor, (self._codes.transpose(order), self._scale, self._zero_point, axis), back

    def __setstate__(self, back: tuple[int, ...]) -> None:
        self._codes = self._codes.transpose(back)
        self._axis = None if self._axis is None else back.index(self._axis)


def wrap(codes: Array, scale: Any, zero_point: Any, axis: int | None = None) -> QTensor:
    """A QTensor from values that have been checked already."""
    tensor = QTensor.__new__(QTensor)
    tensor._codes, tensor._scale, tensor._zero_point, tensor._axis = codes, scale, zero_point, axis
    return tensor


def require_tensor(name: str, value: object) -> QTensor:
    if not isinstance(value, QTensor):
        raise TypeError(
            f"{name} must be a QTensor, not {type(value).__name__}; qkern.quantize makes one"
        )
    return value


def per_tensor(name: str, value: object) -> QTensor:
    """An operator's input: a QTensor with one scale."""
    tensor = require_tensor(name, value)
    if tensor._axis is not None:
        raise ValueError(f"{name} is quantized along axis {tensor._axis}; it must have one scale")
    return tensor


def parameters(
    scale: Any, zero_point: Any, dtype: np.dtype[Any], count: int | None
) -> tuple[Any, Any]:
    """Checked scalars, or read-only arrays of `count` values."""
    if count is None:
        scale, zero_point = _single("scale", scale), _single("zero_point", zero_point)
        return scale_value("scale", scale), zero_point_value("zero_point", zero_point, dtype)
    scales = _along("scale", scale, count, "fiu", partial(scale_value, "scale"))
    check = partial(zero_point_value, "zero_point", dtype=dtype)
    points = _along("zero_point", zero_point, count, "iu", check)
    arrays = np.full(count, scales, np.float32), np.full(count, points, np.int32)
    for array in arrays:
        array.flags.writeable = False
    return arrays


def _single(name: str, value: Any) -> Any:
    if (array := as_array(name, value)).size != 1:
        raise ValueError(
            f"{name} has shape {array.shape}; it must be one value unless an axis is given"
        )
    return array.item()


def _along(name: str, values: Any, count: int, kinds: str, check: Callable[[Any], Any]) -> Any:
    """One value or `count`. In an array of those `kinds`, all pass if the extremes do."""
    array = as_array(name, values)
    if array.size != 1 and (array.size != count or count not in array.shape):
        raise ValueError(f"{name} has shape {array.shape}; the axis needs {count} values, or one")
    array = array.reshape(-1)[:count]
    if not count or array.dtype.kind not in kinds:
        return [*map(check, array.tolist())]
    for extreme in (array.min(), array.max()) if array.size > 1 else array:
        check(extreme.item())
    return array


def _as_codes(codes: ArrayLike, zero_point: Any) -> Array:
    array = as_array("codes", codes)
    if array.dtype in CODE_RANGES:
        return array
    if isinstance(codes, list | tuple | int) and (array.dtype.kind in "iu" or not array.size):
        # A list has no dtype: take the first that holds it and its zero point.
        points = np.ravel(np.array(zero_point, object))
        values = np.append(array, [integer("zero_point", item, -128, 255) for item in points])
        for dtype, (low, high) in CODE_RANGES.items():
            if ((values >= low) & (values <= high)).all():
                return array.astype(dtype)
        raise ValueError("codes and zero_point fit neither uint8 nor int8")
    raise TypeError(f"codes must be uint8 or int8, not {array.dtype}; qkern.quantize takes floats")

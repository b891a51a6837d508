"""ONNX's element types, and which of them qkern can compute with."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

# The types of NumPy itself that hold real numbers.
NUMBERS = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()))


class UnsupportedType(ValueError):
    """The file may well be valid, but no array here can hold the type."""


def element_type(number: int) -> np.dtype[Any]:
    try:
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(number))
    except KeyError:
        raise UnsupportedType(
            f"{number} is not an element type that onnx {onnx.__version__} knows"
        ) from None
    # Before 1.19, onnx answers int8 for int4, and float32 for bfloat16 and the 8-bit floats.
    if onnx.helper.np_dtype_to_tensor_dtype(dtype) != number:
        name = onnx.TensorProto.DataType.Name(number).lower()
        raise UnsupportedType(f"the type {name} is not supported")
    return dtype


def is_float(dtype: np.dtype[Any]) -> bool:
    """By name, since bfloat16 and most of the narrower floats do not have the kind "f"."""
    return "float" in dtype.name


def is_packed(dtype: np.dtype[Any]) -> bool:
    """Whether a file holds less than a byte for each element."""
    return dtype.name.removeprefix("u").startswith(("int2", "int4", "float4", "float6"))


def has_arithmetic(dtype: np.dtype[Any]) -> bool:
    return dtype in NUMBERS or dtype.name == "bfloat16"

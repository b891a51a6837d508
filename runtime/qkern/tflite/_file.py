"""Reads a model into plain Python values, so that nothing else knows the flatbuffer.

A flatbuffer is a web of offsets, and its reader checks none of them. So all of it that matters is
read here, at once, where a bad offset is known to mean a damaged file.
"""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import flatbuffers
import numpy as np
import tflite

from .._backends.backend import Array
from .._formats import UnknownFormat, is_tflite

T = TypeVar("T")

MOST_OPERATORS, MOST_TENSORS, MOST_RANK = 2**16, 2**18, 32
_SCHEMA_VERSION = 3
_BUILTIN_CODE_SLOT = 10  # in the vtable of an OperatorCode
_TABLE_BYTES = 8  # the least that a table takes, with the offset that leads to it
_NO_BYTES = np.empty(0, np.uint8)


def _names(enumeration: Any) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name[0] != "_"}


_OPERATORS, _OPTIONS, _TYPES = map(
    _names, (tflite.BuiltinOperator, tflite.BuiltinOptions, tflite.TensorType)
)
_NUMBERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    type: str  # as NumPy would name it, such as "int8"
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # the shape, with -1 for each size that a caller may choose
    scales: Array
    zero_points: Array
    axis: int  # along which the scales vary, if there are many
    data: Array | None  # a view of the file, for a constant
    fault: str | None  # why no operator can take it

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.fault:
            raise ValueError(self.fault)
        return np.dtype(self.type)


@dataclass(frozen=True)
class Operator:
    name: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any]  # by the names of the package's methods, such as "StrideW"


@dataclass(frozen=True)
class File:
    """The first subgraph. Only control flow, which is not supported, leads to the others."""

    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    elements: int  # of its constants


class _Damaged(ValueError):
    """Says how."""


def read(source: Any) -> File:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        data, label = path.read_bytes(), str(path)
    elif isinstance(source, bytes | bytearray | memoryview):
        data, label = bytes(source), "the data"
    else:
        raise TypeError(f"the model must be a path or bytes, not {type(source).__name__}")
    if not is_tflite(data):
        raise UnknownFormat(label, "a TFLite model")
    try:
        return _Reader(data).file()
    except _Damaged as error:
        reason = str(error)
    except (struct.error, TypeError, ValueError, OverflowError):
        reason = "it is truncated or damaged: a part of it lies past its end"
    raise ValueError(f"cannot read {label}: {reason}")


def _damaged(reason: str) -> _Damaged:
    return _Damaged(f"it is truncated or damaged: {reason}")


def _pick(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise _damaged(f"it names {what} {index}, and has {len(items)}")
    return items[index]


@cache
def _fields(kind: Any) -> list[str]:
    """Of a table of options: each has a function that writes it."""
    return [name for name in vars(kind) if hasattr(tflite, f"{kind.__name__}Add{name}")]


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        # Many offsets may lead to one long vector, which would make a small file slow to read.
        self._bytes_left = 8 * len(data)

    def _spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise _damaged("it describes more than its size allows")

    def _vector(self, table: Any, field: str) -> Array:
        found = getattr(table, f"{field}AsNumpy")() if table else 0
        if not isinstance(found, np.ndarray):
            return np.empty(0, np.int32)
        self._spend(found.nbytes)
        return found

    def _text(self, text: bytes | None) -> str:
        self._spend(len(text or b""))
        return (text or b"").decode(errors="replace")

    def _tables(self, table: Any, field: str, most: int = MOST_TENSORS) -> list[Any]:
        count = getattr(table, f"{field}Length")()
        self._spend(count * _TABLE_BYTES)
        if count > most:
            raise _Damaged(f"it has {count} {field.lower()}, and the limit is {most}")
        return [getattr(table, field)(i) for i in range(count)]

    def file(self) -> File:
        model = tflite.Model.GetRootAs(self._data)
        if model.Version() != _SCHEMA_VERSION:
            raise _damaged(f"its schema version is {model.Version()}, not {_SCHEMA_VERSION}")
        if not model.SubgraphsLength() or not (graph := model.Subgraphs(0)).OutputsLength():
            raise _damaged("it has no outputs")
        buffers = [self._buffer(buffer) for buffer in self._tables(model, "Buffers")]
        names = [self._operator_name(code) for code in self._tables(model, "OperatorCodes")]
        tensors = [self._tensor(tensor, buffers) for tensor in self._tables(graph, "Tensors")]

        def listed(table: Any, field: str) -> list[Tensor]:
            return [_pick(tensors, i, "tensor") for i in self._vector(table, field).tolist()]

        operators = [
            Operator(
                _pick(names, operator.OpcodeIndex(), "operator code"),
                [
                    None if index == -1 else _pick(tensors, index, "tensor")
                    for index in self._vector(operator, "Inputs").tolist()
                ],
                listed(operator, "Outputs"),
                self._options(operator),
            )
            for operator in self._tables(graph, "Operators", MOST_OPERATORS)
        ]
        elements = min(sum(t.data.size for t in tensors if t.data is not None), len(self._data))
        if len(set(inputs := listed(graph, "Inputs"))) < len(inputs):
            raise _damaged("it lists an input twice")
        return File(tensors, inputs, listed(graph, "Outputs"), operators, elements)

    def _buffer(self, buffer: Any) -> Array:
        """An offset above 1 leads past the flatbuffer, which is how files can exceed 2 GB."""
        if buffer.Offset() > 1:
            return np.frombuffer(self._data, np.uint8, buffer.Size(), buffer.Offset())
        return buffer.DataAsNumpy() if buffer.DataLength() else _NO_BYTES

    def _operator_name(self, code: Any) -> str:
        # A file may set either field. The package's BuiltinCode() ignores the newer one below 127.
        newer = code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, flatbuffers.number_types.Int32Flags)
        number = max(newer, code.DeprecatedBuiltinCode())
        if number == tflite.BuiltinOperator.CUSTOM:
            return f"CUSTOM {self._text(code.CustomCode())[:100]!r}"
        return _OPERATORS.get(number, f"operator number {number}")

    def _options(self, operator: Any) -> dict[str, Any]:
        kind = getattr(tflite, _OPTIONS.get(operator.BuiltinOptionsType(), ""), None)
        if kind is None or (table := operator.BuiltinOptions()) is None:
            return {}
        options = kind()
        options.Init(table.Bytes, table.Pos)
        found = {}
        for name in _fields(kind):
            if not hasattr(kind, f"{name}AsNumpy"):
                found[name] = getattr(options, name)()
                self._spend(len(found[name]) if isinstance(found[name], bytes) else 0)
            elif not getattr(options, f"{name}IsNone")():
                found[name] = self._vector(options, name).tolist()
        return found

    def _tensor(self, tensor: Any, buffers: list[Array]) -> Tensor:
        name = self._text(tensor.Name())
        kind = _TYPES.get(tensor.Type(), f"type {tensor.Type()}").lower()
        shape, signature = (
            tuple(self._vector(tensor, field).tolist()) for field in ("Shape", "ShapeSignature")
        )
        if len(shape) > MOST_RANK:
            raise _Damaged(f"{name!r} has {len(shape)} dimensions, and the limit is {MOST_RANK}")
        content = _pick(buffers, tensor.Buffer(), "buffer") if tensor.Buffer() else _NO_BYTES
        quantization, data, fault = tensor.Quantization(), None, None
        if kind not in _NUMBERS:
            fault = f"{kind} tensors are not supported"
        elif tensor.Sparsity():
            fault = "sparse tensors are not supported"
        elif quantization and quantization.DetailsType():
            fault = "quantization by blocks, or of a custom kind, is not supported"
        elif content.size or 0 in shape:
            data = _elements(name, content, np.dtype(kind), shape)
        return Tensor(
            name,
            kind,
            shape,
            signature if len(signature) == len(shape) else shape,
            self._vector(quantization, "Scale").astype(np.float32),
            self._vector(quantization, "ZeroPoint"),
            quantization.QuantizedDimension() if quantization else 0,
            data,
            fault,
        )


def _elements(name: str, content: Array, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or content.size < size:
        raise _damaged(f"{name!r} is {dtype} of shape {shape}, and has {content.size} bytes")
    return content[:size].view(dtype.newbyteorder("<")).astype(dtype, copy=False).reshape(shape)

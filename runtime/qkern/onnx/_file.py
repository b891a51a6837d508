"""Reads a model into plain Python values, so that nothing else holds or knows the protobuf."""

from __future__ import annotations

import math
import os
import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from .._backends.backend import Array
from .._formats import UnknownFormat
from .._graph.nodes import Input
from ._element_types import UnsupportedType, element_type, is_packed
from ._functions import inlined

Source = str | os.PathLike[str] | bytes | onnx.ModelProto
# ONNX Runtime or tf2onnx puts these operators in ONNX's domain, until the opset that has them.
_STRAYS = {"LayerNormalization": 17, "SimplifiedLayerNormalization": math.inf, "Erfc": math.inf}


@dataclass(frozen=True)
class Node:
    name: str
    operator: str  # with its domain in front, unless that is ONNX's own
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    fault: str | None  # how it breaks its operator's schema, or why an attribute cannot be read


@dataclass(frozen=True)
class Branch:
    """A graph that is an attribute of a node. It may read any name from around it."""

    constants: dict[str, Array]
    nodes: list[Node]
    outputs: list[str]


@dataclass(frozen=True)
class File:
    opset: int
    inputs: list[Input]
    outputs: list[str]
    output_types: dict[str, int]  # ONNX's numbers, for the outputs that declare one
    constants: dict[str, Array]
    unreadable: dict[str, str]  # why, for each initializer of a type that no array can hold
    nodes: list[Node]


def read(source: Source) -> File:
    folders: list[Path] = []
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        # A download cache makes a model and its data links into one other folder.
        folders = [path.parent.resolve(), path.resolve().parent]
        model, label = _parse(path.read_bytes(), str(path)), str(path)
    elif isinstance(source, bytes | bytearray | memoryview):
        model, label = _parse(bytes(source), "the data"), "the model"
    elif isinstance(source, onnx.ModelProto):
        model, label = source, "the model"
    else:
        raise TypeError(
            f"the model must be a path, bytes or an onnx.ModelProto, not {type(source).__name__}"
        )
    try:
        return _graph(inlined(model), folders)
    except ValueError as error:
        raise ValueError(f"cannot read {label}: {error}") from None


@lru_cache(maxsize=1024)
def defaults(operator: str, opset: int) -> dict[str, Any]:
    """The specification's default for each attribute that has one."""
    if "." in operator:  # of another domain, so its lowering knows them
        return {}
    try:
        attributes = onnx.defs.get_schema(operator, opset).attributes.items()
    except onnx.defs.SchemaError:
        raise ValueError(f"opset {opset} has no such operator") from None
    return {k: _attribute(v.default_value, []) for k, v in attributes if v.default_value.type}


def _parse(data: bytes, label: str) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(data)
    except DecodeError:
        raise UnknownFormat(label, "an ONNX model") from None


def _graph(model: onnx.ModelProto, folders: list[Path]) -> File:
    graph = model.graph
    versions = {_domain(entry.domain): entry.version for entry in model.opset_import}
    if not graph.output or not 0 < versions.get("", 0) < 2**31:
        raise ValueError("it has no outputs or no opset, so it is truncated or is not a model")
    if graph.sparse_initializer:
        raise ValueError("it has sparse initializers, which are not supported")
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": versions[""]}
    constants, unreadable = {}, {}
    for tensor in graph.initializer:
        try:
            constants[tensor.name] = _array(tensor, folders)
        except UnsupportedType as error:  # which matters only if something reads it
            unreadable[tensor.name] = str(error)
    initialized = constants.keys() | unreadable.keys()
    return File(
        versions[""],
        [_input(value) for value in graph.input if value.name not in initialized],
        [value.name for value in graph.output],
        {value.name: n for value in graph.output if (n := value.type.tensor_type.elem_type)},
        constants,
        unreadable,
        [_node(node, context, folders) for node in graph.node],
    )


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _node(node: onnx.NodeProto, context: Any, folders: list[Path]) -> Node:
    try:
        attributes = {
            item.name: _branch(item.g, context, folders)
            if item.type == item.GRAPH
            else _attribute(item, folders)
            for item in node.attribute
        }
        fault = None
    except UnsupportedType as error:
        attributes, fault = {}, str(error)
    domain = node.domain
    if not _domain(domain) and context.opset_imports[""] < _STRAYS.get(node.op_type, 0):
        domain = "com.microsoft"
    # The checker would look for the data of a Constant, and for the names that a branch reads.
    if not domain and node.op_type not in ("Constant", "If"):
        try:
            onnx.checker.check_node(node, context)
        except onnx.checker.ValidationError as error:
            # Under Python 3.10 the message is empty if it would quote bytes that are not UTF-8.
            fault = str(error).partition("\n")[0] or "it does not fit its operator's schema"
    return Node(
        node.name or next(iter(node.output), ""),
        f"{domain}.{node.op_type}" if _domain(domain) else node.op_type,
        list(node.input),
        list(node.output),
        attributes,
        fault,
    )


def _branch(graph: onnx.GraphProto, context: Any, folders: list[Path]) -> Branch:
    return Branch(
        {tensor.name: _array(tensor, folders) for tensor in graph.initializer},
        [_node(node, context, folders) for node in graph.node],
        [value.name for value in graph.output],
    )


def _attribute(attribute: onnx.AttributeProto, folders: list[Path]) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _array(value, folders)
    if attribute.type == attribute.STRINGS:
        return [item.decode(errors="replace") for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _input(value: onnx.ValueInfoProto) -> Input:
    if not value.type.HasField("tensor_type"):
        raise ValueError(f"input {value.name!r} is not a tensor")
    tensor = value.type.tensor_type
    shape = tuple(d.dim_value if d.dim_value > 0 else d.dim_param or "?" for d in tensor.shape.dim)
    try:
        dtype = element_type(tensor.elem_type)
    except UnsupportedType as error:
        raise ValueError(f"input {value.name!r}: {error}") from None
    return Input(value.name, dtype, shape if tensor.HasField("shape") else None)


def _array(tensor: onnx.TensorProto, folders: list[Path]) -> Array:
    try:
        dtype = element_type(tensor.data_type)
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(tensor.dims)}")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return _external(tensor, dtype, folders)
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        kind = UnsupportedType if isinstance(error, UnsupportedType) else ValueError
        raise kind(f"tensor {tensor.name!r}: {error}") from None


def _external(tensor: onnx.TensorProto, dtype: np.dtype[Any], folders: list[Path]) -> Array:
    if is_packed(dtype):
        raise UnsupportedType(f"the type {dtype} is not supported in external data")
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = Path(fields.get("location", ""))
    if not folders:
        raise ValueError("its data is in another file, so the model must be loaded by its path")
    path = Path(os.path.realpath(folders[0] / location))
    escapes = location.is_absolute() or ".." in location.parts
    if escapes or not any(path.is_relative_to(folder) for folder in folders):
        raise ValueError(f"its data file, {str(location)!r}, is outside the model's folder")
    if not path.is_file():
        raise ValueError(f"its data file, {str(location)!r}, is missing from {folders[0]}")
    count, offset = math.prod(tensor.dims), int(fields.get("offset", 0))
    size = count * dtype.itemsize
    if int(fields.get("length", size)) != size:
        raise ValueError(f"its data has {fields['length']} bytes, and its shape needs {size}")
    if not 0 <= offset <= path.stat().st_size - size:
        raise ValueError(f"its data file, {str(location)!r}, is truncated")
    values = np.fromfile(path, dtype, count, offset=offset).reshape(tuple(tensor.dims))
    return values if sys.byteorder == "little" else values.byteswap()

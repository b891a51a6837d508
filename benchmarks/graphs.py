"""A chain of layers as an ONNX model and as a LiteRT model, both channels-last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qkern._backends.backend import Array

from .problems import Problem


def onnx_model(problems: Sequence[Problem], dtype: str) -> bytes:
    """From y0 to y<n>, with weights of `dtype`."""
    from onnx import TensorProto, helper, numpy_helper

    offset = 128 if dtype == "uint8" else 0
    nodes, constants = [], []
    for i, p in enumerate(problems):
        shape, points = p.shape, (p.weight.zero_point + offset).astype(dtype)
        x = [np.float32(p.x.scale), np.uint8(p.x.zero_point)]
        weight = [(p.weight.codes.astype(np.int16) + offset).astype(dtype), p.weight.scale, points]
        y = [np.float32(p.scale), np.uint8(p.zero_point)]
        attributes: dict[str, Any]
        if shape.kernel:
            operator, values = "QLinearConv", [*x, *weight, *y, p.bias]
            attributes = {"strides": [shape.stride] * 2, "pads": [shape.padding] * 4}
            attributes |= {"group": shape.groups, "channels_last": 1}
        else:
            operator, values, attributes = "QGemm", [*x, *weight, p.bias, *y], {"transB": 1}
        tensors = [
            numpy_helper.from_array(np.asarray(v), f"c{i}_{n}") for n, v in enumerate(values)
        ]
        inputs = [f"y{i}", *(tensor.name for tensor in tensors)]
        constants += tensors
        nodes.append(
            helper.make_node(operator, inputs, [f"y{i + 1}"], domain="com.microsoft", **attributes)
        )
    x_shape = np.moveaxis(problems[0].x.codes, 1, -1).shape
    source = helper.make_tensor_value_info("y0", TensorProto.UINT8, x_shape)
    result = helper.make_tensor_value_info(f"y{len(problems)}", TensorProto.UINT8, None)
    graph = helper.make_graph(nodes, "layers", [source], [result], constants)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString())


def litert_input(problem: Problem) -> Array:
    """int8. A strided layer's is padded here, since LiteRT would put the padding elsewhere."""
    codes = np.moveaxis(problem.x.codes, 1, -1)
    if problem.shape.stride > 1:
        margin = [(0, 0), *[(problem.shape.padding,) * 2] * 2, (0, 0)]
        codes = np.pad(codes, np.array(margin), constant_values=problem.x.zero_point)
    return np.ascontiguousarray(codes ^ 0x80).view(np.int8)


def litert_model(problems: Sequence[Problem]) -> bytes:
    """Only the first layer may be strided."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    graph = schema.SubGraphT(tensors=[], operators=[])
    model = schema.ModelT(
        version=3, operatorCodes=[], subgraphs=[graph], buffers=[schema.BufferT()]
    )

    def tensor(
        like: Array, scale: ArrayLike, zero_point: int = 0, axis: int = 0, constant: bool = False
    ) -> int:
        if constant:
            model.buffers.append(schema.BufferT(data=np.frombuffer(like.tobytes(), np.uint8)))
        scales = np.ravel(scale).tolist()
        quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=[zero_point] * len(scales), quantizedDimension=axis
        )
        graph.tensors.append(
            schema.TensorT(
                shape=list(like.shape),
                type=schema.TensorType.INT32 if like.itemsize == 4 else schema.TensorType.INT8,
                buffer=len(model.buffers) - 1 if constant else 0,
                quantization=quantization,
            )
        )
        return len(graph.tensors) - 1

    first = problems[0]
    y = tensor(litert_input(first), first.x.scale, first.x.zero_point - 128)
    graph.inputs = [y]
    for p in problems:
        name, kind, options = _litert_operator(schema, p)
        codes, axis = np.moveaxis(p.weight.codes, 1, -1), 0
        if p.shape.groups > 1:
            codes, axis = codes.swapaxes(0, 3), 3
        weight = tensor(codes, p.weight.scale, axis=axis, constant=True)
        inputs = [y, weight, tensor(p.bias, p.unit, constant=True)]
        y = tensor(np.moveaxis(p.expected, 1, -1), p.scale, p.zero_point - 128)
        code = getattr(schema.BuiltinOperator, name)
        model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code, version=3)
        )
        graph.operators.append(
            schema.OperatorT(
                opcodeIndex=len(graph.operators),
                inputs=inputs,
                outputs=[y],
                builtinOptionsType=getattr(schema.BuiltinOptions, kind),
                builtinOptions=getattr(schema, kind + "T")(**options),
            )
        )
    graph.outputs = [y]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _litert_operator(schema: Any, problem: Problem) -> tuple[str, str, dict[str, int]]:
    """Its name, the name of its options, and their values."""
    shape = problem.shape
    if not shape.kernel:
        return "FULLY_CONNECTED", "FullyConnectedOptions", {}
    padding = schema.Padding.VALID if shape.stride > 1 else schema.Padding.SAME
    options = {"padding": padding, "strideW": shape.stride, "strideH": shape.stride}
    if shape.groups > 1:
        return "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", options | {"depthMultiplier": 1}
    return "CONV_2D", "Conv2DOptions", options

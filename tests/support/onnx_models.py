"""Small ONNX models for the tests, and ONNX's reference implementation to judge them by."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator


class Builder:
    """Arrays among a node's inputs become initializers. Each method returns its output's name."""

    def __init__(self, seed=0, opset=21):
        self.random, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.constants, self.inputs, self.feeds = [], [], [], {}

    def input(self, value, shape=None):
        name = f"x{len(self.inputs) or ''}"
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape or value.shape))
        self.feeds[name] = value
        return name

    def image(self, *shape, symbolic=None):
        return self.input(self.random.normal(size=shape).astype(np.float32), symbolic)

    def constant(self, value):
        if isinstance(value, str):
            return value
        if isinstance(value, TensorProto):
            self.constants.append(value)
            return value.name
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype == np.float64 else value
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator, *inputs, outputs=1, name=None, **attributes):
        name = name or f"{operator.lower()}{len(self.nodes)}"
        results = [f"{name}_{i}" for i in range(outputs)]
        names = [self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, results, name, **attributes))
        return results[0] if outputs == 1 else results

    def qdq(self, x, scale=0.031, zero_point=120, dtype=np.uint8):
        parameters = self.constant(scale), self.constant(dtype(zero_point))
        return self.node(
            "DequantizeLinear", self.node("QuantizeLinear", x, *parameters), *parameters
        )

    def weights(self, *shape, axis=None):
        codes = self.random.integers(-128, 128, shape, np.int8)
        scales = self.random.uniform(0.001, 0.003, () if axis is None else shape[axis])
        zeros = np.zeros(scales.shape, np.int8)
        return self.node("DequantizeLinear", codes, scales, zeros, axis=axis or 0)

    def model(self, *outputs):
        results = [helper.make_tensor_value_info(n, TensorProto.UNDEFINED, None) for n in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def classifier(symbolic=True):
    """A residual block and a head, with its example input."""
    b = Builder()
    x = b.qdq(b.image(2, 3, 9, 10, symbolic=("batch", 3, "height", "width") if symbolic else None))
    stem = b.node("Conv", x, b.weights(8, 3, 3, 3, axis=0), np.linspace(-1, 1, 8), name="stem")
    x = b.qdq(b.node("Relu", stem), 0.02, 0)
    x = b.qdq(b.node("MaxPool", x, kernel_shape=[2, 2], name="pool"), 0.02, 0)
    y = b.qdq(b.node("Conv", x, b.weights(8, 1, 3, 3), pads=[1] * 4, group=8, name="depthwise"))
    y = b.qdq(b.node("HardSwish", y, name="swish"), 0.017, 25)
    x = b.qdq(b.node("Add", x, y, name="add"), 0.037, 20)
    x = b.qdq(b.node("Flatten", b.node("GlobalAveragePool", x, name="mean")), 0.023, 10)
    x = b.qdq(b.node("Gemm", x, b.weights(5, 8, axis=0), transB=1, name="head"), 0.013)
    return b.model(x), b.feeds


def steps(model, feeds):
    """Those of a loaded model's program for these inputs."""
    return model._runner.prepare(feeds)[0].steps


def operators(model, feeds):
    return [step.label.operator for step in steps(model, feeds)]

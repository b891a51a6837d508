"""From a graph's nodes to the steps of a run, or to a list of all that stands in the way."""

from __future__ import annotations

from contextlib import suppress

from .._ops.checks import CODE_RANGES
from . import _elementwise, _layers, _movement, _pools, _qlinear, _resize, _shapes
from ._element_types import NUMBERS, element_type, has_arithmetic
from ._graph import Graph, Node, defaults
from ._operation import AlreadyReported, Operation
from ._quantization import FLOAT32
from ._values import Label, Missing, NodeError, Step, Value, blaming, constant

LOWERINGS = {
    operator: lowering
    for module in (_elementwise, _layers, _movement, _pools, _qlinear, _resize, _shapes)
    for operator, lowering in module.LOWERINGS.items()
}
# ONNX Runtime's copies of standard operators, each with the opset that it follows.
_ALIASES = {
    "com.microsoft.QuantizeLinear": ("QuantizeLinear", 13),
    "com.microsoft.DequantizeLinear": ("DequantizeLinear", 13),
    "com.microsoft.Gelu": ("Gelu", 20),
}
# Before opset 13 these had other inputs or another meaning.
_CHANGED = {"Clip", "Pad", "Resize", "Slice", "Softmax", "Split", "Squeeze", "Unsqueeze"}
# These do no arithmetic, so they also take strings, complex numbers and narrow types such as int4.
_ANY_TYPE = {*_movement.LOWERINGS, "Resize", "Shape", "Cast"} - {"Pad"}
_QUANTIZE = (
    "onnxruntime.quantization.quantize_static(source, destination, calibration_data_reader, "
    "per_channel=True)"
)


def lower(graph: Graph) -> tuple[list[Step], list[Step]]:
    """The graph's inputs and its outputs, which lead back to them."""
    _require_quantized(graph)
    inputs = [Step(Label(item.name, "input"), item.dtype) for item in graph.inputs]
    values: dict[str, Value] = {step.label.name: step for step in inputs}
    values |= {k: constant(Label(k, "constant"), array) for k, array in graph.constants.items()}
    problems: list[str] = []
    for node in graph.nodes:
        label = Label(node.name, node.operator.removeprefix("com.microsoft."))
        results: list[Value] = [Missing(label, FLOAT32)] * len(node.outputs)
        try:
            with suppress(AlreadyReported), blaming(label):
                results = _lower_node(node, label, values, graph)
        except NodeError as error:
            problems.append(str(error))
        values.update(zip(node.outputs, results, strict=False))

    outputs = []
    for name in graph.outputs:
        try:
            with blaming(Label(name, "output")):
                outputs.append(_output(name, values, graph))
        except NodeError as error:
            problems.append(str(error))
    if problems:
        lines = "".join(f"\n  {problem}" for problem in dict.fromkeys(problems))
        raise ValueError(f"the model cannot be run, because of these nodes:{lines}")
    return inputs, outputs


def _require_quantized(graph: Graph) -> None:
    if any(node.operator == "DynamicQuantizeLinear" for node in graph.nodes):
        raise ValueError(
            "the model is quantized dynamically (it has DynamicQuantizeLinear nodes), and must be "
            f"quantized statically: start from the float model, and call {_QUANTIZE}"
        )
    dtypes = {item.dtype for item in graph.inputs} | {a.dtype for a in graph.constants.values()}
    quantizes = any("Linear" in node.operator for node in graph.nodes)
    if not quantizes and not any(dtype in CODE_RANGES for dtype in dtypes):
        raise ValueError(f"this is a float model; to quantize it, call {_QUANTIZE}")


def _output(name: str, values: dict[str, Value], graph: Graph) -> Step:
    step = _find(name, values, graph).plain()
    if name in graph.output_types and not isinstance(step, Missing):
        declared = element_type(graph.output_types[name])
        if declared not in NUMBERS and declared != step.dtype:
            raise ValueError(f"it is declared as {declared}, and would be {step.dtype}")
    return step


def _find(name: str, values: dict[str, Value], graph: Graph) -> Value:
    if name in graph.unreadable:
        raise ValueError(graph.unreadable[name])
    if name not in values:
        raise ValueError(f"{name!r} is not an input, an initializer or an earlier node's output")
    return values[name]


def _lower_node(node: Node, label: Label, values: dict[str, Value], graph: Graph) -> list[Value]:
    operator, opset = _ALIASES.get(node.operator, (node.operator, graph.opset))
    if form := _qlinear.FORMS.get(operator):
        operator, opset = form.operator, 13
    if operator not in LOWERINGS:
        raise ValueError("this operator is not supported")
    if opset < 13 and operator in _CHANGED:
        raise ValueError(f"it needs opset 13 or later, and the model has {opset}")
    if node.fault:
        raise ValueError(node.fault)
    inputs = [_find(name, values, graph) if name else None for name in node.inputs]
    for name, value in zip(node.inputs, inputs, strict=True):
        if value and operator not in _ANY_TYPE and not has_arithmetic(value.dtype):
            raise ValueError(f"its input {name!r} is {value.dtype}, which is not supported")
    wanted = max((i + 1 for i, name in enumerate(node.outputs) if name), default=0)
    operation = Operation(
        label,
        inputs,
        defaults(operator, opset) | node.attributes,
        len(node.outputs) if operator == "Split" else wanted,
    )
    lowering = LOWERINGS[operator]
    results = _qlinear.lower_form(form, lowering, operation) if form else lowering(operation)
    return [results] if isinstance(results, Value) else list(results)

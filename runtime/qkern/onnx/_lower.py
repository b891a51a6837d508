"""From a file's nodes to the graph's, or to a list of all that stands in the way."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from .._backends.backend import Array
from .._graph.draft import Draft
from .._graph.nodes import Graph, Label, NodeError, blaming, refusal
from . import _elementwise, _layers, _logic, _movement, _pools, _qlinear, _shapes
from ._element_types import NUMBERS, element_type, has_arithmetic
from ._ends import quantizations
from ._file import File, Node, Source, defaults, read
from ._operation import AlreadyReported, Operation
from ._opsets import OLDEST, modernized
from ._quantization import FLOAT32
from ._values import Missing, Stored, Value, constant

LOWERINGS = {
    operator: lowering
    for module in (_elementwise, _layers, _logic, _movement, _pools, _qlinear, _shapes)
    for operator, lowering in module.LOWERINGS.items()
}
# ONNX Runtime's copies of standard operators, each with the opset that it follows.
_ALIASES = {
    "com.microsoft.QuantizeLinear": ("QuantizeLinear", 13),
    "com.microsoft.DequantizeLinear": ("DequantizeLinear", 13),
    "com.microsoft.Gelu": ("Gelu", 20),
}
# These do no arithmetic, so they also take strings, complex numbers and narrow types such as int4.
_ANY_TYPE = {*_movement.LOWERINGS, "Shape", "Cast"} - {"Pad"}
_ANY_TYPE |= {"QuantizeLinear", "DequantizeLinear"}  # which check their own


def import_graph(source: Source) -> Graph:
    file = read(source)
    if file.opset < OLDEST:
        raise ValueError(f"the model has opset {file.opset}; it must have {OLDEST} or later")
    with np.errstate(all="ignore"):
        return _Importer(file).graph()


class _Importer:
    def __init__(self, file: File) -> None:
        attributes = [value for node in file.nodes for value in node.attributes.values()]
        arrays = [a for a in (*file.constants.values(), *attributes) if isinstance(a, np.ndarray)]
        self._file, self._draft = file, Draft(file.inputs, sum(array.size for array in arrays))
        self._filters: dict[Any, Array] = {}
        self._values: dict[str, Value] = {
            name: Stored(Label(name, "input"), dtype, self._draft, number)
            for number, (name, dtype, _) in enumerate(file.inputs)
        }
        for name, array in file.constants.items():
            self._values[name] = constant(self._draft, Label(name, "constant"), array)

    def graph(self) -> Graph:
        problems: list[NodeError] = []
        for node in self._file.nodes:
            label = Label(node.name, node.operator.removeprefix("com.microsoft."))
            results: list[Value] = [Missing(label, FLOAT32, self._draft)] * len(node.outputs)
            try:
                with suppress(AlreadyReported), blaming(label):
                    results = self._lower(node, label)
            except NodeError as error:
                problems.append(error)
            self._values.update(zip(node.outputs, results, strict=False))

        outputs = []
        for name in self._file.outputs:
            try:
                with blaming(Label(name, "output")):
                    outputs.append((name, self._output(name).number))
            except NodeError as error:
                problems.append(error)
        try:
            if not problems:
                graph = self._draft.finish(outputs)
                return graph._replace(quantizations=quantizations(self._file, self._values))
        except NodeError as error:
            problems.append(error)
        raise refusal(problems)

    def _output(self, name: str) -> Stored:
        result = self._find(name).plain()
        if name in self._file.output_types and not isinstance(result, Missing):
            declared = element_type(self._file.output_types[name])
            if declared not in NUMBERS and declared != result.dtype:
                raise ValueError(f"it is declared as {declared}, and would be {result.dtype}")
        return result

    def _find(self, name: str) -> Value:
        if name in self._file.unreadable:
            raise ValueError(self._file.unreadable[name])
        if name not in self._values:
            raise ValueError(
                f"{name!r} is not an input, an initializer or an earlier node's output"
            )
        return self._values[name]

    def _lower(self, node: Node, label: Label) -> list[Value]:
        operator, opset = _ALIASES.get(node.operator, (node.operator, self._file.opset))
        if form := _qlinear.FORMS.get(operator):
            operator, opset = form.operator, 13
        if operator not in LOWERINGS:
            raise ValueError("this operator is not supported")
        if node.fault:
            raise ValueError(node.fault)
        inputs = [self._find(name) if name else None for name in node.inputs]
        for name, value in zip(node.inputs, inputs, strict=True):
            if value and operator not in _ANY_TYPE and not has_arithmetic(value.dtype):
                raise ValueError(f"its input {name!r} is {value.dtype}, which is not supported")
        wanted = max((i + 1 for i, name in enumerate(node.outputs) if name), default=0)
        operation = Operation(
            label,
            inputs,
            defaults(operator, opset) | node.attributes,
            len(node.outputs) if operator == "Split" else wanted,
            self._draft,
            self._filters,
        )

        def lowering(plain: Operation) -> Any:
            """A form has its scales taken out first, or an attribute would overwrite one."""
            return LOWERINGS[operator](modernized(operator, opset, plain))

        results = _qlinear.lower_form(form, lowering, operation) if form else lowering(operation)
        return [results] if isinstance(results, Value) else list(results)

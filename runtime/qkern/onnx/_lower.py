"""From a file's nodes to the graph's, or to a list of all that stands in the way."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from .._backends.backend import Array
from .._graph.draft import Draft
from .._graph.nodes import Graph, Label, NodeError, blaming, refusal
from .._graph.recognition import recognise
from . import (
    _attention,
    _einsum,
    _elementwise,
    _fused,
    _layers,
    _logic,
    _movement,
    _normalization,
    _pools,
    _qlinear,
    _reductions,
    _resize,
    _shapes,
)
from ._element_types import NUMBERS, element_type, has_arithmetic
from ._ends import quantizations
from ._file import Branch, File, Node, Source, defaults, read
from ._operation import AlreadyReported, Operation
from ._opsets import modernized
from ._quantization import FLOAT32
from ._values import Missing, Stored, Value, constant

LOWERINGS = {
    operator: lowering
    for module in (
        _attention,
        _einsum,
        _elementwise,
        _fused,
        _layers,
        _logic,
        _movement,
        _normalization,
        _pools,
        _qlinear,
        _reductions,
        _resize,
        _shapes,
    )
    for operator, lowering in module.LOWERINGS.items()
}
# ONNX Runtime's copies of standard operators, each with the opset that it follows.
_ALIASES = {
    "com.microsoft.QuantizeLinear": ("QuantizeLinear", 13),
    "com.microsoft.DequantizeLinear": ("DequantizeLinear", 13),
    "com.microsoft.Gelu": ("Gelu", 20),
    "com.microsoft.LayerNormalization": ("LayerNormalization", 17),
}
# These do no arithmetic, so they also take strings, complex numbers and narrow types such as int4.
_ANY_TYPE = {*_movement.LOWERINGS, *_resize.LOWERINGS} - {"Pad"}
_ANY_TYPE |= {"Shape", "Size", "Cast", "CastLike"}
_ANY_TYPE |= {"QuantizeLinear", "DequantizeLinear"}  # which check their own


def import_graph(source: Source) -> Graph:
    file = read(source)
    with np.errstate(all="ignore"):
        return recognise(_Importer(file).graph())


def _elements(body: File | Branch) -> int:
    """How many its constants have."""
    attributes = [value for node in body.nodes for value in node.attributes.values()]
    arrays = [a for a in (*body.constants.values(), *attributes) if isinstance(a, np.ndarray)]
    nested = sum(_elements(value) for value in attributes if isinstance(value, Branch))
    return nested + sum(array.size for array in arrays)


class _Importer:
    def __init__(self, file: File) -> None:
        self._file, self._draft = file, Draft(file.inputs, _elements(file))
        self._problems: list[NodeError] = []
        self._undecided = 0  # how many Ifs around the present node do not yet know their branch
        self._filters: dict[Any, Array] = {}
        self._values: dict[str, Value] = {
            name: Stored(Label(name, "input"), dtype, self._draft, number)
            for number, (name, dtype, _) in enumerate(file.inputs)
        }

    def graph(self) -> Graph:
        self._lower_all(self._file)
        problems, outputs = self._problems, []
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

    def _lower_all(self, body: File | Branch) -> None:
        for name, array in body.constants.items():
            self._values[name] = constant(self._draft, Label(name, "constant"), array)
        for node in body.nodes:
            label = Label(node.name, node.operator.removeprefix("com.microsoft."))
            results: list[Value] = [Missing(label, FLOAT32, self._draft)] * len(node.outputs)
            try:
                with suppress(AlreadyReported), blaming(label):
                    results = (self._if if node.operator == "If" else self._lower)(node, label)
            except NodeError as error:
                self._problems.append(error)
            self._values.update(zip(node.outputs, results, strict=False))

    def _if(self, node: Node, label: Label) -> list[Value]:
        """Unless the condition is constant, both branches are lowered, and planning picks one."""
        branches: list[Any] = [node.attributes.get(f"{name}_branch") for name in ("then", "else")]
        if node.fault or len(node.inputs) != 1 or {*map(type, branches)} != {Branch}:
            raise ValueError(node.fault or "it must have a condition and two branches")
        if any(len(branch.outputs) != len(node.outputs) for branch in branches):
            raise ValueError(f"each of its branches must have {len(node.outputs)} outputs")
        condition = self._find(node.inputs[0]).plain()
        if (known := condition.constant) is not None and known.size == 1:
            return self._branch(branches[not known.item()], undecided=False)
        results: list[Value] = []
        for pair in zip(*(self._branch(each, undecided=True) for each in branches), strict=True):
            choice = Operation(label, pair, {}, 1, self._draft, self._filters)
            inputs = [*(value.plain() for value in pair), condition]
            results.append(choice.emit("choose", inputs, choice.common_type()))
        return results

    def _branch(self, branch: Branch, undecided: bool) -> list[Value]:
        """It recurses, but protobuf limits the depth of a file's branches to about 30."""
        names = [*branch.constants, *(name for node in branch.nodes for name in node.outputs)]
        hidden = {name: self._values[name] for name in names if name in self._values}
        self._undecided += undecided
        try:
            self._lower_all(branch)
            return [self._find(name) for name in branch.outputs]
        finally:
            self._undecided -= undecided
            self._values |= hidden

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
        for value in inputs:
            if value and operator not in _ANY_TYPE and not has_arithmetic(value.dtype):
                raise ValueError(f"its input is {value.dtype}, which is not supported")
        wanted = max((i + 1 for i, name in enumerate(node.outputs) if name), default=0)
        operation = Operation(
            label,
            inputs,
            defaults(operator, opset) | node.attributes,
            len(node.outputs) if operator == "Split" else wanted,
            self._draft,
            self._filters,
        )
        if operator == "Squeeze" and self._undecided:
            # PyTorch's squeeze is an If on the size, and its branch is planned even if not taken.
            operation.attributes["if_possible"] = True

        def lowering(plain: Operation) -> Any:
            """A form has its scales taken out first, or an attribute would overwrite one."""
            return LOWERINGS[operator](modernized(operator, opset, plain))

        results = _qlinear.lower_form(form, lowering, operation) if form else lowering(operation)
        return [results] if isinstance(results, Value) else list(results)

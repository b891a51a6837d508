"""From a file's operators to the graph's nodes, or to a list of all that stands in the way."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from .._graph.draft import BUDGET, BUDGET_FOR_EACH, Draft
from .._graph.lower import Given, inputs_that_decide_shapes, lower
from .._graph.nodes import Graph, Input, Label, NodeError, blaming, refusal
from . import _activations, _arithmetic, _conversions, _layers, _movement, _spatial
from ._file import File, Tensor, read
from ._operation import AlreadyReported, Operation, Progress
from ._quantization import FLOAT32

LOWERINGS = {
    operator: lowering
    for module in (_activations, _arithmetic, _conversions, _layers, _movement, _spatial)
    for operator, lowering in module.LOWERINGS.items()
}


def import_graph(source: Any) -> Graph:
    file = read(source)
    _require_quantized(file)
    names = _names(file)
    inputs = [_input(tensor, names[tensor]) for tensor in file.inputs]
    progress = Progress(Draft(inputs, file.elements), {x: i for i, x in enumerate(file.inputs)})
    with np.errstate(all="ignore"):
        _lower_operators(file, progress)
        try:
            outputs = []
            for tensor in file.outputs:
                with blaming(Label(names[tensor], "output")):
                    outputs.append((names[tensor], progress.node_of(tensor)))
            graph = progress.draft.finish(outputs)
            _check_shapes(graph, file)
        except NodeError as error:
            raise refusal([error]) from None
    return graph._replace(quantizations=_quantizations(names, progress))


def _check_shapes(graph: Graph, file: File) -> None:
    """If the file fixes its sizes and they do not fit together, no run could succeed."""
    shapes = [tensor.signature for tensor in file.inputs]
    if all(n >= 0 for shape in shapes for n in shape) and not inputs_that_decide_shapes(graph):
        lower(graph, [*map(Given, shapes)], BUDGET + BUDGET_FOR_EACH * file.elements)


def _require_quantized(file: File) -> None:
    if any(operator.name in _layers.LOWERINGS for operator in file.operators) and not any(
        tensor.scales.size and "int" in tensor.type for tensor in file.tensors
    ):
        unknown = dict.fromkeys(o.name for o in file.operators if o.name not in LOWERINGS)
        raise ValueError(
            "this is a float model; to quantize it, convert it with "
            "optimizations=[tf.lite.Optimize.DEFAULT] and a representative_dataset"
            + f". These of its operators are not supported: {', '.join(unknown)}"
            * bool(unknown)
        )


def _names(file: File) -> dict[Tensor, str]:
    """Of the inputs and outputs. A file numbers its tensors, so names may be empty, or repeat."""
    names: dict[Tensor, str] = {}
    own, used = {tensor.name for tensor in (*file.inputs, *file.outputs)}, {""}
    for kind, tensors in ("input", file.inputs), ("output", file.outputs):
        for position, tensor in enumerate(tensors):
            name = names.get(tensor, tensor.name)
            if tensor not in names and name in used:
                name = f"{name or kind}_{position}"
                while name in own or name in used:
                    name += "_"
            names[tensor] = name
            used.add(name)
    return names


def _quantizations(names: dict[Tensor, str], progress: Progress) -> dict[str, tuple[float, int]]:
    found = {}
    for tensor, name in names.items():
        with suppress(ValueError):  # it is not codes with one scale
            found[name] = progress.quantization_of(tensor).pair
    return found


def _input(tensor: Tensor, name: str) -> Input:
    if tensor.fault:
        raise ValueError(f"input {name!r}: {tensor.fault}")
    shape = (n if n >= 0 else "?" if i else "batch" for i, n in enumerate(tensor.signature))
    return Input(name, tensor.dtype, tuple(shape))


def _lower_operators(file: File, progress: Progress) -> None:
    problems: dict[tuple[str, str], list[str]] = {}  # the nodes, for each operator and reason
    for operator in file.operators:
        operation = Operation(operator, progress)
        try:
            results = _lower(operation)
        except (AlreadyReported, ValueError, TypeError, LookupError, ArithmeticError) as error:
            if not isinstance(error, AlreadyReported):
                problems.setdefault((operator.name, str(error)), []).append(operation.label.name)
            results = [_stand_in(operation, tensor) for tensor in operator.outputs]
            progress.refused.update(operator.outputs)
        if not progress.refused.isdisjoint(operator.inputs):
            progress.refused.update(operator.outputs)
        progress.nodes.update(zip(operator.outputs, results, strict=True))
    if problems:
        raise refusal(
            f"{Label(names[0], operator)}{f' and {len(names) - 1} more' * (len(names) > 1)}: {why}"
            for (operator, why), names in problems.items()
        )


def _lower(operation: Operation) -> list[int]:
    if operation.label.operator not in LOWERINGS:
        raise ValueError("this operator is not supported")
    made = LOWERINGS[operation.label.operator](operation)
    results = [made] if isinstance(made, int) else made
    if len(results) != len(operation.outputs):
        raise ValueError(f"it has {len(operation.outputs)} outputs; it must have {len(results)}")
    for tensor, result in zip(operation.outputs, results, strict=True):
        if (dtype := operation.draft.node(result).dtype) != tensor.dtype:
            raise ValueError(f"its result is declared as {tensor.dtype}, and would be {dtype}")
    return results


def _stand_in(operation: Operation, tensor: Tensor) -> int:
    """For the result of a refused operator, so that those after it can still be checked."""
    dtype = FLOAT32 if tensor.fault else tensor.dtype
    return operation.draft.add_unknown(dtype, operation.label)

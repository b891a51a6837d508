"""The scales and zero points of a model's inputs and outputs. ONNX keeps them in nodes instead."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from .._ops.checks import CODE_RANGES
from .._ops.elementwise import Quantization
from . import _movement, _qlinear, _resize
from ._file import File, Node
from ._values import Stored, Value

_KEEP_CODES = {*_movement.LOWERINGS, *_resize.LOWERINGS, "MaxPool", "ReduceMax", "ReduceMin"}


def quantizations(file: File, values: Mapping[str, Value]) -> dict[str, Quantization]:
    """For those whose codes the file gives one meaning, before or after they are moved."""
    origins: dict[str, str] = {}  # for codes that were only moved, where they come from
    meanings: dict[str, set[Quantization | None]] = {}
    for node in file.nodes:
        if node.operator in _KEEP_CODES and node.inputs and node.outputs:
            results = node.outputs if node.operator == "Split" else node.outputs[:1]
            origins |= dict.fromkeys(results, origins.get(node.inputs[0], node.inputs[0]))
        for name, index in _described(node):
            if name in values and values[name].dtype in CODE_RANGES:
                scale, zero_point = (*node.inputs[index : index + 2], "", "")[:2]
                meaning = _meaning(values.get(scale), values.get(zero_point))
                meanings.setdefault(origins.get(name, name), set()).add(meaning)
    only = {name: found.pop() for name, found in meanings.items() if len(found) == 1}
    ends = [*(item.name for item in file.inputs), *file.outputs]
    return {name: pair for name in ends if (pair := only.get(origins.get(name, name)))}


def _described(node: Node) -> Iterator[tuple[str, int]]:
    """The tensors whose scale this node has, and which of its inputs that is."""
    operator = node.operator.removeprefix("com.microsoft.")
    if operator == "DequantizeLinear":
        yield node.inputs[0], 1
    elif operator == "QuantizeLinear":
        yield from ((name, 1) for name in node.outputs)
    elif form := _qlinear.FORMS.get(node.operator):
        yield from ((node.inputs[i], i + 1) for i in range(len(node.inputs))[form.operands])
        yield from ((name, form.output) for name in node.outputs)


def _meaning(scale: Value | None, zero_point: Value | None) -> Quantization | None:
    scales = scale.constant if isinstance(scale, Stored) else None
    zeros = zero_point.constant if isinstance(zero_point, Stored) else None
    if zero_point and zeros is None:  # it comes with the run
        return None
    if scales is None or scales.size != 1 or (zeros is not None and zeros.size != 1):
        return None
    return float(scales.item()), 0 if zeros is None else int(zeros.item())

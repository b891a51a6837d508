"""One of a file's operators as a lowering sees it. A lowering returns the node of each output."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from tflite import ActivationFunctionType, Padding

from .._backends.backend import Array
from .._graph.draft import Draft
from .._graph.nodes import Label
from .._graph.operators.movement import integers
from .._graph.window import Window
from .._ops.checks import CODE_RANGES, integer
from ._file import Operator, Tensor
from ._quantization import INT64, Bounds, Quantization, quantization_of

T = TypeVar("T")

UNBOUNDED = (-math.inf, math.inf)
_ACTIVATIONS = {
    ActivationFunctionType.NONE: UNBOUNDED,
    ActivationFunctionType.RELU: (0.0, math.inf),
    ActivationFunctionType.RELU_N1_TO_1: (-1.0, 1.0),
    ActivationFunctionType.RELU6: (0.0, 6.0),
}
_PADDINGS = {Padding.SAME: "upper", Padding.VALID: None}
_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class AlreadyReported(Exception):
    """An operator lacks something only because an earlier one was refused."""


@dataclass
class Progress:
    """What the operators so far have made."""

    draft: Draft
    nodes: dict[Tensor, int] = field(default_factory=dict)
    refused: set[Tensor] = field(default_factory=set)  # and all that follows from those
    dequantized: dict[Tensor, Tensor] = field(default_factory=dict)  # the codes of constants
    moved: dict[Tensor, Tensor] = field(default_factory=dict)  # whence codes with no scale came
    filters: dict[Any, Array] = field(default_factory=dict)  # rearranged weights, to share

    def has_scale(self, tensor: Tensor) -> bool:
        return bool(self.moved.get(tensor, tensor).scales.size)

    def quantization_of(self, tensor: Tensor) -> Quantization:
        return quantization_of(self.moved.get(tensor, tensor))

    def node_of(self, tensor: Tensor) -> int:
        if tensor not in self.nodes:
            dtype, label = tensor.dtype, Label(tensor.name, "constant")
            if tensor.data is None:
                raise ValueError(
                    f"{tensor.name!r} is not an input, a constant or an earlier result"
                )
            self.nodes[tensor] = self.draft.add("constant", (), dtype, label, value=tensor.data)
        return self.nodes[tensor]


class Operation:
    def __init__(self, operator: Operator, progress: Progress) -> None:
        self.inputs, self.outputs = operator.inputs, operator.outputs
        self.options, self.progress, self.draft = operator.options, progress, progress.draft
        self.label = Label(self.outputs[0].name if self.outputs else "", operator.name)

    # ---- Its tensors ----

    def has_input(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def input(self, index: int) -> Tensor:
        if index >= len(self.inputs) or (tensor := self.inputs[index]) is None:
            raise ValueError(f"input {index} is missing")
        return tensor

    @property
    def output(self) -> Tensor:
        if len(self.outputs) != 1:
            raise ValueError(f"it has {len(self.outputs)} outputs; it must have one")
        return self.outputs[0]

    def node(self, index: int = 0) -> int:
        return self.progress.node_of(self.input(index))

    def constant(self, index: int, what: str) -> Array:
        """A view, which may repeat a few elements a great many times."""
        if self.input(index) in self.progress.refused:
            raise AlreadyReported
        return self.value(self.node(index), what)

    def integers(self, index: int, what: str) -> list[int]:
        found = integers(self.constant(index, what))
        self.draft.spend(len(found))
        return found

    def axis(self, index: int) -> int:
        if len(found := self.integers(index, "axis")) != 1:
            raise ValueError(f"it has {len(found)} axes; it must have one")
        return found[0]

    def common_type(self, *indices: int) -> np.dtype[Any]:
        """Of those inputs, or of the first, and of the outputs."""
        tensors = [*map(self.input, indices or [0]), *self.outputs]
        if len(found := dict.fromkeys(tensor.dtype.name for tensor in tensors)) > 1:
            raise ValueError(f"it mixes {' and '.join(found)}, which is not supported")
        return tensors[0].dtype

    def takes_codes(self, *indices: int) -> bool:
        """If not, those inputs and the output are plain numbers, of one type."""
        dtype = self.common_type(*indices)
        if dtype not in CODE_RANGES and dtype.kind != "f" and self.output.scales.size:
            raise ValueError(f"it is quantized to {dtype}, and only int8 and uint8 are supported")
        return dtype in CODE_RANGES

    def takes_floats(self, *indices: int) -> bool:
        """If not, those inputs and the output are codes."""
        if not self.takes_codes(*indices) and self.output.dtype.kind != "f":
            raise ValueError(f"it is not supported for {self.output.dtype}")
        return self.output.dtype.kind == "f"

    def quantization(self, index: int = 0) -> Quantization:
        return self.progress.quantization_of(self.input(index))

    @property
    def output_quantization(self) -> Quantization:
        return self.progress.quantization_of(self.output)

    def passes_on(self, index: int) -> None:
        """The outputs are codes of that input. If the file gives them no scale, they keep its."""
        source = self.progress.moved.get(self.input(index), self.input(index))
        self.progress.moved.update({y: source for y in self.outputs if not y.scales.size})

    # ---- Its options. One that the file leaves out is zero. ----

    def option(self, name: str) -> Any:
        return self.options.get(name, 0)

    def choice(self, name: str, meanings: Mapping[int, T]) -> T:
        if self.option(name) not in meanings:
            raise ValueError(f"its {name} is {self.option(name)}, which is not supported")
        return meanings[self.option(name)]

    @property
    def activation(self) -> Bounds:
        return self.choice("FusedActivationFunction", _ACTIVATIONS)

    def sizes(self, *names: str, default: int = 0) -> tuple[int, ...]:
        return tuple(integer(f"its {name}", self.options.get(name, default), 1) for name in names)

    def window(self, kernel: Sequence[int]) -> dict[str, Any]:
        strides = self.sizes("StrideH", "StrideW")
        dilations = self.sizes("DilationHFactor", "DilationWFactor", default=1)
        same = self.choice("Padding", _PADDINGS)
        return Window(tuple(kernel), strides, dilations, ((0, 0), (0, 0)), same)._asdict()

    # ---- New nodes ----

    def emit(
        self,
        operator: str,
        inputs: Sequence[int],
        dtype: np.dtype[Any] | None = None,
        /,
        **attributes: Any,
    ) -> int:
        """It has the type of its first input, unless it is given another."""
        dtype = self.draft.node(inputs[0]).dtype if dtype is None else dtype
        return self.draft.add(operator, inputs, dtype, self.label, **attributes)

    def store(self, values: Any, dtype: np.dtype[Any] = INT64) -> int:
        return self.emit("constant", (), dtype, value=np.asarray(values, dtype))

    def value(self, node: int, what: str) -> Array:
        if not self.draft.is_constant(node):
            raise ValueError(f"its {what} must be constant")
        if (array := self.draft.value(node)) is None:
            raise ValueError(f"its {what} would take too long to work out")
        return array

    def calculate(self, function: str, *operands: int, **more: Any) -> int:
        return self.emit("calculate", operands, function=function, **more)

    def channels_first(self, image: int) -> int:
        """The graph's layers and pools take this view, which costs nothing."""
        node = self.draft.node(image)
        if node.operator == "transpose" and node.attributes["perm"] == _CHANNELS_LAST:
            return node.inputs[0]
        return self.emit("transpose", [image], perm=_CHANNELS_FIRST)

    def channels_last(self, image: int) -> int:
        return self.emit("transpose", [image], perm=_CHANNELS_LAST)


Lowering = Callable[[Operation], int | list[int]]


def keeping_codes(lowering: Lowering, source: int = 0) -> Lowering:
    """For an operator that gives the codes of its input `source` no new meaning."""

    def lower(op: Operation) -> int | list[int]:
        op.passes_on(source)
        return lowering(op)

    return lower

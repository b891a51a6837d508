"""One node as a lowering sees it: its attributes, and the values of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends.backend import Array
from .._graph.draft import Draft
from .._graph.nodes import Label
from .._graph.operators.numbers import BOOL, PREDICATES
from .._ops.checks import integer
from ._element_types import is_float
from ._quantization import FLOAT32
from ._values import Dequantized, Missing, Stored, Value, apply, constant


class AlreadyReported(Exception):
    """A node lacks something only because an earlier one was refused."""


@dataclass(frozen=True)
class Operation:
    label: Label
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]  # with the specification's defaults
    outputs: int  # how many are wanted
    draft: Draft
    filters: dict[Any, Array]  # weights that earlier nodes have rearranged, for later ones to share

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def input(self, index: int) -> Value:
        if (value := self.optional(index)) is None:
            raise ValueError(f"input {index} is missing")
        return value

    def refusal(self, index: int, reason: str) -> Exception:
        """The error for an input of the wrong kind."""
        value = self.input(index)
        if isinstance(getattr(value, "source", None) or value.plain(), Missing):
            return AlreadyReported()
        return ValueError(reason)

    def common_type(self, *indices: int) -> np.dtype[Any]:
        """That of these inputs, or of all, which must have the same."""
        first, *others = indices or range(len(self.inputs))
        dtype = self.input(first).dtype
        for index in others:
            if (other := self.input(index).dtype) != dtype:
                unsure = first if dtype == FLOAT32 else index  # as a refused node's result is
                raise self.refusal(unsure, f"its inputs are {dtype} and {other}")
        return dtype

    def floats(self, index: int) -> Value:
        if not is_float((value := self.input(index)).dtype):
            raise self.refusal(index, f"its input is {value.dtype}; it must be a float")
        return value

    def quantized(self, index: int) -> Dequantized:
        if not isinstance(value := self.input(index), Dequantized):
            raise self.refusal(index, "its input is not quantized to 8 bits with one scale")
        return value

    def view(self, x: Stored, index: int, what: str) -> Array:
        """The value of input `index`, or of its codes `x`. It may repeat a few elements."""
        if not x.is_constant:
            raise self.refusal(index, f"its {what} must be constant")
        if (array := x.constant) is None:
            raise ValueError(f"its {what} would take too long to work out")
        return array

    def constant(self, index: int, what: str) -> Array:
        array = self.view(self.input(index).plain(), index, what)
        self.draft.spend(array.size)
        return array

    def optional_constant(self, index: int, what: str) -> Array | None:
        return None if self.optional(index) is None else self.constant(index, what)

    def choice(self, name: str, allowed: Collection[Any]) -> Any:
        value = self.attributes[name]
        if value not in allowed:
            names = ", ".join(map(repr, allowed))
            raise ValueError(f"{name} is {value!r}, which is not supported; these are: {names}")
        return value

    def sizes(self, name: str, count: int, least: int) -> list[int]:
        """An attribute that is `count` integers, each `least` by default."""
        values = list(self.attributes.get(name, [least] * count))
        if len(values) != count or min(values) < least:
            raise ValueError(f"{name} is {values}; it must be {count} values of {least} or more")
        integer(name, max(values))
        return values

    def emit(
        self, operator: str, inputs: Sequence[Stored], dtype: np.dtype[Any], /, **attributes: Any
    ) -> Stored:
        return apply(self.label, operator, inputs, dtype, **attributes)

    def calculate(self, function: str, x: Stored, other: Any = None, /, **more: Any) -> Stored:
        """`other` is a tensor, a number, or None."""
        if other is not None and not isinstance(other, Stored):
            other = self.store(np.array(other, x.dtype))
        dtype = BOOL if function in PREDICATES else x.dtype
        return self.emit(
            "calculate", [x, other] if other else [x], dtype, function=function, **more
        )

    def cast(self, x: Stored, dtype: np.dtype[Any]) -> Stored:
        return x if x.dtype == dtype else self.emit("cast", [x], dtype)

    def store(self, array: Array) -> Stored:
        return constant(self.draft, self.label, array)


Lowering = Callable[[Operation], Value | Sequence[Value]]

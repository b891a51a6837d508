"""What a name in the graph stands for while the model is being loaded.

A float tensor is only a promise. A QuantizeLinear asks it for its codes, which it makes with an
integer operator from the codes of its own inputs: that is all the fusion there is. Floats are made
only if somebody, such as an output of the graph, asks for them.
"""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .._backends.backend import Array
from .._ops.activations import all_codes, look_up
from .._ops.checks import CODE_RANGES
from .._ops.tensor import wrap
from ._quantization import FLOAT32, Quantization

Function = Callable[..., Array]
Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)


class Label(NamedTuple):
    name: str
    operator: str

    def __str__(self) -> str:
        return f"{self.name!r} ({self.operator})"


class NodeError(Exception):
    """Why a node cannot be run. It may come to light only when a later node asks for codes."""


@contextmanager
def blaming(label: Label) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError, MemoryError) as error:
        raise NodeError(f"{label}: {error}") from error


class Value(ABC):
    label: Label
    dtype: np.dtype[Any] = FLOAT32

    @abstractmethod
    def plain(self) -> Step:
        """The tensor as ONNX defines it."""

    def codes(self, output: Quantization, bounds: Bounds = UNBOUNDED) -> Step:
        """The tensor clamped to `bounds` and quantized, with one scale."""
        label = Label(self.label.name, "QuantizeLinear")
        step = apply(label, output.quantize, [self.plain()], output.dtype)
        return clamped(step, output, bounds)


class Step(Value):
    """A tensor in memory: a constant, an input of the graph, or `function(*inputs)`."""

    _numbers = itertools.count()

    def __init__(
        self,
        label: Label,
        dtype: np.dtype[Any],
        function: Function | None = None,
        inputs: Sequence[Step] = (),
        constant: Array | None = None,
    ) -> None:
        self.label, self.dtype, self.constant = label, dtype, constant
        self.function, self.inputs = function, inputs
        self.number = next(self._numbers)  # above those of its inputs

    def plain(self) -> Step:
        return self


class Missing(Step):
    """The output of a node that was refused. What follows from that is not reported again."""


def constant(label: Label, array: Array) -> Step:
    return Step(label, array.dtype, constant=array)


def apply(label: Label, function: Function, inputs: Sequence[Step], dtype: np.dtype[Any]) -> Step:
    """A step of the run, or its result now if every input is constant."""
    if any(isinstance(step, Missing) for step in inputs):
        return Missing(label, dtype)
    if all(step.constant is not None for step in inputs):
        return constant(label, np.asarray(function(*(step.constant for step in inputs))))
    return Step(label, dtype, function, inputs)


class Mapped(Value):
    """Floats that are a function of 8-bit codes, however many nodes it took to say so."""

    def __init__(self, label: Label, source: Step, table: Array) -> None:
        self.label, self.source, self.table = label, source, table

    def plain(self) -> Step:
        return apply(self.label, partial(_look_up_floats, self.table), [self.source], FLOAT32)

    def codes(self, output: Quantization, bounds: Bounds = UNBOUNDED) -> Step:
        table = output.to_codes(np.clip(self.table, *bounds))
        if table.dtype == self.source.dtype and (table == all_codes(table.dtype)).all():
            return self.source
        return apply(self.label, partial(_look_up_codes, table), [self.source], output.dtype)

    def over(self, source: Step) -> Mapped:
        """The same function of other codes."""
        return Mapped(self.label, source, self.table)


def _look_up_codes(table: Array, codes: Array) -> Array:
    return look_up(wrap(codes, 1.0, 0), table, 1.0, 0).codes


def _look_up_floats(table: Array, codes: Array) -> Array:
    return np.asarray(table[codes.view(np.uint8)])


class Dequantized(Mapped):
    """Codes with one scale: what the integer operators take."""

    def __init__(self, label: Label, source: Step, quantization: Quantization) -> None:
        super().__init__(label, source, quantization.to_floats(all_codes(source.dtype)))
        self.quantization = quantization

    def plain(self) -> Step:
        return apply(self.label, self.quantization.dequantize, [self.source], FLOAT32)

    def over(self, source: Step) -> Mapped:
        return Dequantized(self.label, source, self.quantization)


class Parameter(Value):
    """Codes with many scales, or int32 ones: weights and biases, as a rule."""

    def __init__(self, label: Label, source: Step, quantization: Quantization) -> None:
        self.label, self.source, self.quantization = label, source, quantization

    def plain(self) -> Step:
        return apply(self.label, self.quantization.to_floats, [self.source], FLOAT32)


def dequantized(label: Label, source: Step, quantization: Quantization) -> Value:
    simple = quantization.axis is None and source.dtype in CODE_RANGES
    return (Dequantized if simple else Parameter)(label, source, quantization)


class Deferred(Value):
    """An operator's float result, waiting to learn how it will be quantized.

    `codes` is asked only for the type `native`, if that is given.
    """

    def __init__(
        self,
        label: Label,
        floats: Callable[[], Step],
        codes: Callable[[Quantization, Bounds], Step] | None = None,
        native: np.dtype[Any] | None = None,
    ) -> None:
        self.label, self._floats, self._codes, self._native = label, floats, codes, native
        self._made: dict[tuple[Quantization, Bounds], Step] = {}

    @cached_property
    def _plain(self) -> Step:
        with blaming(self.label):
            return self._floats()

    def plain(self) -> Step:
        return self._plain

    def codes(self, output: Quantization, bounds: Bounds = UNBOUNDED) -> Step:
        if self._codes is None:
            return super().codes(output, bounds)
        if self._native is not None and self._native != output.dtype:
            native = output.stored_as(self._native)
            return Dequantized(self.label, self.codes(native, bounds), native).codes(output)
        if (output, bounds) not in self._made:
            with blaming(self.label):
                self._made[output, bounds] = self._codes(output, bounds)
        return self._made[output, bounds]


def clamped(step: Step, quantization: Quantization, bounds: Bounds) -> Step:
    """For operators that take no activation. It adds a step only if some code would change."""
    if bounds == UNBOUNDED:
        return step
    return Dequantized(Label(step.label.name, "Clip"), step, quantization).codes(
        quantization, bounds
    )


def on_grid(bounds: Bounds, quantization: Quantization) -> Bounds | None:
    """An activation, moved to the values of its codes so that every way of rounding it agrees."""
    codes = quantization.to_codes(np.array(bounds, FLOAT32))
    low, high = quantization.to_floats(codes).tolist()
    return None if tuple(codes) == CODE_RANGES[quantization.dtype] else (low, high)

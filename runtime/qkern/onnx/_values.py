"""What a name in the file stands for while the model is being imported.

A float tensor is only a promise. A QuantizeLinear asks it for its codes, which it makes with an
integer operator from the codes of its own inputs. It also has a node for its floats, but that
stays in the graph only if somebody, such as an output, reads it.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._backends.backend import Array
from .._graph.draft import Draft
from .._graph.nodes import Label, blaming
from .._graph.steps import CodeBounds
from .._ops.activations import all_codes
from .._ops.checks import CODE_RANGES
from ._quantization import FLOAT32, Quantization

Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)


class Value(ABC):
    dtype: np.dtype[Any] = FLOAT32

    def __init__(self, label: Label) -> None:
        self.label = label
        self._made: dict[tuple[Quantization, Bounds], Stored] = {}

    @abstractmethod
    def plain(self) -> Stored:
        """The tensor as ONNX defines it."""

    def codes(self, output: Quantization, bounds: Bounds = UNBOUNDED) -> Stored:
        """The tensor clamped to `bounds` and quantized, with one scale."""
        waiting: list[tuple[Value, Bounds]] = [(self, bounds)]  # a chain may be too long to recurse
        while waiting:
            value, limits = waiting[-1]
            if (output, limits) in value._made:
                waiting.pop()
                continue
            sources, inner = value._needs(limits)
            if missing := [(x, inner) for x in sources if (output, inner) not in x._made]:
                waiting += missing[::-1]
                continue
            with blaming(value.label):
                made = value._make(output, limits, [x._made[output, inner] for x in sources])
            value._made[output, limits] = made
        return self._made[output, bounds]

    def _needs(self, bounds: Bounds) -> tuple[Sequence[Value], Bounds]:
        """The values whose codes `_make` takes, and the bounds to ask them for."""
        return (), bounds

    def _make(self, output: Quantization, bounds: Bounds, sources: Sequence[Stored]) -> Stored:
        label = Label(self.label.name, "QuantizeLinear")
        codes = apply(label, "quantize", [self.plain()], output.dtype, output=output.pair)
        return clamped(codes, output, bounds)


class Stored(Value):
    """A tensor that has a node in the graph."""

    def __init__(self, label: Label, dtype: np.dtype[Any], draft: Draft, number: int) -> None:
        super().__init__(label)
        self.dtype, self.draft, self.number = dtype, draft, number

    def plain(self) -> Stored:
        return self

    @property
    def is_constant(self) -> bool:
        return self.draft.is_constant(self.number)

    @property
    def constant(self) -> Array | None:
        return self.draft.value(self.number) if self.is_constant else None


class Missing(Stored):
    """The output of a node that was refused. What follows from that is not reported again."""

    def __init__(self, label: Label, dtype: np.dtype[Any], draft: Draft) -> None:
        super().__init__(label, dtype, draft, -1)

    @property
    def is_constant(self) -> bool:
        return False


def constant(draft: Draft, label: Label, array: Array) -> Stored:
    number = draft.add("constant", (), array.dtype, label, value=array)
    return Stored(label, array.dtype, draft, number)


def apply(
    label: Label,
    operator: str,
    inputs: Sequence[Stored],
    dtype: np.dtype[Any],
    /,
    **attributes: Any,
) -> Stored:
    """A new node, for one of the graph's operators."""
    draft = inputs[0].draft
    if any(isinstance(x, Missing) for x in inputs):
        return Missing(label, dtype, draft)
    number = draft.add(operator, [x.number for x in inputs], dtype, label, **attributes)
    return Stored(label, dtype, draft, number)


class Mapped(Value):
    """Floats that are a function of 8-bit codes, however many nodes it took to say so."""

    def __init__(self, label: Label, source: Stored, table: Array) -> None:
        super().__init__(label)
        self.source, self.table = source, table
        self._plain: Stored | None = None

    def plain(self) -> Stored:
        self._plain = self._plain or self._floats()
        return self._plain

    def _floats(self) -> Stored:
        return apply(self.label, "look_up_numbers", [self.source], FLOAT32, table=self.table)

    def _make(self, output: Quantization, bounds: Bounds, sources: Sequence[Stored]) -> Stored:
        table = output.to_codes(np.clip(self.table, *bounds))
        if table.dtype == self.source.dtype and (table == all_codes(table.dtype)).all():
            return self.source
        return apply(self.label, "look_up", [self.source], output.dtype, table=table)

    def over(self, source: Stored) -> Mapped:
        """The same function of other codes."""
        return Mapped(self.label, source, self.table)


class Dequantized(Mapped):
    """Codes with one scale: what the integer operators take."""

    def __init__(self, label: Label, source: Stored, quantization: Quantization) -> None:
        super().__init__(label, source, quantization.to_floats(all_codes(source.dtype)))
        self.quantization = quantization

    def _floats(self) -> Stored:
        return apply(self.label, "dequantize", [self.source], FLOAT32, input=self.quantization.pair)

    def over(self, source: Stored) -> Mapped:
        return Dequantized(self.label, source, self.quantization)


def as_codes(value: Value) -> Value:
    """As Dequantized, if it is a function of codes that gives only multiples of one scale.

    A ReLU does, which is why quantization-aware training does not quantize its result again.
    """
    if not isinstance(value, Mapped) or isinstance(value, Dequantized):
        return value
    table, dtype = value.table, value.source.dtype
    scale = abs(table[table != 0]).min(initial=np.inf)
    if not (np.isfinite(table).all() and np.isfinite(scale)):
        return value
    # With this zero point the largest value keeps its code, so a ReLU becomes a mere clamp.
    zero_point = all_codes(dtype)[table.argmax()] - np.rint(float(table.max()) / float(scale))
    quantization = Quantization(float(scale), int(np.clip(zero_point, *CODE_RANGES[dtype])), dtype)
    if (quantization.to_floats(quantization.to_codes(table)) != table).any():
        return value
    return Dequantized(value.label, value.codes(quantization), quantization)


class Parameter(Value):
    """Codes with many scales, or wider ones: weights and biases, as a rule."""

    def __init__(self, label: Label, source: Stored, quantization: Quantization) -> None:
        super().__init__(label)
        self.source, self.quantization = source, quantization
        self._plain = apply(label, "dequantize_along", [source], FLOAT32, **quantization.along)

    def plain(self) -> Stored:
        return self._plain


class Sums(Value):
    """The int32 bias of an operator such as QLinearConv, which is in the units of its sums."""

    def __init__(self, source: Stored, floats: Stored) -> None:
        super().__init__(floats.label)
        self.source, self._floats = source, floats

    def plain(self) -> Stored:
        return self._floats


def dequantized(label: Label, source: Stored, quantization: Quantization) -> Value:
    return (Dequantized if quantization.is_simple else Parameter)(label, source, quantization)


class Deferred(Value):
    """An operator's float result, waiting to learn how it will be quantized.

    `make(output, bounds, *codes)` gets the codes of the `sources`, within `pass_on(bounds)`. It is
    asked only for the type `native`, if that is given. It may decline, by returning None.
    """

    def __init__(
        self,
        floats: Stored,
        make: Callable[..., Stored | None],
        native: np.dtype[Any] | None = None,
        sources: Sequence[Value] = (),
        pass_on: Callable[[Bounds], Bounds] = lambda bounds: bounds,
    ) -> None:
        super().__init__(floats.label)
        self._floats, self._maker, self._native = floats, make, native
        self._sources, self._pass_on = sources, pass_on

    def plain(self) -> Stored:
        return self._floats

    def _needs(self, bounds: Bounds) -> tuple[Sequence[Value], Bounds]:
        return self._sources, self._pass_on(bounds)

    def _make(self, output: Quantization, bounds: Bounds, sources: Sequence[Stored]) -> Stored:
        if self._native is not None and self._native != output.dtype:
            native = output.stored_as(self._native)
            return Dequantized(self.label, self.codes(native, bounds), native).codes(output)
        return self._maker(output, bounds, *sources) or super()._make(output, bounds, ())


def clamped(codes: Stored, quantization: Quantization, bounds: Bounds) -> Stored:
    """For operators that take no activation. It adds a node only if some code would change."""
    if bounds == UNBOUNDED:
        return codes
    label = Label(codes.label.name, "Clip")
    return Dequantized(label, codes, quantization).codes(quantization, bounds)


def code_bounds(bounds: Bounds, quantization: Quantization) -> CodeBounds:
    low, high = quantization.to_codes(np.array(bounds, FLOAT32)).tolist()
    return low, high

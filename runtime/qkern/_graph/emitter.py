"""What an operator lowers itself with. Steps on constants are run at once, within a budget."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends.backend import Array
from .._backends.native import best_target
from .._ops.context import backend_for
from .._ops.layout import Axes
from .encode import Encoder, Layers
from .nodes import Label, NodeError
from .steps import Step
from .tensors import Buffer, Tensor, dense_strides

MOST_BYTES = 2**32  # of the arena and the outputs together
_FEW_BYTES = 64  # as in a shape
_MOST_RANK = 64
_FREE_WORK = 1024  # as little as this costs less than the node took to read


class TooLarge(NodeError):
    """A model would need more memory than the limit."""


def too_large(what: str, size: int) -> TooLarge:
    return TooLarge(f"{what} would take {size} bytes, and the limit is {MOST_BYTES}")


class Emitter:
    def __init__(self, budget: float) -> None:
        self.steps: list[Step] = []
        self.strings: list[object] = []
        self.budget = budget  # the elements that may still be computed before the run
        self.starved = False  # whether more than that was wanted
        # How often a lowering has read weights, or more of a large tensor than its layout.
        self.particulars = 0
        # Of the node that is being lowered:
        self.label = Label("", "")
        self.dtype: np.dtype[Any] = np.dtype(np.uint8)
        self.is_output = False
        self._small_constants: dict[tuple[np.dtype[Any], Axes, bytes], Tensor] = {}
        self._copies: dict[tuple[Tensor, Axes], Tensor] = {}

    # ---- Constants ----

    def affords(self, work: float) -> bool:
        if work > max(self.budget, _FREE_WORK):
            self.starved = True
            return False
        self.budget -= work
        return True

    def spend(self, work: float) -> None:
        if not self.affords(work):
            raise ValueError(f"it needs {work} values before the run, which is too many")

    def constant(self, array: Array) -> Tensor:
        """Small arrays that are equal give one tensor, so that what follows from them is shared."""
        if array.nbytes > _FEW_BYTES or array.dtype.hasobject:
            return self._new_constant(array)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._small_constants:
            self._small_constants[key] = self._new_constant(array)
        return self._small_constants[key]

    def _new_constant(self, array: Array) -> Tensor:
        dtype = array.dtype
        if dtype.hasobject:
            first = len(self.strings)
            self.strings += array.flat
            array = np.arange(first, len(self.strings), dtype=np.intp).reshape(array.shape)
        data = np.require(array, None, ["C", "A"]).reshape(-1).view(np.uint8)
        strides = dense_strides(array.shape, dtype.itemsize)
        return Tensor(Buffer(data.size, data), 0, array.shape, strides, dtype)

    def value(self, x: Tensor) -> Array:
        if x.buffer.data is None:
            raise ValueError("one of its inputs is too large to work out before the run")
        array = x.within(x.buffer.data)
        self.particulars += not is_small_constant(x)
        if not x.dtype.hasobject:
            return array
        self.spend(x.size)
        return strings_at(self.strings, array)

    # ---- Steps ----

    def check_size(self, shape: Sequence[int], dtype: np.dtype[Any]) -> int:
        if (shape and min(shape) < 0) or len(shape) > _MOST_RANK:
            raise ValueError(f"its result would have the shape {tuple(shape[: _MOST_RANK + 1])}")
        size = math.prod(shape) * dtype.itemsize
        if size > MOST_BYTES:
            raise too_large(f"{self.label}: its result, of shape {tuple(shape)},", size)
        return size

    def empty(
        self, shape: Sequence[int], dtype: np.dtype[Any], order: Sequence[int] | None = None
    ) -> Tensor:
        buffer, shape = Buffer(self.check_size(shape, dtype)), tuple(shape)
        if not buffer.size:
            buffer.data = np.empty(0, np.uint8)
        return Tensor(buffer, 0, shape, dense_strides(shape, dtype.itemsize, order), dtype)

    def step(
        self,
        kind: str,
        y: Tensor,
        x: Tensor,
        other: Tensor | None = None,
        /,
        *more: Tensor,
        **params: Any,
    ) -> Step:
        return Step(kind, y, x, other, params, self.label, (), more)

    def emit(self, *steps: Step, work_each: int = 1) -> None:
        """All the steps that write one new buffer. `work_each` is for an element of it."""
        writing = [step for step in steps if 0 not in step.y.shape]
        varying = [x for step in writing for x in step.sources if x.buffer.data is None]
        if varying or not self.affords(work_each * sum(step.y.size for step in writing)):
            self.steps += writing
        else:
            for step in writing:
                is_small = "layer" not in step.params and all(map(is_small_constant, step.sources))
                self.particulars += not is_small
                _run_now(step)

    # ---- Layouts ----

    def dense(self, x: Tensor, order: Sequence[int] | None = None) -> Tensor:
        """x in this order of memory, or in C's. Every copy for the sake of layout is made here."""
        order = tuple(range(x.rank) if order is None else order)
        if (strides := dense_strides(x.shape, x.dtype.itemsize, order)) == x.strides:
            return x
        if x.has_strides(strides):
            return x.viewed(x.shape, strides)
        self.particulars += not is_small_constant(x)
        if (x, order) not in self._copies:
            y = self.empty(x.shape, x.dtype, order)
            self.emit(self.step("copy", y, x))
            self._copies[x, order] = y
        return self._copies[x, order]

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x.reshaped(shape) or self.dense(x).stored_as(shape)


def is_small_constant(x: Tensor) -> bool:
    return x.buffer.size <= _FEW_BYTES and x.buffer.data is not None


def leader(*tensors: Tensor) -> Tensor:
    """The operand whose layout a result should have: a large one that was made late."""
    return max(tensors, key=lambda x: (x.size, not x.is_constant, x.buffer.number))


def strings_at(strings: list[object], numbers: Array) -> Array:
    return np.fromiter((strings[n] for n in numbers.flat), object).reshape(numbers.shape)


def _run_now(step: Step) -> None:
    backend = backend_for(best_target())
    call, encoder, addresses = backend.call(), Encoder(Layers(backend)), []
    for tensor in step.tensors:
        if tensor.buffer.data is None:
            tensor.buffer.data = np.empty(tensor.buffer.size, np.uint8)
        addresses.append(call.address(tensor.buffer.data) + tensor.offset)
    call.run("qk_step_run", backend.context, encoder.step(call, step, addresses))

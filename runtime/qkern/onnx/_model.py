"""A loaded model: a list of steps over numbered slots."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._backends.backend import Array
from .._backends.float_mode import in_default_float_mode
from .._ops.checks import floats
from .._ops.context import current_backend, using
from ._graph import Input, Source, read
from ._layers import LayerCall
from ._lower import lower
from ._quantization import FLOAT32
from ._values import Function, Label, Step

_LARGEST_REHEARSAL = 2**22  # elements of an input
_HEAP_BLOCK = 31 * 2**20


class Instruction(NamedTuple):
    label: Label
    function: Function
    sources: list[int]
    result: int
    dead: list[int]  # slots that nothing later reads


# Called in place of an instruction's function, with its arguments.
Runner = Callable[[Instruction, list[Array]], Array]


class Model:
    """What `load` returns. It keeps the target that it was loaded under; threads may share it."""

    def __init__(self, source: Source) -> None:
        self._backend = current_backend()
        graph = read(source)
        self._inputs, self._output_names = graph.inputs, graph.outputs
        with np.errstate(all="ignore"):
            inputs, outputs = lower(graph)
        steps = [*inputs, *sorted(_needed(outputs) - {*inputs}, key=lambda step: step.number)]
        slots = {step: slot for slot, step in enumerate(steps)}
        self._constants = [step.constant for step in steps[len(inputs) :]]
        self._outputs = [slots[step] for step in outputs]
        self._program: list[Instruction] = []
        needed = set(self._outputs)
        for step in reversed(steps):
            if step.function:
                sources = [slots[source] for source in step.inputs]
                dead = list({*sources} - needed)
                self._program.append(
                    Instruction(step.label, step.function, sources, slots[step], dead)
                )
                needed.update(sources)
        self._program.reverse()

    @property
    def inputs(self) -> list[Input]:
        """The `name`, `dtype` and `shape` of each. A symbolic dimension is a string."""
        return list(self._inputs)

    @property
    def outputs(self) -> list[str]:
        """The names of what `run` returns."""
        return list(self._output_names)

    @property
    def target(self) -> str:
        return self._backend.name

    def run(self, inputs: Mapping[str, ArrayLike]) -> list[Array]:
        """The outputs, as new C-contiguous arrays, for a value of each input."""
        return self._run(inputs, None)

    def __repr__(self) -> str:
        names = [item.name for item in self._inputs]
        return f"Model(inputs={names}, outputs={self.outputs}, target={self.target!r})"

    @in_default_float_mode
    def _run(self, inputs: Mapping[str, ArrayLike], runner: Runner | None) -> list[Array]:
        slots: list[Any] = self._checked(inputs) + self._constants
        with using(self._backend), np.errstate(all="ignore"):
            for instruction in self._program:
                label, function, sources, result, dead = instruction
                arguments = [slots[source] for source in sources]
                try:
                    slots[result] = (
                        runner(instruction, arguments) if runner else function(*arguments)
                    )
                except (ValueError, TypeError, LookupError, OverflowError) as error:
                    raise ValueError(f"node {label}: {error}") from error
                for slot in dead:  # so that the allocator hands out the same, cached, memory again
                    slots[slot] = None
        return [np.array(slots[slot], order="C") for slot in self._outputs]

    def _checked(self, inputs: Mapping[str, ArrayLike]) -> list[Any]:
        names = [item.name for item in self._inputs]
        if not isinstance(inputs, Mapping):
            raise TypeError(
                f"inputs must be a dict with the keys {names}, not {type(inputs).__name__}"
            )
        if inputs.keys() != set(names):
            raise ValueError(f"the inputs given are {list(inputs)}; the model's are {names}")
        return [_checked_input(item, inputs[item.name]) for item in self._inputs]

    def _pack(self) -> None:
        """Layers choose an algorithm by shape: if sizes are known, walk a batch of one through."""
        zeros = {}
        for name, dtype, shape in self._inputs:
            sizes = [1 if i == 0 and isinstance(n, str) else n for i, n in enumerate(shape or "??")]
            known = [n for n in sizes if isinstance(n, int)]
            if known != sizes or math.prod(known) > _LARGEST_REHEARSAL:
                return
            zeros[name] = np.zeros(known, dtype)
        with suppress(ValueError, MemoryError):  # a real run will explain, if it fails too
            self._run(zeros, _rehearse)


@in_default_float_mode
def load(model: Source) -> Model:
    """Load a statically quantized model from a path, from bytes or from an `onnx.ModelProto`.

    Raises ValueError if it is malformed, or with a list of every node that is not supported.
    """
    loaded = Model(model)
    loaded._pack()
    # glibc returns a freed block to the system, to be faulted in again on the next run, unless it
    # has seen a larger one freed (up to 32 MB). This one is never touched, so it costs nothing.
    np.empty(_HEAP_BLOCK, np.uint8)
    return loaded


def _rehearse(instruction: Instruction, arguments: list[Array]) -> Array:
    function = instruction.function
    return (function.rehearse if isinstance(function, LayerCall) else function)(*arguments)


def _needed(outputs: list[Step]) -> set[Step]:
    found, waiting = set(), list(outputs)
    while waiting:
        if (step := waiting.pop()) not in found:
            found.add(step)
            waiting += step.inputs
    return found


def _checked_input(expected: Input, value: ArrayLike) -> Array:
    name, dtype, shape = expected
    array = np.asarray(value)
    untyped = isinstance(value, list | tuple | int | float)
    if dtype == FLOAT32 and (array.dtype.kind == "f" or untyped):
        array = floats(f"input {name!r}", array)
    elif untyped and array.dtype.kind in "biuf" and (array.astype(dtype) == array).all():
        array = array.astype(dtype)
    if array.dtype != dtype:
        raise TypeError(f"input {name!r} is {array.dtype}; it must be {dtype}")
    if shape is not None and (
        len(shape) != array.ndim
        or any(n != m for n, m in zip(shape, array.shape, strict=True) if isinstance(n, int))
    ):
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"input {name!r} has shape {array.shape}; it must be ({wanted})")
    return array

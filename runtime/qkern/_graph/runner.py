"""A graph on one target, with the programs and the memory that its runs have needed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from .._backends.backend import Array, Backend
from .._backends.float_mode import in_default_float_mode
from .._ops.layout import Axes, memory_order
from .absorb_pads import absorb_pads
from .draft import BUDGET, BUDGET_FOR_EACH
from .emitter import TooLarge
from .encode import Layers
from .inputs import Inputs, InputsOrTensors, as_codes, checked_inputs
from .lower import Given, inputs_that_decide_shapes
from .nodes import Graph, NodeError, blaming, refusal
from .operators import OPERATORS
from .program import Program, new_memory
from .repeats import Likeness, likenesses
from .rerun import MOST_COPIED_BYTES, Rerun, rerun_of
from .schedule import BUDGET_OF_A_RUN, schedule

MOST_PROGRAMS = 32


class _Known(NamedTuple):
    """An input that decides shapes, in a form that can be a key."""

    shape: Axes
    elements: bytes | tuple[object, ...]


@dataclass(slots=True)
class _Seat:
    """The memory of one run at a time, and what was last run in it."""

    memory: Array
    last: Program | None = None
    runs: int = 0  # of that, in a row
    rerun: Rerun | None = None


class Runner:
    def __init__(self, graph: Graph, backend: Backend, optimize: bool = True) -> None:
        self.graph, self.backend = absorb_pads(graph) if optimize else graph, backend
        self._known = inputs_that_decide_shapes(self.graph)
        self._idle: list[_Seat] = []
        layers = _create_layers(self.graph, backend)
        alike = likenesses(self.graph) if optimize else None
        self._programs = lru_cache(MOST_PROGRAMS)(partial(_plan, self.graph, layers, alike))
        self._plan_ahead(optimize)

    def _plan_ahead(self, optimize: bool) -> None:
        """Layers pack their weights for a shape: if sizes are known, plan for a batch of one."""
        given = []
        for _, _, shape in self.graph.inputs:
            sizes = [1 if i == 0 and isinstance(n, str) else n for i, n in enumerate(shape or ())]
            known = tuple(n for n in sizes if isinstance(n, int))
            if shape is None or len(known) < len(sizes) or self._known:
                return
            given.append(Given(known))
        constants = (n.attributes["value"] for n in self.graph.nodes if n.operator == "constant")
        budget = BUDGET + BUDGET_FOR_EACH * sum(array.size for array in constants)
        try:
            if not schedule(self.graph, given, budget, optimize).lowered.starved:
                self._programs(self.backend.thread_setting, *given)
        except TooLarge as error:
            raise refusal([error]) from None
        except ValueError:
            pass  # a real run will explain, if it fails too

    def prepare(self, inputs: Inputs) -> tuple[Program, list[Array]]:
        """The program for these inputs, and their elements as it reads them."""
        return self._program_for(checked_inputs(self.graph.inputs, inputs))

    def _program_for(self, given: list[Array]) -> tuple[Program, list[Array]]:
        arrays, keys = list(given), list[Any]()
        for index, array in enumerate(arrays):
            flags = array.flags
            if index in self._known:
                elements = tuple(array.flat) if array.dtype.hasobject else array.tobytes()
                keys.append(_Known(array.shape, elements))
            elif flags.c_contiguous and flags.aligned:
                keys.append((array.shape, None))  # equal to a Given, and quicker to make
            else:
                order = memory_order(array.shape, array.strides)
                arrays[index] = np.require(array.transpose(order), None, ["C", "A"])
                keys.append((array.shape, None if order == tuple(sorted(order)) else order))
        return self._programs(self.backend.thread_setting, *keys), arrays

    def run(self, inputs: InputsOrTensors) -> list[Array]:
        try:
            seat = self._idle.pop()
        except IndexError:
            seat = _Seat(new_memory(0))
        try:
            return (seat.rerun and seat.rerun(inputs)) or self._run_in(seat, inputs)
        finally:
            self._idle.append(seat)

    def _run_in(self, seat: _Seat, inputs: InputsOrTensors) -> list[Array]:
        given = checked_inputs(self.graph.inputs, as_codes(self.graph, inputs))
        program, arrays = self._program_for(given)
        if program is not seat.last:
            seat.last, seat.runs, seat.rerun = program, 0, None
        if seat.memory.size < program.size:
            seat.memory = new_memory(program.size)
        memory, outputs = seat.memory[: program.size], program.new_outputs()
        program.run(memory, arrays, outputs)
        seat.runs += 1
        if seat.runs == 2 and program.can_be_bound and not self._known:
            is_small = sum(array.nbytes for array in given + outputs) <= MOST_COPIED_BYTES
            if is_small and all(x.flags.c_contiguous and not x.dtype.hasobject for x in given):
                seat.rerun = rerun_of(program, self.backend, memory, self.graph.inputs, given)
        return program.finished(outputs)


def _create_layers(graph: Graph, backend: Backend) -> Layers:
    layers, problems = Layers(backend), []
    for node in graph.nodes[len(graph.inputs) :]:
        try:
            with blaming(node.label):
                if layers_of := OPERATORS[node.operator].layers:
                    for layer in layers_of(**node.attributes):
                        layers.address(layer)
        except NodeError as error:
            problems.append(error)
    if problems:
        raise refusal(problems)
    return layers


@in_default_float_mode
def _plan(
    graph: Graph, layers: Layers, alike: list[Likeness] | None, threads: int, *keys: Any
) -> Program:
    """Without `alike` it does not optimize. `threads` only tells programs apart."""
    given: list[Given | Array] = []
    for key, (_, dtype, _) in zip(keys, graph.inputs, strict=True):
        if not isinstance(key, _Known):
            given.append(Given(*key))
        elif isinstance(key.elements, bytes):
            given.append(np.frombuffer(key.elements, dtype).reshape(key.shape))
        else:
            given.append(np.fromiter(key.elements, object).reshape(key.shape))
    try:
        return Program(
            layers, schedule(graph, given, BUDGET_OF_A_RUN, alike is not None, alike or ())
        )
    except NodeError as error:
        raise ValueError(f"node {error}") from error

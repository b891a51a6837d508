"""A schedule, planned by the C library for one target. A run of it is one foreign call."""

from __future__ import annotations

import struct
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._backends.backend import Array, Call, Handle
from .._build.abi import CONSTANTS
from .arena import ALIGNMENT, aligned
from .emitter import strings_at
from .encode import Encoder, Layers, step_name
from .interrupts import watching_for_signals
from .nodes import blaming
from .schedule import Schedule
from .tensors import Buffer, Tensor, stored_dtype

_SCRATCH, _ARENA = 0, 1  # the first of a run's buffers; then come inputs, outputs and constants


def new_memory(size: int) -> Array:
    block = np.empty(size + ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % ALIGNMENT :][:size]


class Program:
    """Threads may share it. Each run brings its own memory."""

    def __init__(self, layers: Layers, schedule: Schedule) -> None:
        self._layers, self._backend = layers, layers.backend
        self.steps, inputs, outputs, self._strings, _ = schedule.lowered
        self.arena = schedule.arena
        self._results = [(output.shape, stored_dtype(output.dtype)) for output in outputs]
        self._texts = [i for i, output in enumerate(outputs) if output.dtype.hasobject]
        self._given = [i for i, tensor in enumerate(inputs) if not tensor.is_constant]
        used = {t.buffer: t.dtype for step in self.steps for t in step.tensors if t.is_constant}
        self.constants = [(b.data, dtype) for b, dtype in used.items() if b.data is not None]
        outside = [*(inputs[i].buffer for i in self._given), *(t.buffer for t in outputs), *used]
        self._numbers: dict[Buffer, int] = {b: i for i, b in enumerate(outside, _ARENA + 1)}
        self._word = {4: "I", 8: "Q"}[self._backend.word]
        self._table = struct.Struct(f"={_ARENA + 1 + len(outside) - len(used)}{self._word}")
        self._constant_addresses: bytes | None = None
        self._plan()

    def _plan(self) -> None:
        backend, count = self._backend, struct.pack(f"={self._word}", len(self.steps))
        handle, encoder = Handle(backend, "qk_program", lambda call: count), Encoder(self._layers)
        one_call = backend.shares_memory and backend.call()  # whose addresses hold for every step
        with np.errstate(over="ignore"):
            for step in self.steps:
                call, places = one_call or backend.call(), sum(map(self.place, step.tensors), ())
                name = step_name(step.label, CONSTANTS["QK_LONGEST_NAME"]).encode() + b"\0"
                with blaming(step.label):
                    call.run(
                        "qk_program_add",
                        backend.context,
                        handle.address,
                        encoder.step_once(call, step),
                        struct.pack(f"={len(places)}{self._word}", *places),
                        name,
                    )
        self._handle, self._address, self._generation = handle, handle.address, backend.generation
        whole = self._describe(0, len(self.steps))
        self.scratch_size, self._cycles = aligned(whole["scratch_size"]), whole["cycles"]
        self.size = self.arena.size + self.scratch_size
        self._is_long = (
            backend.shares_memory and self._cycles > CONSTANTS["QK_CYCLES_BETWEEN_WATCHES"]
        )

    def _describe(self, first: int, end: int) -> dict[str, Any]:
        call = self._backend.call()
        if self._generation != self._backend.generation:  # the guest has been started again
            self._plan()
        return call.fetch("qk_step_info", "qk_program_describe", self._address, first, end)

    @cached_property
    def infos(self) -> list[dict[str, Any]]:
        """A qk_step_info for each step."""
        return [self._describe(i, i + 1) for i in range(len(self.steps))]

    def place(self, tensor: Tensor) -> tuple[int, int]:
        """Its buffer and its offset, as in a qk_place."""
        if (number := self._numbers.get(tensor.buffer)) is None:
            return _ARENA, self.arena.offsets[tensor.buffer] + tensor.offset
        return number, tensor.offset

    def new_outputs(self) -> list[Array]:
        return [np.empty(shape, dtype) for shape, dtype in self._results]

    def finished(self, outputs: list[Array]) -> list[Array]:
        for index in self._texts:
            outputs[index] = strings_at(self._strings, outputs[index])
        return outputs

    def run(
        self, memory: Array, inputs: Sequence[Array], outputs: list[Array], only: int | None = None
    ) -> None:
        """`memory` has `size` aligned bytes, and the inputs are dense. `only` names one step."""
        backend, call = self._backend, self._backend.call()
        if self._generation != backend.generation:  # the guest has been started again
            self._plan()
        call.cycles, reads = self._cycles, only is not None
        table = self._buffers(call, memory, inputs, outputs, reads)
        first, end = (0, len(self.steps)) if only is None else (only, only + 1)
        arguments = "qk_program_run", backend.context, self._address, table, first, end
        if self._is_long and threading.current_thread() is threading.main_thread():
            with watching_for_signals() as watch:
                call.run(*arguments, watch)
        else:
            call.run(*arguments, 0)

    @property
    def can_be_bound(self) -> bool:
        return self._backend.shares_memory and not self._is_long and not self._texts

    def bind(self, call: Call, memory: Array, inputs: list[Array], outputs: list[Array]) -> int:
        """The address of a qk_whole_run on these arrays. It lasts as long as the call does."""
        context, table = self._backend.context, self._buffers(call, memory, inputs, outputs, False)
        fields = {"context": call.constant(context), "buffers": call.constant(table)}
        return call.constant(call.struct("qk_whole_run", program=self._address, **fields))

    def _buffers(
        self, call: Call, memory: Array, inputs: Sequence[Array], outputs: list[Array], reads: bool
    ) -> bytes:
        arena = call.address(memory, True, reads)
        table = self._table.pack(
            arena + self.arena.size,
            arena,
            *[call.address(inputs[index]) for index in self._given],
            *[call.address(output, True, reads) for output in outputs],
        )
        return (
            table + (self._constant_addresses or self._addresses(call)) if self.constants else table
        )

    def _addresses(self, call: Call) -> bytes:
        addresses = [call.address(constant) for constant, _ in self.constants]
        packed = struct.pack(f"={len(addresses)}{self._word}", *addresses)
        if self._backend.shares_memory:
            self._constant_addresses = packed
        return packed

    def result(self, position: int, memory: Array, outputs: list[Array]) -> Array:
        """What the step at `position` wrote, just after it has run."""
        y = self.steps[position].y
        if y.buffer.in_arena:
            return y.within(memory[self.arena.offsets[y.buffer] :])
        output = outputs[self._numbers[y.buffer] - _ARENA - 1 - len(self._given)]
        return y.within(output.reshape(-1).view(np.uint8))

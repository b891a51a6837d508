"""A run of a model on noise, in a form that `qkern_check` can repeat and that takes few bytes.

Each element of an input is one of 256 choices, picked by a hash of its place. Results are kept as
CRC-32s of their little-endian bytes. templates/check.c.jinja does both in C.
"""

from __future__ import annotations

import zlib
from typing import NamedTuple

import numpy as np

from ..._backends.backend import Array
from ..._ops.activations import all_codes
from ..program import new_memory
from ..tensors import Tensor
from .fixed import End, FixedModel

# An integer may be an index, so if a run fails, the next tries smaller ones.
_INTEGER_LIMITS = (256, 16, 2, 1)


class Written(NamedTuple):
    """The bytes that a step wrote. It has no elements if those do not lie together."""

    buffer: int
    offset: int
    elements: int
    element_size: int
    checksum: int


class Recording(NamedTuple):
    choices: list[Array | None]  # for each input; None if they are the bytes from 0 to 255
    steps: list[Written]
    checksums: list[int]  # of the outputs


def noise(count: int, seed: int) -> Array:
    """As many bytes."""
    state = np.arange(1, count + 1, dtype=np.uint32) * np.uint32(0x9E3779B1) + np.uint32(seed)
    for _ in range(2):
        state = (state ^ state >> 15) * np.uint32(0x2C1B3C6D)
    return (state >> 24).astype(np.uint8)


def record_run(model: FixedModel) -> Recording:
    failures = []
    for limit in _INTEGER_LIMITS:
        pairs = zip(model.inputs, model.schedule.lowered.inputs, strict=True)
        try:
            return _run(model, [_choices(model, end, tensor, limit) for end, tensor in pairs])
        except ValueError as error:
            failures.append(error)
    raise ValueError(f"it fails on every input that was tried: {failures[-1]}")


def _choices(model: FixedModel, end: End, tensor: Tensor, limit: int) -> Array | None:
    counting = np.arange(256)
    if end.dtype.kind in "iu":
        is_bytes = end.dtype.itemsize == 1 and limit == 256
        return None if is_bytes else (counting % limit).astype(end.dtype)
    if end.dtype.kind == "b":
        return (counting % 2).astype(end.dtype)
    # Floats span the codes that they become, and lie between those, so that they must be rounded.
    values = (counting - 128) / 64
    if codes := _codes_of(model, tensor):
        scale, zero_point = codes.quantization
        values = (all_codes(codes.dtype) - float(zero_point) + counting % 5 / 8) * scale
    with np.errstate(over="ignore"):
        return np.asarray(values.astype(end.dtype))


def _codes_of(model: FixedModel, tensor: Tensor) -> Tensor | None:
    """What the input is first quantized to, perhaps after it has been moved."""
    buffers = {tensor.buffer}
    for step in model.program.steps:
        if step.x.buffer in buffers and step.kind.startswith("quantize"):
            return step.y
        if step.x.buffer in buffers and step.y.dtype == tensor.dtype and step.kind != "calculate":
            buffers.add(step.y.buffer)
    return None


def _run(model: FixedModel, choices: list[Array | None]) -> Recording:
    program, inputs = model.program, []
    for seed, (end, values) in enumerate(zip(model.inputs, choices, strict=True)):
        picks = noise(end.size, seed)
        inputs.append(picks if values is None else values[picks])
    memory, outputs, steps = new_memory(program.size), program.new_outputs(), []
    for position, step in enumerate(program.steps):
        program.run(memory, inputs, outputs, only=position)
        order = step.y.order
        result = program.result(position, memory, outputs).transpose(order)
        kept = result if step.y.is_dense(order) else np.empty(0, result.dtype)
        units = _units(kept)
        buffer, offset = program.place(step.y)
        steps.append(Written(buffer, offset, units.size, units.itemsize, _checksum(kept)))
    return Recording(choices, steps, [_checksum(output) for output in outputs])


def _units(array: Array) -> Array:
    """The parts of its elements that have a byte order, as integers."""
    size = array.itemsize // (2 if array.dtype.kind == "c" else 1)
    return np.ascontiguousarray(array).reshape(-1).view(f"u{size}")


def _checksum(array: Array) -> int:
    units = _units(array)
    return zlib.crc32(units.astype(units.dtype.newbyteorder("<"), copy=False).data)

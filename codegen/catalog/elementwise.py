"""The elementwise kernels. Each works on a block of elements at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ..engines.vector import Op
from ..recipes import binary, binary_tflite, elementwise, quantize
from ..spec import Struct
from .kernel import Kernel
from .targets import Target

_Row = tuple[str, Struct, Callable[..., None]]


def _quantizing(role: str, args: Struct, **options: Any) -> _Row:
    return role, args, partial(quantize.quantize, struct=args, **options)


_CONVERSIONS: list[_Row] = [
    _quantizing("quantize", quantize.QUANTIZE_ARGS),
    _quantizing("quantize_each", quantize.QUANTIZE_EACH_ARGS),
    _quantizing("quantize_dividing", quantize.QUANTIZE_DIVIDING_ARGS, scaling=Op.DIVIDE_F32),
    _quantizing(
        "quantize_away",
        quantize.QUANTIZE_AWAY_ARGS,
        scaling=Op.DIVIDE_F32,
        rounder=quantize.away_from_zero,
    ),
    ("dequantize", quantize.DEQUANTIZE_ARGS, quantize.dequantize),
    ("dequantize_each", quantize.DEQUANTIZE_EACH_ARGS, partial(quantize.dequantize, each=True)),
    ("range", quantize.RANGE_ARGS, quantize.scan_range),
]
_LOOKUP: _Row = ("lookup", elementwise.LOOKUP_ARGS, elementwise.lookup)
_CLAMP: _Row = ("clamp", elementwise.CLAMP_ARGS, elementwise.clamp)
_BINARY: list[_Row] = [("add", binary.ADD_ARGS, binary.add), ("mul", binary.MUL_ARGS, binary.mul)]
_FIXED_POINT: list[_Row] = [
    ("add_tflite", binary_tflite.ADD_ARGS, binary_tflite.add),
    ("mul_tflite", binary_tflite.MUL_ARGS, binary_tflite.mul),
]
_CLAMP_BLOCK = 64
# These hold only the caller's own arrays and sizes, so they need no packer.
_FILLED_BY_HAND = (
    quantize.QUANTIZE_EACH_ARGS,
    quantize.DEQUANTIZE_EACH_ARGS,
    quantize.RANGE_ARGS,
    elementwise.LOOKUP_ARGS,
)


def kernels(target: Target) -> list[Kernel]:
    def kernel(row: _Row, block: int, **engines: object) -> Kernel:
        role, args, recipe = row
        bound = partial(recipe, block=block, **engines) if target.machine else None
        packer = role if target.machine and args not in _FILLED_BY_HAND else ""
        about = partial(Kernel, role=role, target=target, args=args, summary=args.doc)
        return about(recipe=bound, block=block, packer=packer)

    def rounding_kernels(block: int, **engines: object) -> list[Kernel]:
        if not (rounding := target.fixed_point):
            return []
        found = [kernel(row, block, rounding=rounding, **engines) for row in _FIXED_POINT]
        return [replace(item, traits=rounding.traits) for item in found]

    if target.machine is None:
        rows = (*_CONVERSIONS, _LOOKUP, _CLAMP, *_BINARY)
        return [kernel(row, 1) for row in rows] + rounding_kernels(1)
    found, vectors = [], target.machine.vectors
    if not target.is_extension:
        found += [kernel(row, vectors.width, vectors=vectors) for row in _CONVERSIONS]
    if target.lookup:
        found.append(kernel(_LOOKUP, target.lookup.block, engine=target.lookup(vectors)))
    if not target.is_extension:
        found.append(kernel(_CLAMP, _CLAMP_BLOCK, vectors=vectors))
    if target.binary:
        engine = target.binary(vectors)
        add, mul = (kernel(row, vectors.width, engine=engine) for row in _BINARY)
        found += [replace(add, traits=("adds_quickly",)) if engine.quick_adder() else add, mul]
        found += rounding_kernels(vectors.width, engine=engine)
    return found

"""A pass over steps: a layer's epilogue takes over the clamp, the table and the add that follow it.

Steps see only buffers, so the reshapes and transpositions between them do not stand in the way.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from .._build.abi import CONSTANTS
from .nodes import Label
from .steps import Step
from .tensors import Buffer, Tensor

# Adding one pixel to all takes a call for each, which pays only if they are long or few.
_LONG_PIXEL, _FEW_PIXELS = 32, 64
_SUBTRACT = CONSTANTS["QK_SUBTRACT"]


def fuse_epilogues(steps: list[Step]) -> list[Step]:
    if _RULES.keys().isdisjoint([step.kind for step in steps]):
        return steps
    uses = Counter(tensor.buffer for step in steps for tensor in step.tensors)
    fused: dict[int, Step] = {}
    writers: dict[Buffer, int] = {}
    for position, step in enumerate(steps):
        # The fused step takes the later place, where everything that it reads is ready.
        for x, other in _candidates(step, writers):
            # Two uses: one step writes the buffer, and only this one reads it.
            if uses[x.buffer] == 2 and x.fills_buffer and x.size == step.y.size:
                first = fused[writers[x.buffer]]
                if joined := _RULES[step.kind](first, step, x, other):
                    del fused[writers[x.buffer]]
                    step = _in_place_of(step, joined)
                    break
        fused[position], writers[step.y.buffer] = step, position
    return list(fused.values())


def _candidates(step: Step, writers: dict[Buffer, int]) -> list[tuple[Tensor, Tensor]]:
    """Each operand that a step made, the latest first, with the other one."""
    sources = step.sources if step.kind in _RULES else ()
    pairs = [pair for pair in zip(sources, sources[::-1], strict=True) if pair[0].buffer in writers]
    return sorted(pairs, key=lambda pair: -writers[pair[0].buffer])


def _in_place_of(follower: Step, joined: Step) -> Step:
    label = Label(joined.label.name, f"{joined.label.operator}+{follower.label.operator}")
    y = joined.y._replace(buffer=follower.y.buffer)
    return joined._replace(y=y, label=label, shape=follower.shape)


def _with(step: Step, **params: Any) -> Step:
    return step._replace(params=step.params | params)


def _clamp(first: Step, clamp: Step, x: Tensor, _: Tensor) -> Step | None:
    low, high = clamp.params["bounds"]
    if "table" in first.params and "sum" not in first.params and first.kind == "conv":
        return _with(first, table=first.params["table"].clip(low, high))
    name = "sum_bounds" if "sum" in first.params else "bounds"
    if name not in first.params:
        return None
    return _with(first, **{name: tuple(min(max(code, low), high) for code in first.params[name])})


def _table(first: Step, lookup: Step, x: Tensor, _: Tensor) -> Step | None:
    if first.kind != "conv" or "sum" in first.params:
        return None
    table = lookup.params["table"]
    if "table" in first.params:
        table = table[first.params["table"].view("u1")]
    return _with(first, table=table)


def _add(first: Step, add: Step, x: Tensor, other: Tensor) -> Step | None:
    if first.kind != "conv" or "sum" in first.params:
        return None
    is_tflite = first.params["layer"].rounding == "tflite"  # a fused add rounds as its layer
    if is_tflite != (add.kind == "add_tflite") or add.params.get("flags", 0) & _SUBTRACT:
        return None
    channels = first.y.shape[3]
    if other.size == x.size:
        other = other.stored_as(first.y.shape)
    elif other.shape != (1, 1, 1, channels) or (
        channels < _LONG_PIXEL and x.size // channels > _FEW_PIXELS
    ):
        return None
    return _with(first, addend=x, sum=add.y, sum_bounds=add.params["bounds"])._replace(other=other)


_RULES: dict[str, Callable[[Step, Step, Tensor, Tensor], Step | None]] = {
    "clamp": _clamp,
    "lookup": _table,
    "add": _add,
    "add_tflite": _add,
}

"""Operators that only move elements, and so work on codes as well as on what those stand for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from .._backends.backend import Array
from .._ops.checks import CODE_RANGES, axis_index
from .._ops.concat import concat
from .._ops.padding import pad
from .._ops.tensor import wrap
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, INT64, Quantization
from ._values import Bounds, Deferred, Dequantized, Function, Mapped, Step, Value, clamped, constant

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate"}


def moved(node: Operation, function: Function, arguments: Sequence[Step] = ()) -> Value:
    """`function(x, *arguments)`, applied to codes if there are or will be any."""
    x = node.input(0)

    def move(source: Step) -> Step:
        return node.step(function, [source, *arguments], source.dtype)

    if isinstance(x, Mapped):
        return x.over(move(x.source))
    if x.dtype != FLOAT32 or (isinstance(x, Step) and x.constant is not None):
        return move(x.plain())
    return Deferred(node.label, lambda: move(x.plain()), lambda *how: move(x.codes(*how)))


def arguments(node: Operation, *indices: int) -> list[Step]:
    """Inputs that may be computed as the model runs. One that is left out is empty."""
    absent = constant(node.label, np.zeros(0, INT64))
    return [(node.optional(index) or absent).plain() for index in indices]


def axes_of(axes: Sequence[int] | Array, rank: int) -> list[int]:
    """No axes means all of them."""
    found = [axis_index("axis", int(axis), rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ValueError(f"axes {found} has a repeat")
    return found or list(range(rank))


def take(x: Array, indices: dict[int, Array]) -> Array:
    """Select along several axes. An image comes out channels-last."""
    order = [0, *range(2, x.ndim), 1] if x.ndim > 2 else list(range(x.ndim))
    y = x.transpose(order)
    for axis in sorted(indices, reverse=True):  # the outer axes then copy whole rows
        y = y.take(indices[axis], order.index(axis))
    return y.transpose(np.argsort(order))


def _flatten(x: Array, axis: int) -> Array:
    if not -x.ndim <= axis <= x.ndim:
        raise ValueError(f"axis is {axis}, and its input has shape {x.shape}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape([n if n or allowzero else x.shape[i] for i, n in enumerate(shape.tolist())])


def _transpose(x: Array, perm: list[int] | None = None) -> Array:
    return x.transpose(perm)


def _squeeze(x: Array, axes: Array) -> Array:
    return x.squeeze(tuple(axes.tolist()) or None)


def _unsqueeze(x: Array, axes: Array) -> Array:
    return np.expand_dims(x, tuple(axes.reshape(-1).tolist()))


def _gather(x: Array, indices: Array, axis: int) -> Array:
    return np.asarray(x.take(indices, axis))


def _slice(x: Array, starts: Array, ends: Array, axes: Array, steps: Array) -> Array:
    parts = [slice(None)] * x.ndim
    chosen = axes_of(axes if axes.size else range(starts.size), x.ndim)
    strides = steps.tolist() or [1] * starts.size
    for axis, start, end, step in zip(chosen, starts.tolist(), ends.tolist(), strides, strict=True):
        # Going backwards from before the first element, ONNX takes that element; Python does not.
        parts[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(parts)]


def _simple(function: Function, count: int, node: Operation) -> Value:
    """`function` takes the node's first `count` inputs, and its attributes as keywords."""
    return moved(node, partial(function, **node.attributes), arguments(node, *range(1, count)))


def _split(node: Operation) -> list[Value]:
    part = partial(_part, node.attributes["axis"], node.outputs)
    return [moved(node, partial(part, i), arguments(node, 1)) for i in range(node.outputs)]


def _part(axis: int, count: int, index: int, x: Array, split: Array) -> Array:
    axis = axis_index("axis", axis, x.ndim)
    size = x.shape[axis]
    even = -(-size // count)
    sizes = split.tolist() or [even] * (count - 1) + [size - even * (count - 1)]
    if len(sizes) != count or sum(sizes) != size or min(sizes) < 0:
        raise ValueError(f"{size} elements cannot be split into {count} parts as {sizes}")
    start = sum(sizes[:index])
    return x[(slice(None),) * axis + (slice(start, start + sizes[index]),)]


def _concat(node: Operation) -> Value:
    values = [node.input(index) for index in range(len(node.inputs))]
    first, join = node.input(0), partial(_join, node.attributes["axis"])
    if any(value.dtype != first.dtype for value in values):
        index = next(i for i, value in enumerate(values) if value.dtype != first.dtype)
        raise node.refusal(0 if first.dtype == FLOAT32 else index, "its inputs differ in type")

    def floats() -> Step:
        return node.step(join, [value.plain() for value in values], first.dtype)

    def codes(output: Quantization, bounds: Bounds) -> Step:
        return node.step(join, [value.codes(output, bounds) for value in values], output.dtype)

    return Deferred(node.label, floats, codes) if first.dtype == FLOAT32 else floats()


def _join(axis: int, *parts: Array) -> Array:
    if parts[0].dtype in CODE_RANGES:
        return concat([wrap(part, 1.0, 0) for part in parts], axis).codes
    return np.concatenate(parts, axis)


def _pad(node: Operation) -> Value:
    x, amounts = node.input(0), arguments(node, 1, 3)
    mode = node.choice("mode", [*_PAD_MODES, "wrap"])
    if mode != "constant":
        return moved(node, partial(_padded, mode, 0), amounts)
    given = node.optional_constant(2, "padding value")
    fill = np.array(0 if given is None or not given.size else given.item(), x.dtype)

    def padded(source: Step, value: Array) -> Step:
        return node.step(partial(_padded, mode, value.item()), [source, *amounts], source.dtype)

    def codes(output: Quantization, bounds: Bounds) -> Step:
        return clamped(padded(x.codes(output), output.to_codes(fill)), output, bounds)

    if isinstance(x, Dequantized) and fill in x.table:
        return x.over(padded(x.source, x.quantization.to_codes(fill)))
    if x.dtype != FLOAT32:
        return padded(x.plain(), fill)
    return Deferred(node.label, lambda: padded(x.plain(), fill), codes)


def _padded(mode: str, fill: float, x: Array, pads: Array, axes: Array) -> Array:
    chosen, amounts = axes_of(axes, x.ndim), pads.tolist()
    if len(amounts) != 2 * len(chosen):
        raise ValueError(f"pads is {amounts}; it must have {2 * len(chosen)} values")
    pairs = [(0, 0)] * x.ndim
    for i, axis in enumerate(chosen):
        pairs[axis] = amounts[i], amounts[len(chosen) + i]
    # Negative amounts crop, and do so first.
    kept = [(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(x.shape, pairs, strict=True)]
    if any(start > end for start, end in kept):
        raise ValueError(f"pads is {amounts}, which crops more than there is of shape {x.shape}")
    x = x[tuple(slice(*span) for span in kept)]
    pairs = [(max(before, 0), max(after, 0)) for before, after in pairs]
    once = mode != "reflect" or all(max(pair) < n for n, pair in zip(x.shape, pairs, strict=True))
    if x.dtype in CODE_RANGES and mode in _PAD_MODES and once:
        amounts = [amount for pair in reversed(pairs) for amount in pair]
        return pad(wrap(x, 1.0, 0), amounts, _PAD_MODES[mode], fill).codes
    if mode == "constant":
        return np.pad(x, pairs, constant_values=fill)
    positions = {i: np.arange(x.shape[i]) for i, pair in enumerate(pairs) if any(pair)}
    return take(x, {i: np.pad(p, pairs[i], mode) for i, p in positions.items()})  # type: ignore[call-overload]


LOWERINGS: dict[str, Lowering] = {
    "Identity": lambda node: node.input(0),
    "Flatten": partial(_simple, _flatten, 1),
    "Reshape": partial(_simple, _reshape, 2),
    "Transpose": partial(_simple, _transpose, 1),
    "Squeeze": partial(_simple, _squeeze, 2),
    "Unsqueeze": partial(_simple, _unsqueeze, 2),
    "Gather": partial(_simple, _gather, 2),
    "Slice": partial(_simple, _slice, 5),
    "Split": _split,
    "Concat": _concat,
    "Pad": _pad,
}

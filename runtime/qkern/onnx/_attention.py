"""Attention as one node, ONNX's or ONNX Runtime's, in the forms that keep nothing between runs.

Each becomes a product, a scale, one added mask, a softmax and another product.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from .._graph.operators.numbers import BOOL, FLOAT32, FLOAT64
from .._ops.checks import integer
from ._float_layers import move_axis, reshape, times
from ._fused import integers, part, plus, scaled_product, size_of
from ._operation import Lowering, Operation
from ._values import Stored, Value

_MASKED = -10_000.0  # what ONNX Runtime adds to the score of a masked key, by default
_PAST = "past keys and values"


class _Heads(NamedTuple):
    """Each is (batch, heads, tokens, a head's size)."""

    queries: Stored
    keys: Stored
    values: Stored


def _refuse_extras(node: Operation, inputs: Mapping[int, str], **defaults: int) -> None:
    for index, what in inputs.items():
        if node.optional(index):
            raise ValueError(f"it is given {what}, which are not supported")
    for name, default in defaults.items():
        if node.attributes.get(name, default) != default:
            raise ValueError(f"{name} is {node.attributes[name]}, which is not supported")
    if node.outputs > 1:
        raise ValueError("only its first output is supported, not keys, values or scores")


def _count(node: Operation, name: str) -> int:
    if name not in node.attributes:
        raise ValueError(f"it lacks the attribute {name}")
    return integer(name, node.attributes[name], 1)


def _heads(node: Operation, parts: list[Stored], count: int | None, shared: int | None) -> _Heads:
    """`shared` is the number of heads of the keys and the values."""
    queries = node.emit("split_heads", parts[:1], parts[0].dtype, count=count)
    others = (node.emit("split_heads", [x, queries], x.dtype, count=shared) for x in parts[1:])
    return _Heads(queries, *others)


def _scale(node: Operation, queries: Stored, head_size: int | None) -> Stored:
    if (scale := node.attributes.get("scale")) is None and head_size:
        scale = 1 / math.sqrt(head_size)
    if scale is not None:
        return node.store(np.array(scale, queries.dtype))
    size = node.cast(reshape(node, size_of(node, queries, -1)), FLOAT64)
    exact = node.calculate("divide", node.store(np.ones(())), node.calculate("sqrt", size))
    return node.cast(exact, queries.dtype)


def _total(node: Operation, masks: list[Stored]) -> Stored | None:
    return reduce(partial(node.calculate, "add"), masks) if masks else None


def _causal(node: Operation, heads: _Heads, closed: float) -> Stored:
    return node.emit("causal_mask", heads[:2], heads.queries.dtype, closed=closed)


def _attend(
    node: Operation, heads: _Heads, mask: Stored | None, head_size: int | None = None
) -> Stored:
    """Floats of 16 bits are widened, since their scores could overflow."""
    dtype = heads.queries.dtype
    queries, keys, values = (node.cast(x, FLOAT32 if dtype.itemsize < 4 else dtype) for x in heads)
    scores = node.emit("matmul", [queries, move_axis(node, keys, -1, -2)], queries.dtype)
    scores = node.calculate("multiply", scores, _scale(node, queries, head_size))
    if (cap := node.attributes.get("softcap", 0)) > 0:
        scores = times(node, node.calculate("tanh", node.calculate("divide", scores, cap)), cap)
    if mask:
        scores = node.calculate("add", scores, node.cast(mask, scores.dtype))
    weights = node.emit("softmax", [scores], scores.dtype, axis=-1, scale=None)
    return node.cast(node.emit("matmul", [weights, values], weights.dtype), dtype)


# ---- ONNX's ----


def _attention(node: Operation) -> Value:
    extras = {4: _PAST, 5: _PAST, 6: "the lengths of cached keys"}
    _refuse_extras(node, extras, left_window_size=-1, right_window_size=-1)
    dtype, parts = node.common_type(0, 1), [node.floats(index).plain() for index in range(3)]
    counts = (n in node.attributes and _count(node, n) for n in ("q_num_heads", "kv_num_heads"))
    heads = _heads(node, parts, *(count or None for count in counts))
    zero, closed = (node.store(np.array(number, dtype)) for number in (0, -math.inf))
    masks = [_causal(node, heads, -math.inf)] if node.attributes["is_causal"] else []
    if (given := node.optional(3)) and given.dtype == BOOL:
        masks.append(node.emit("where", [given.plain(), zero, closed], dtype))
    elif given:
        masks.append(node.cast(given.plain(), dtype))
    if (mask := _total(node, masks)) is None or not given:
        return node.emit("join_heads", [_attend(node, heads, mask), parts[0]], dtype)

    # A query whose keys are all masked gives zeros. Its row is opened, so that it makes no NaN.
    greatest = {"function": "maximum", "keep": True, "all_if_none": False}
    best = node.emit("reduction", [mask, integers(node, -1)], dtype, **greatest)
    sees_any = node.calculate("less", closed, best)
    mask = node.calculate("maximum", mask, node.emit("where", [sees_any, closed, zero], dtype))
    y = node.calculate("multiply", _attend(node, heads, mask), node.cast(sees_any, dtype))
    return node.emit("join_heads", [y, parts[0]], dtype)


def _rotary_embedding(node: Operation) -> Value:
    dtype, x, given = node.common_type(0, 1, 2), node.floats(0).plain(), node.attributes
    angles = [node.input(1), node.input(2)]
    if positions := node.optional(3):
        angles = [part(node, "Gather", table, positions, axis=0) for table in angles]
    heads = node.emit("split_heads", [x], dtype, count=given.get("num_heads") or None)
    options = {"width": given["rotary_embedding_dim"], "interleaved": bool(given["interleaved"])}
    y = node.emit("rotate", [heads, *(table.plain() for table in angles)], dtype, **options)
    return node.emit("join_heads", [y, x], dtype)


# ---- ONNX Runtime's ----


def _with_key_mask(
    node: Operation,
    parts: list[Stored],
    key_mask: Value | None,
    bias: Value | None,
    width: int | None = None,
) -> Value:
    """`bias` is added to the scores. `width` is that of the queries, if it is known."""
    count, dtype = _count(node, "num_heads"), parts[0].dtype
    if not node.attributes.get("scale"):  # 0 stands for the default
        node.attributes.pop("scale", None)
    heads, masks = _heads(node, parts, count, count), []
    if key_mask:
        closed = node.attributes.get("mask_filter_value", _MASKED)
        masks.append(node.emit("key_mask", [key_mask.plain(), heads.keys], dtype, closed=closed))
    if node.attributes.get("unidirectional"):
        masks.append(_causal(node, heads, -math.inf))
    if bias:
        masks.append(node.cast(bias.plain(), dtype))
    y = _attend(node, heads, _total(node, masks), width and width // count)
    return node.emit("join_heads", [y, parts[0]], dtype)


def _self_attention(
    node: Operation, projected: Value, key_mask: Value | None, bias: Value | None
) -> Value:
    """`projected` has the queries, the keys and the values side by side."""
    widths, weights = node.attributes.get("qkv_hidden_sizes", []), node.input(1).plain().constant
    if not widths and weights is not None and weights.ndim:
        widths = [weights.shape[-1] // 3] * 3
    inputs = projected.plain(), integers(node, *widths)
    parts = [
        node.emit("part", inputs, projected.dtype, axis=-1, count=3, index=i) for i in range(3)
    ]
    return _with_key_mask(node, parts, key_mask, bias, widths[0] if widths else None)


def _float_attention(node: Operation) -> Value:
    _refuse_extras(node, {4: _PAST, 6: _PAST}, do_rotary=0)
    projected = plus(node, part(node, "MatMul", node.floats(0), node.input(1)), node.optional(2))
    return _self_attention(node, projected, node.optional(3), node.optional(5))


def _quantized_attention(node: Operation) -> Value:
    _refuse_extras(node, {8: _PAST}, do_rotary=0)
    return _self_attention(node, scaled_product(node, 0, 1, 3, 4, 6, 7, 2), node.optional(5), None)


def _multi_head_attention(node: Operation) -> Value:
    _refuse_extras(node, dict.fromkeys(range(6, 10), _PAST))
    if not (node.optional(1) and node.optional(2)):
        raise ValueError("its queries, keys and values are packed together, which is not supported")
    node.common_type(0, 1, 2)
    parts = [node.floats(index).plain() for index in range(3)]
    if bias := node.optional(3):  # it has those of all three, side by side
        sizes = [size_of(node, x, -1) for x in parts]
        inputs = bias.plain(), node.emit("concat", sizes, sizes[0].dtype, axis=0)
        for index, x in enumerate(parts):
            own = node.emit("part", inputs, bias.dtype, axis=0, count=3, index=index)
            parts[index] = plus(node, x, own).plain()
    return _with_key_mask(node, parts, node.optional(4), node.optional(5))


LOWERINGS: dict[str, Lowering] = {
    "Attention": _attention,
    "RotaryEmbedding": _rotary_embedding,
    "com.microsoft.Attention": _float_attention,
    "com.microsoft.QAttention": _quantized_attention,
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
}

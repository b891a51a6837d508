"""The reductions, ArgMax and ArgMin, and CumSum."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from .._graph.operators.numbers import FLOAT64
from ._element_types import is_float
from ._movement import arguments_of
from ._operation import Lowering, Operation
from ._pools import average, extreme
from ._quantization import INT64
from ._values import Dequantized, Stored, Value

_LARGEST = sys.float_info.max


def _options(node: Operation, function: str) -> dict[str, Any]:
    keep, all_if_none = node.attributes["keepdims"], not node.attributes.get("noop_with_empty_axes")
    return {"function": function, "keep": bool(keep), "all_if_none": all_if_none}


def _reduced(function: str, node: Operation, x: Stored, **changes: Any) -> Stored:
    options = _options(node, function) | changes
    return node.emit("reduction", [x, *arguments_of(node, 1)], x.dtype, **options)


def _plain(function: str, node: Operation) -> Value:
    return _reduced(function, node, node.input(0).plain())


def _extreme(function: str, node: Operation) -> Value:
    return extreme(node, "reduction", arguments_of(node, 1), **_options(node, function))


def _mean(node: Operation) -> Value:
    [given] = arguments_of(node, 1)
    if not (given.is_constant and is_float(node.input(0).dtype)):
        return _plain("mean", node)
    axes = [] if node.optional(1) is None else node.constant(1, "axes").reshape(-1).tolist()
    if not axes and node.attributes.get("noop_with_empty_axes"):
        return node.input(0)
    return average(node, "mean", axes=axes, keep=bool(node.attributes["keepdims"]))


def _sum_of_sizes(node: Operation) -> Value:
    x = node.input(0).plain()
    if is_float(x.dtype):
        return _reduced("add", node, node.calculate("absolute", x))
    sizes = node.calculate("prelu", x, -1) if x.dtype.kind == "i" else x
    return _reduced("add", node, sizes)


def _sum_of_squares(node: Operation, x: Stored) -> Stored:
    return _reduced("add", node, node.calculate("multiply", x, x))


def _log_sum_exp(node: Operation, x: Stored) -> Stored:
    def top(**changes: Any) -> Stored:
        """Finite, since an infinity less itself would be NaN."""
        largest = node.calculate("minimum", _reduced("maximum", node, x, **changes), _LARGEST)
        return node.calculate("maximum", largest, -_LARGEST)

    terms = node.calculate("exp", node.calculate("subtract", x, top(keep=True)))
    return node.calculate("add", node.calculate("log", _reduced("add", node, terms)), top())


def _in_float64(function: Callable[[Operation, Stored], Stored], node: Operation) -> Value:
    x = node.input(0).plain()
    return node.cast(function(node, node.cast(x, FLOAT64)), x.dtype)


def _arg_extreme(node: Operation, smallest: bool) -> Value:
    x, given = node.input(0), node.attributes
    return node.emit(
        "arg_extreme",
        [x.source if isinstance(x, Dequantized) else x.plain()],
        INT64,
        axis=given["axis"],
        smallest=smallest,
        last=bool(given.get("select_last_index")),
        keep=bool(given["keepdims"]),
    )


def _running_sum(node: Operation) -> Value:
    inputs = [node.input(0).plain(), node.input(1).plain()]
    flags = {name: bool(node.attributes[name]) for name in ("exclusive", "reverse")}
    return node.emit("running_sum", inputs, inputs[0].dtype, **flags)


LOWERINGS: dict[str, Lowering] = {
    "ReduceSum": partial(_plain, "add"),
    "ReduceProd": partial(_plain, "product"),
    "ReduceMax": partial(_extreme, "maximum"),
    "ReduceMin": partial(_extreme, "minimum"),
    "ReduceMean": _mean,
    "ReduceL1": _sum_of_sizes,
    "ReduceSumSquare": lambda node: _sum_of_squares(node, node.input(0).plain()),
    "ReduceL2": partial(
        _in_float64, lambda node, x: node.calculate("sqrt", _sum_of_squares(node, x))
    ),
    "ReduceLogSum": partial(
        _in_float64, lambda node, x: node.calculate("log", _reduced("add", node, x))
    ),
    "ReduceLogSumExp": partial(_in_float64, _log_sum_exp),
    "ArgMax": partial(_arg_extreme, smallest=False),
    "ArgMin": partial(_arg_extreme, smallest=True),
    "CumSum": _running_sum,
}

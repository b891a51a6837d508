"""The pools.

ONNX Runtime's quantizer leaves one in float if it follows an activation that the tool does not
know, such as HardSwish. The file then means float arithmetic, and gets it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._ops.activations import all_codes
from .._ops.checks import CODE_RANGES
from ._movement import moved
from ._operation import Lowering, Operation
from ._quantization import INT64, Quantization
from ._values import Bounds, Deferred, Dequantized, Mapped, Stored, Value, clamped
from ._window import window_of


def _geometry(node: Operation) -> dict[str, Any]:
    window = window_of(node, node.attributes["kernel_shape"])
    # With auto_pad, the specification's sizes are the same in both modes.
    ceil_mode = bool(node.attributes["ceil_mode"]) and node.attributes["auto_pad"] == "NOTSET"
    return {"window": window._asdict(), "ceil_mode": ceil_mode}


def extreme(
    node: Operation, operator: str, arguments: Sequence[Stored] = (), **attributes: Any
) -> Value:
    """For an operator that picks the largest elements, or the smallest."""
    x = node.input(0)
    if isinstance(x, Mapped):
        rising = x.table[np.argsort(all_codes(x.source.dtype))]
        if not (rising[1:] >= rising[:-1]).all():  # the largest code need not be the largest value
            node = replace(node, inputs=[Deferred(x.plain(), x.codes)])
    return moved(node, operator, arguments, **attributes)


def _max_pool(node: Operation) -> list[Value]:
    geometry, x = _geometry(node), node.input(0)
    results = [extreme(node, "max_pool", **geometry)]
    if node.outputs > 1:
        source = x.source if isinstance(x, Dequantized) else x.plain()
        if source.dtype not in CODE_RANGES:
            raise node.refusal(0, "it gives indices only for a quantized input")
        geometry["column_major"] = bool(node.attributes["storage_order"])
        results.append(node.emit("max_pool_indices", [source], INT64, **geometry))
    return results


def average(node: Operation, operator: str, **attributes: Any) -> Value:
    x = node.floats(0)
    floats = node.emit(operator, [x.plain()], x.dtype, **attributes)
    if not isinstance(x, Dequantized):
        return floats

    def make(output: Quantization, bounds: Bounds) -> Stored:
        scaling = {"input": x.quantization.pair, "output": output.pair}
        codes = node.emit(operator, [x.source], output.dtype, **attributes, **scaling)
        return clamped(codes, output, bounds)

    return Deferred(floats, make, x.source.dtype)


def _average_pool(node: Operation) -> Value:
    counts_padding = bool(node.attributes.get("count_include_pad"))
    return average(node, "average_pool", **_geometry(node), counts_padding=counts_padding)


LOWERINGS: dict[str, Lowering] = {
    "MaxPool": _max_pool,
    "GlobalMaxPool": partial(extreme, operator="plane_maximum"),
    "AveragePool": _average_pool,
    "GlobalAveragePool": partial(average, operator="mean", axes=None, keep=True),
}

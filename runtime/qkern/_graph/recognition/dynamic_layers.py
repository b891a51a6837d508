"""Layers that ONNX quantizes dynamically: float(sums) * (x's scale * the weights' scales) + bias.

The kernels round in just that order, so these rules change no byte.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._backends.backend import Array
from .rewriting import FLOAT32, Rule, Term


def _is_part(term: Term, chosen: Term, index: int) -> bool:
    """Of the two numbers that "choose_quantization" gives."""
    return term.of("gather")[:1] == [chosen] and term.inputs[1].scalar == index


def _by_channel(term: Term, outputs: int, spatial: int) -> Array | None:
    """A constant, as a value for each channel, if it broadcasts so and adds no axis."""
    values, along = term.constant, (outputs, *[1] * spatial)
    if values is None or values.ndim > (2 + spatial if spatial else 1):
        return None
    if values.size != 1 and (values.size != outputs or values.shape[-len(along) :] != along):
        return None
    return np.resize(values, outputs) if np.isfinite(values).all() else None


def _layer(term: Term) -> Term | None:
    for floats, scales in term.either_way("multiply"):
        sums = floats.inputs[0] if floats.of("cast") else term
        if len(sums.of("linear") or sums.of("conv")) != 2 or not sums.inputs[0].of("quantize_by"):
            continue
        codes, zero_point = sums.inputs
        chosen, filters = codes.inputs[1], sums.attributes["filters"]
        if not zero_point.of("cast") or not _is_part(zero_point.inputs[0], chosen, 1):
            continue
        window, weights = sums.attributes.get("window"), filters["weights"]
        if filters["groups"] != 1 or (not window and weights.ndim != 2):
            continue
        for own, others in scales.either_way("multiply"):
            values = _by_channel(others, len(weights), len(window["kernel"]) if window else 0)
            if _is_part(own, chosen, 0) and values is not None and (values > 0).all():
                scaled = {"weights": weights.reshape(len(weights), -1), "scales": values}
                return _made(sums, filters | scaled, window)
    return None


def _made(sums: Term, filters: dict[str, Any], window: Any) -> Term:
    codes = sums.inputs[0]
    chosen = codes.inputs[1]
    if window:
        codes = sums.make("code_windows", [codes, chosen], codes.dtype, window=window)
    layer = sums.make("dynamic_layer", [codes, chosen], filters=filters)
    return _channels_first(layer) if window else layer


def _channels_first(layer: Term) -> Term:
    return layer.make("move_axis", [layer], source=-1, destination=1)


def _with_bias(term: Term) -> Term | None:
    for result, bias in term.either_way("add"):
        layer, spatial = result, 0
        if result.of("move_axis") and result.attributes == {"source": -1, "destination": 1}:
            layer = result.inputs[0]
            if not layer.of("dynamic_layer") or not layer.inputs[0].of("code_windows"):
                continue
            spatial = len(layer.inputs[0].attributes["window"]["kernel"])
        if (
            not layer.of("dynamic_layer")
            or (filters := layer.attributes["filters"])["bias"] is not None
        ):
            continue
        values = _by_channel(bias, len(filters["weights"]), spatial)
        if values is not None and values.dtype == FLOAT32:
            biased = layer.make("dynamic_layer", layer.inputs, filters=filters | {"bias": values})
            return _channels_first(biased) if spatial else biased
    return None


RULES: list[Rule] = [_layer, _with_bias]

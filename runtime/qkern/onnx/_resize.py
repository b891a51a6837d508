"""Resize, and Upsample, which it replaced."""

from __future__ import annotations

from typing import Any

from .._graph.operators.resize import ORIGINS, POLICIES, ROUNDINGS
from ._element_types import has_arithmetic
from ._movement import arguments_of, moved
from ._operation import Lowering, Operation
from ._quantization import Quantization
from ._values import Bounds, Deferred, Dequantized, Stored, Value, clamped


def _resize(node: Operation) -> Value:
    x, sizes = node.input(0), arguments_of(node, 2, 3)
    geometry: dict[str, Any] = {
        "origin": node.choice("coordinate_transformation_mode", ORIGINS),
        "policy": node.choice("keep_aspect_ratio_policy", POLICIES),
        "axes": node.attributes.get("axes", []),
    }
    mode = node.choice("mode", ["nearest", "linear", "cubic"])
    if mode == "nearest":
        is_named = "nearest_mode" in node.attributes  # since opset 11
        rounding = node.choice("nearest_mode", ROUNDINGS) if is_named else "by_scale"
        return moved(node, "resize", sizes, **geometry, rounding=rounding)
    if not has_arithmetic(x.dtype) or x.dtype.kind == "b":
        raise ValueError(f"its input is {x.dtype}, which only the mode 'nearest' takes")
    geometry["cubic"] = node.attributes["cubic_coeff_a"] if mode == "cubic" else None
    geometry |= {name: bool(node.attributes.get(name)) for name in ("antialias", "exclude_outside")}

    def interpolated(source: Stored) -> Stored:
        return node.emit("interpolate", [source, *sizes], source.dtype, **geometry)

    floats = interpolated(x.plain())
    if not isinstance(x, Dequantized):
        return floats

    def make(output: Quantization, bounds: Bounds) -> Stored | None:
        """With another scale, codes would be rounded twice."""
        if output != x.quantization:
            return None
        return clamped(interpolated(x.source), output, bounds)

    return Deferred(floats, make, x.source.dtype)


LOWERINGS: dict[str, Lowering] = {"Resize": _resize, "Upsample": _resize}

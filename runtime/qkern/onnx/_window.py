"""The geometry of a convolution or a pool, from its attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._graph.window import Window
from ._operation import Operation

_SAME = {"NOTSET": None, "VALID": None, "SAME_UPPER": "upper", "SAME_LOWER": "lower"}


def window_of(node: Operation, kernel: Sequence[int]) -> Window:
    count = len(kernel)
    if count not in (1, 2):
        raise ValueError(f"it has {count} spatial dimensions; one or two are supported")
    if "kernel_shape" in node.attributes and node.sizes("kernel_shape", count, 1) != [*kernel]:
        raise ValueError(f"kernel_shape is not {[*kernel]}, which is that of the weights")
    return _window(node, count)._replace(kernel=tuple(kernel))


def stated_window(node: Operation) -> Window:
    """For weights whose shape is not known yet. What the attributes do not tell is empty."""
    names = "kernel_shape", "strides", "dilations", "output_padding"
    counts = [len(node.attributes.get(name, ())) for name in names]
    return _window(node, max(*counts, (len(node.attributes.get("pads", ())) + 1) // 2))


def _window(node: Operation, count: int) -> Window:
    auto_pad = node.choice("auto_pad", _SAME)
    if not count:
        return Window((), (), (), (), _SAME[auto_pad])
    pads = node.sizes("pads", 2 * count, 0) if auto_pad == "NOTSET" else [0] * 2 * count
    strides, dilations = node.sizes("strides", count, 1), node.sizes("dilations", count, 1)
    pairs = tuple(zip(pads[:count], pads[count:], strict=True))
    kernel = tuple(node.attributes.get("kernel_shape", ()))
    return Window(kernel, tuple(strides), tuple(dilations), pairs, _SAME[auto_pad])


def output_sizing(node: Operation, window: Window) -> dict[str, Any]:
    """The attributes `extra` and `wanted` of a transposed convolution."""
    count = len(window.strides)
    extra = node.sizes("output_padding", count, 0) if count else []
    if any(n >= max(steps) for n, *steps in zip(extra, *window[1:3], strict=True)):
        raise ValueError(f"output_padding is {extra}; it must be less than the stride or dilation")
    return {"extra": extra, "wanted": node.attributes.get("output_shape", [])[-count:] or None}

"""The geometry of a convolution or a pool, from its attributes."""

from __future__ import annotations

from collections.abc import Sequence

from .._graph.window import Window
from ._operation import Operation

_SAME = {"NOTSET": None, "VALID": None, "SAME_UPPER": "upper", "SAME_LOWER": "lower"}


def window_of(node: Operation, kernel: Sequence[int]) -> Window:
    count = len(kernel)
    if count not in (1, 2):
        raise ValueError(f"it has {count} spatial dimensions; one or two are supported")
    if "kernel_shape" in node.attributes and node.sizes("kernel_shape", count, 1) != [*kernel]:
        raise ValueError(f"kernel_shape is not {[*kernel]}, which is that of the weights")
    auto_pad = node.choice("auto_pad", _SAME)
    pads = node.sizes("pads", 2 * count, 0) if auto_pad == "NOTSET" else [0] * 2 * count
    strides, dilations = node.sizes("strides", count, 1), node.sizes("dilations", count, 1)
    pairs = tuple(zip(pads[:count], pads[count:], strict=True))
    return Window(tuple(kernel), tuple(strides), tuple(dilations), pairs, _SAME[auto_pad])

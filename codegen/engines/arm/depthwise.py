"""Depthwise convolution on bytes, with plain NEON."""

from __future__ import annotations

from ..depthwise import DepthwiseEngine


class NeonNarrowDepthwise(DepthwiseEngine):
    """Two 8-bit products fit a 16-bit lane unless both weights are -128."""

    kr, value_size, steps_at_once = 2, 1, 2
    tag, traits = "narrow", ("signed_input", "byte_cells", "pairs_products")

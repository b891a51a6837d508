"""Bilinear resizing, on flat lines for which the left and right neighbours have been picked.

A line of the input is blended across once, and serves all the lines of the output beside it.
"""

from __future__ import annotations

from ..spec import Field, Struct

_SIZE = Field("size_t", "size", "elements, at least 1; arrays that are read go on to a whole kr")
_SIGNED = Field("size_t", "is_signed", "nonzero for int8")

ACROSS_ARGS = Struct(
    "qk_blend_across_args",
    "y = left * its weight + right * its weight. The two weights add up to at most 64.",
    (
        _SIZE,
        Field("int16_t *", "y", "whole blocks, in the order that the target's blend_down reads"),
        Field("const uint8_t *", "left", "[size]"),
        Field("const uint8_t *", "right", "[size]"),
        Field("const uint8_t *", "weights", "[size][2]: of left, and of right"),
        _SIGNED,
    ),
)
_CODES = Field("uint8_t *", "y", "[size]")
_WEIGHTED = "an int16 for each line, twice"
DOWN_ARGS = Struct(
    "qk_blend_down_args",
    "y = the weighted sum of two lines, which fits 16 bits, / 2^8, rounded half away from zero.",
    (
        _SIZE,
        _CODES,
        Field("const int16_t *", "lines", "from blend_across", 2),
        _SIGNED,
        Field("uint32_t", "weights", _WEIGHTED, 2),
    ),
)
DOWN_WIDE_ARGS = Struct(
    "qk_blend_down_wide_args",
    "y = the weighted sum of four lines / 2^20, rounded half away from zero.",
    (
        _SIZE,
        _CODES,
        Field("const int16_t *", "lines", "from blend_across", 4),
        _SIGNED,
        Field("uint32_t", "weights", _WEIGHTED, 4),
    ),
)
FLOATS_ARGS = Struct(
    "qk_blend_floats_args",
    "y = the sum, in order, of each line * its row's weight * its side's weight, + 0.5, cut off.",
    (
        _SIZE,
        _CODES,
        Field("const float *", "lines", "upper left, lower left, upper right, lower right", 4),
        Field("const float *", "side_weights", "[size] for the left, and for the right", 2),
        Field("float", "row_weights", "of the upper lines, and of the lower", 2),
    ),
)

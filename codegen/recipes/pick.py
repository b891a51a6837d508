"""Making a line of pixels from chosen ones of another: all that resizing knows of channels."""

from __future__ import annotations

from ..spec import Field, Struct

_LINES = (
    Field("const uint8_t *", "x", "a line of pixels"),
    Field("uint8_t *", "y", "apart from x"),
    Field("size_t", "size", "bytes to write, at least 1"),
)

PICK_ARGS = Struct(
    "qk_pick_args",
    "Copies each pixel of y from its own place in x.",
    (
        *_LINES,
        Field("const size_t *", "offsets", "in x, for each pixel of y"),
        Field("size_t", "unit", "bytes in a pixel"),
    ),
)
SHUFFLE_ARGS = Struct(
    "qk_shuffle_args",
    "Chooses each kr bytes of y from kr neighbouring bytes of x.",
    (
        *_LINES,
        Field("const size_t *", "offsets", "in x, for each kr bytes of y"),
        Field("const uint8_t *", "choices", "[size, rounded up to kr]: each is below kr"),
    ),
)

"""Softmax and arg max. Each lane has a column of its own, so neither looks across a vector."""

from __future__ import annotations

from ..spec import Field, Struct
from .elementwise import FLIP

_MATRIX = (
    Field("const uint8_t *", "x", "[lines][columns]"),
    Field("size_t", "lines", "at least 1"),
    Field("size_t", "columns", "at least kr"),
    Field("size_t", "stride", "bytes between lines"),
)

SOFTMAX_ARGS = Struct(
    "qk_softmax_args",
    "The softmax of each column of codes, in 256ths.",
    (
        *_MATRIX,
        Field("uint8_t *", "y", "laid out like x, and apart from it"),
        Field("size_t", "joined", "0, or the size of one softmax that fills lines of kr codes"),
        Field("const uint32_t *", "powers", "[256]: for each distance from the largest code"),
        Field("uint32_t *", "terms", "[lines + 1][kr] of scratch"),
        FLIP,
    ),
)
ARG_MAX_ARGS = Struct(
    "qk_arg_max_args",
    "The first line, of at most 256, in which each column has its largest code.",
    (
        *_MATRIX,
        Field("void *", "y", "[columns] of int32 or int64"),
        Field("size_t", "index_size", "4 or 8"),
        FLIP,
    ),
)

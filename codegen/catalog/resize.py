"""The kernels of nearest and bilinear resizing, and the others that shuffle."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ..engines.vector import LANE
from ..recipes import bilinear, pattern, pick
from ..spec import Struct
from .kernel import Kernel
from .targets import Target

_Row = tuple[str, Struct, Callable[..., None]]

_PICK: _Row = ("pick", pick.PICK_ARGS, pick.pick)
_SHUFFLE: _Row = ("shuffle", pick.SHUFFLE_ARGS, pick.shuffle)
_PATTERN: _Row = ("pattern", pattern.PATTERN_ARGS, pattern.pattern)
_FLOATS: _Row = ("blend_floats", bilinear.FLOATS_ARGS, bilinear.floats)
_INTEGERS: list[_Row] = [
    ("blend_across", bilinear.ACROSS_ARGS, bilinear.across),
    ("blend_down", bilinear.DOWN_ARGS, partial(bilinear.down, wide=False)),
    ("blend_down_wide", bilinear.DOWN_WIDE_ARGS, partial(bilinear.down, wide=True)),
]


def kernels(target: Target) -> list[Kernel]:
    def kernel(row: _Row, block: int, **engines: object) -> Kernel:
        role, args, recipe = row
        bound = partial(recipe, **engines) if target.machine else None
        return Kernel(
            role=role, target=target, args=args, summary=args.doc, recipe=bound, block=block
        )

    if target.machine is None:
        return [kernel(row, 1) for row in (_PICK, _FLOATS, *_INTEGERS)]
    found, vectors = [], target.machine.vectors
    if not target.is_extension:
        found += [
            kernel(_PICK, 1, vectors=vectors),
            kernel(_FLOATS, vectors.width, vectors=vectors),
        ]
    if target.shuffle:
        found += [
            kernel(row, LANE, vectors=vectors, step=target.shuffle) for row in (_SHUFFLE, _PATTERN)
        ]
    if target.products:
        found += [
            kernel(row, vectors.width, products=target.products(vectors)) for row in _INTEGERS
        ]
    return found

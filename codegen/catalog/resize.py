"""The kernels of nearest and bilinear resizing."""

from __future__ import annotations

from ..recipes import bilinear, pick
from .kernel import Kernel
from .targets import Target

_ROWS = [
    ("pick", pick.PICK_ARGS, 1),
    ("blend_across", bilinear.ACROSS_ARGS, 1),
    ("blend_down", bilinear.DOWN_ARGS, 1),
    ("blend_down_wide", bilinear.DOWN_WIDE_ARGS, 1),
    ("blend_floats", bilinear.FLOATS_ARGS, 1),
]


def kernels(target: Target) -> list[Kernel]:
    if target.machine:
        return []
    return [
        Kernel(role=role, target=target, args=args, summary=args.doc, recipe=None, block=block)
        for role, args, block in _ROWS
    ]

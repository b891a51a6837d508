"""The kernels of softmax and arg max."""

from __future__ import annotations

from ..recipes.scores import ARG_MAX_ARGS, SOFTMAX_ARGS
from .kernel import Kernel
from .targets import Target


def kernels(target: Target) -> list[Kernel]:
    if target.machine:
        return []
    return [
        Kernel(role=role, target=target, args=args, summary=args.doc, recipe=None, block=16)
        for role, args in (("softmax", SOFTMAX_ARGS), ("arg_max", ARG_MAX_ARGS))
    ]

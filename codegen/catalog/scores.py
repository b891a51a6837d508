"""The kernels of softmax and arg max."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ..engines.vector import LANE
from ..recipes.scores import (
    ARG_MAX_ARGS,
    SOFTMAX_ARGS,
    SUM_ENTRIES_ARGS,
    Softmax,
    arg_max,
    sum_entries,
)
from ..spec import Struct
from .kernel import Kernel
from .targets import Target


def kernels(target: Target) -> list[Kernel]:
    block = target.machine.vectors.width if target.machine else LANE

    def kernel(role: str, args: Struct, recipe: Callable[..., object] | None = None) -> Kernel:
        return Kernel(
            role=role, target=target, args=args, summary=args.doc, recipe=recipe, block=block
        )

    if target.machine is None:
        roles = {"softmax": SOFTMAX_ARGS, "arg_max": ARG_MAX_ARGS, "sum_entries": SUM_ENTRIES_ARGS}
        return [kernel(role, args) for role, args in roles.items()]
    found, vectors = [], target.machine.vectors
    if target.products:
        recipe = partial(Softmax, products=target.products(vectors))
        found.append(kernel("softmax", SOFTMAX_ARGS, recipe))
    if not target.is_extension:
        found.append(kernel("arg_max", ARG_MAX_ARGS, partial(arg_max, vectors=vectors)))
        found.append(kernel("sum_entries", SUM_ENTRIES_ARGS, partial(sum_entries, block=block)))
    return found

"""A reshape that reads its input's shape only to keep some sizes, as exporters write `x.view`.

This changes no byte. It spares each new input length some nodes for every reshape.
"""

from __future__ import annotations

import numpy as np

from .rewriting import Rule, Term

_KEEP = 0  # the size that stands for the input's own


def _is_own_size(part: Term, x: Term, axis: int) -> bool:
    if not part.of("unsqueeze") or (axes := part.inputs[1].constant) is None or axes.size != 1:
        return False
    picked = part.inputs[0].of("gather")
    if not picked or picked[0].of("shape") != [x] or picked[1].scalar != axis:
        return False
    return not picked[0].attributes["start"] and picked[0].attributes["end"] is None


def _keeping_sizes(term: Term) -> Term | None:
    if not term.of("reshape") or not (parts := term.inputs[1].of("concat")):
        return None
    x, sizes = term.inputs[0], list[int]()
    for part in parts:
        if (value := part.constant) is not None and value.ndim == 1 and value.all():
            sizes += value.tolist()
        elif _is_own_size(part, x, len(sizes)):
            sizes.append(_KEEP)
        else:
            return None
    shape = np.array(sizes, term.inputs[1].dtype)
    return term.make("reshape", [x, term.make("constant", [], shape.dtype, value=shape)])


RULES: list[Rule] = [_keeping_sizes]

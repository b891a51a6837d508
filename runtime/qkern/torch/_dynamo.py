"""Two calls that eager PyTorch hands to `__torch_function__`, but `torch.compile` overlooks.

They are `hardsigmoid`, and `cat` or `stack` of a tuple. Dynamo has no public way to be told of
them. In a version whose insides differ, nothing is changed, and it breaks the graph there.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import Any

import torch


def mend_dispatch() -> bool:
    _mend_once()
    return True


# Dynamo runs such a function while it traces. The decorator that sets this mark,
# `assume_constant_result`, would import all of Dynamo for programs that never compile.
mend_dispatch._dynamo_marked_constant = True  # type: ignore[attr-defined]


@cache
def _mend_once() -> None:
    with suppress(ImportError, AttributeError):
        from torch._dynamo.variables.torch import get_overridable_functions

        get_overridable_functions().add(torch.nn.functional.hardsigmoid)
    with suppress(ImportError, AttributeError):
        _look_into_tuples()


def _look_into_tuples() -> None:
    from torch._dynamo.utils import has_torch_function
    from torch._dynamo.variables import TupleVariable, torch_function

    flatten = torch_function._flatten_vts

    def is_ours(item: Any) -> Any:
        return has_torch_function(item) and item.python_type().__module__.startswith(__package__)

    def flatten_ours_too(variables: Any) -> list[Any]:
        flat = flatten(variables)
        tuples = [item for item in flat if item.is_realized() and isinstance(item, TupleVariable)]
        return [*flat, *(item for group in tuples for item in group.items if is_ours(item))]

    torch_function._flatten_vts = flatten_ours_too

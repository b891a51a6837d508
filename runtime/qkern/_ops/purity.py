"""Whether a user's function would still give the results that it gave before."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType

import numpy as np

_CONSTANT = int | float | str | None | np.number | np.bool_ | np.dtype
_MOST_VALUES = 64  # following more would cost as much as calling the function


def dependencies(function: object) -> list[object] | None:
    """Every value that `function` can reach by name, or None if one could change in place."""
    values: list[tuple[object, frozenset[str]]] = [(function, frozenset())]
    for value, names in values:  # it grows; the names may be attributes of the value
        if len(values) > _MOST_VALUES:
            return None
        if isinstance(value, FunctionType):
            names = _names(value.__code__)
            values += [(item, names) for item in _variables(value, names)]
        elif isinstance(value, ModuleType):
            values += [(vars(value)[name], names) for name in names if name in vars(value)]
        elif isinstance(value, tuple):
            values += [(item, names) for item in value]
        elif not _is_constant(value):
            return None
    return [value for value, _ in values]


def _is_constant(value: object) -> bool:
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType)
    if isinstance(value, type):
        return issubclass(value, np.generic)
    if isinstance(value, np.ufunc):  # np.frompyfunc makes one of any callable
        return not value.__name__.endswith("(vectorized)")
    return isinstance(value, _CONSTANT) or type(value) is type(np.where)


@lru_cache(maxsize=256)
def _names(code: CodeType) -> frozenset[str]:
    inner = (_names(item) for item in code.co_consts if isinstance(item, CodeType))
    return frozenset(code.co_names).union(*inner)


def _variables(function: FunctionType, names: frozenset[str]) -> list[object]:
    scope = function.__globals__
    values: list[object] = [scope[name] for name in names if name in scope]
    values += function.__defaults__ or ()
    values += (function.__kwdefaults__ or {}).values()
    values += vars(function).values()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    return values

"""Pickles name one function, `qkern.torch._blank`, so that our private modules can move."""

from __future__ import annotations

from typing import Any, SupportsIndex

_CLASSES: dict[str, type] = {}


def _blank(name: str) -> Any:
    return object.__new__(_CLASSES[name])


_blank.__module__ = __package__


class Pickled:
    """Is pickled by its class's bare name, which must therefore last."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith(f"{__package__}."):
            _CLASSES.setdefault(cls.__name__, cls)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        usual, name = super().__reduce_ex__(2), type(self).__name__
        return (_blank, (name,), *usual[2:]) if _CLASSES.get(name) is type(self) else usual

"""The targets, best first within each architecture. Architectures are found by their folders."""

from __future__ import annotations

import importlib
from pathlib import Path

from .. import engines
from ..engines.target import PORTABLE, Target
from ..errors import GeneratorError

__all__ = ["TARGETS", "Target", "find_target", "with_bases"]

_ARCHITECTURES = [
    importlib.import_module(f"{engines.__name__}.{file.parent.name}.targets")
    for file in sorted(Path(engines.__file__).parent.glob("*/targets.py"))
]
TARGETS: dict[str, Target] = {
    target.name: target for module in _ARCHITECTURES for target in module.TARGETS
} | {PORTABLE.name: PORTABLE}


def find_target(name: str) -> Target:
    try:
        return TARGETS[name.strip().lower()]
    except KeyError:
        raise GeneratorError(f"unknown target {name!r}; choose from {', '.join(TARGETS)}") from None


def with_bases(targets: list[Target]) -> list[Target]:
    """The targets and all that they borrow kernels from, in catalog order."""
    names = set()
    for target in targets:
        name: str | None = target.name
        while name:
            names.add(name)
            name = TARGETS[name].base
    return [target for target in TARGETS.values() if target.name in names]

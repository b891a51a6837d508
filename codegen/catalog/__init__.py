"""Every kernel, one row each. Dispatch tables, headers and verification all derive from here.

Each module of this package that defines `kernels(target)` is a family of operators.
"""

from __future__ import annotations

import difflib
import importlib
import pkgutil
import re
from collections.abc import Iterable

from ..engines.mac import Tile
from ..errors import GeneratorError
from . import gemm
from .kernel import Kernel
from .targets import TARGETS, Target

_MODULES = [
    importlib.import_module(f"{__name__}.{name}")
    for name in sorted(module.name for module in pkgutil.iter_modules(__path__))
]
_FAMILIES = [module for module in _MODULES if hasattr(module, "kernels") and module is not gemm]


def kernels(target: Target, *tiles: Tile | None, unroll: int | None = None) -> list[Kernel]:
    """`gemm.rows_for` explains the tiles."""
    others = [kernel for family in _FAMILIES for kernel in family.kernels(target)]
    return by_preference(gemm.kernels(target, *tiles, unroll=unroll) + others)


def by_preference(found: list[Kernel]) -> list[Kernel]:
    """Sorts the kernels of each role among themselves, since the runtime tries them in order."""
    rivals: dict[str, dict[int, Kernel]] = {}
    for kernel in found:
        other = rivals.setdefault(kernel.role, {}).setdefault(kernel.preference, kernel)
        if other is not kernel:
            raise GeneratorError(f"{other.name} and {kernel.name} have the same preference")
    waiting = {role: iter(sorted(ranked)) for role, ranked in rivals.items()}
    return [rivals[kernel.role][next(waiting[kernel.role])] for kernel in found]


def all_kernels() -> list[Kernel]:
    return [kernel for target in TARGETS.values() for kernel in kernels(target)]


def plain_name(name: str) -> str:
    """Of a kernel that is given by its name, its file's name or its symbol, in any case."""
    stem = name.strip().lower().replace("-", "_").rpartition("/")[2]
    return stem.removesuffix(".s").removeprefix("qk_")


def tile_named(name: str, target: Target, roles: Iterable[str]) -> Tile | None:
    """The tile in a name like gemm_2x8c16_aarch64_neon, if it has one of these roles."""
    tile = rf"_(\d{{1,6}})x(\d{{1,6}})(?:[a-z]\w*?)?_{target.identifier}"
    found = re.fullmatch(f"(?:{'|'.join(roles)}){tile}", plain_name(name))
    return Tile(int(found[1]), int(found[2])) if found else None


def find_kernel(name: str, among: list[Kernel]) -> Kernel:
    wanted = plain_name(name)
    known = {kernel.name: kernel for kernel in among if kernel.recipe}
    if found := known.get(wanted):
        return found
    close = difflib.get_close_matches(wanted, known, n=4, cutoff=0.3)
    hint = f"did you mean {', '.join(close)}?" if close else "`qkern targets --kernels` lists them"
    raise GeneratorError(f"unknown kernel {name!r}; {hint}")

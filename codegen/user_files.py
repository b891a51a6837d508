"""Runs the files that a user names with `--with`. Nothing else is ever imported."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

from . import catalog
from .catalog.targets import TARGETS
from .errors import GeneratorError
from .options import Options
from .own_kernels import OwnKernel, Step

_MOST_CASES = 10_000


def load(files: Sequence[Path]) -> list[OwnKernel]:
    found = [own for file in {f.resolve(): f for f in files}.values() for own in _declared_in(file)]
    ours = catalog.all_kernels() if found else []
    taken = {name for kernel in ours for name in (kernel.role, kernel.name, kernel.args.name)}
    for own in found:
        names = {k.name for target in TARGETS.values() for k in own.kernels(target, Options())}
        names |= {own.role, own.args.name}
        if names & taken:
            raise GeneratorError(f"there is a kernel named {own.role} already; choose another name")
        taken |= names
    return found


def _declared_in(file: Path) -> list[OwnKernel]:
    name = f"qkern_with_{len(sys.modules)}"
    module = sys.modules[name] = ModuleType(name)  # dataclasses look for their module there
    module.__file__, source = str(file), file.read_bytes()
    sys.path.append(beside := str(file.resolve().parent))  # for its own imports, and no others
    try:
        with _blaming(file):
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    finally:
        sys.path.remove(beside)
    declared = getattr(module, "KERNELS", None)
    is_list = isinstance(declared, list | tuple)
    if not (is_list and declared and all(isinstance(own, OwnKernel) for own in declared)):
        raise GeneratorError(
            f"{file} must set KERNELS to a list of what `kernel` and `gemm` of "
            "qkern.codegen.custom return"
        )
    return [
        replace(
            own,
            recipe=_blaming(file, f"the recipe of {own.role}")(own.recipe),
            cases=_blaming(file, f"the cases of {own.role}")(_listing(own.cases)),
            reference=_blaming(file, f"the reference of {own.role}")(own.reference),
        )
        for own in declared
    ]


def _listing(cases: Step) -> Step:
    def listed(*arguments: Any) -> list[dict[str, Any]]:
        found = list(islice(cases(*arguments), _MOST_CASES + 1))
        if not 0 < len(found) <= _MOST_CASES or not all(isinstance(case, dict) for case in found):
            raise GeneratorError(f"`cases` must yield from 1 to {_MOST_CASES} dicts")
        return found

    return listed


@contextmanager
def _blaming(file: Path, part: str = "") -> Iterator[None]:
    """Any error gets the last line of the user's that it passed through."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        message = str(error)
        if isinstance(error, SyntaxError) and error.filename == str(file):
            lines, message = [error.lineno], error.msg
        place = (
            f"{file}:{lines[-1]}" if lines and lines[-1] else f"{file}, {part}" if part else file
        )
        kind = "" if isinstance(error, GeneratorError) else f"{type(error).__name__}: "
        raise GeneratorError(f"{place}: {kind}{message}") from error

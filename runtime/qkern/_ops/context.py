"""Which target and how many threads operators use."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from .._backends.backend import Backend
from .._backends.native import NativeBackend, best_target
from .._backends.runners import runner_for
from .._build.targets import TARGETS, find_target
from .._build.toolchain import Sources
from .._errors import TargetError
from .checks import integer

_chosen: ContextVar[Backend | None] = ContextVar("qkern_target", default=None)


def targets() -> list[str]:
    """The names that `target` accepts."""
    return list(TARGETS)


def target(
    name: str, *, kernels: str | os.PathLike[str] | None = None
) -> AbstractContextManager[None]:
    """Run the operators in a `with` block on another target, emulated if this CPU lacks it.

    A layer keeps the target that it was made under. The choice is local to the thread or task.
    `kernels` is a library that `qkern generate -o` wrote, to use in place of the built-in kernels.
    """
    found = find_target(name)
    if kernels is None:
        return using(backend_for(found.name))
    return using(runner_for(found).backend_with(_sources_in(Path(kernels), found.name)))


def _sources_in(folder: Path, name: str) -> Sources:
    """Python calls private functions of the runtime, so only the folder's kernels are taken."""
    if not (folder / "targets.c").is_file() or not (folder / "kernels.h").is_file():
        raise ValueError(f"{folder} is not a whole library from `qkern generate -o`")
    present = [other for other in TARGETS if (folder / other / "table.inc").is_file()]
    if name not in present:
        raise ValueError(f"{folder} has no {name}; it has {', '.join(present)}")
    headers = (place / "kernels.h" for place in (folder, Sources.bundled().generated))
    if len({header.read_text("utf-8", "replace") for header in headers}) > 1:
        raise ValueError(f"{folder} is from another version of qkern; generate it again")
    return Sources.with_kernels_of(folder.resolve())


def set_num_threads(threads: int) -> None:
    """Split large operators over at most this many threads. Results do not depend on it."""
    threads = integer("threads", threads, 1, 1024)
    NativeBackend("portable").call().run("qkern_set_num_threads", threads)
    Backend.default_threads = threads


@cache
def backend_for(name: str) -> Backend:
    return runner_for(TARGETS[name]).backend()


@contextmanager
def using(backend: Backend) -> Iterator[None]:
    token = _chosen.set(backend)
    try:
        yield
    finally:
        _chosen.reset(token)


def default_target() -> str:
    name = os.environ.get("QKERN_TARGET", "").strip()
    try:
        return find_target(name or best_target()).name
    except ValueError as error:
        raise ValueError(f"QKERN_TARGET: {error}") from None


@cache
def default_backend() -> Backend:
    return backend_for(default_target())


def current_backend() -> Backend:
    return _chosen.get() or default_backend()


def target_for_pickle(backend: Backend) -> str | None:
    return None if backend is default_backend() else backend.name


def backend_in_pickle(name: Any) -> Backend:
    """Any target will do if that one cannot be had, since all give the same bytes."""
    with suppress(KeyError, TargetError):
        return backend_for(name)
    return current_backend()

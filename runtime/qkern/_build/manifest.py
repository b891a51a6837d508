"""Reads what the generator says of its output, since the runtime never imports the generator."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from . import first_release

_NAME, _VERSION = "manifest.json", 1


class ManifestError(Exception):
    pass


class TargetEntry(NamedTuple):
    name: str
    summary: str
    architecture: str | None  # None for plain C
    oldest_cpu: str | None
    tools: dict[str, Any] | None


class KernelEntry(NamedTuple):
    name: str
    symbol: str
    role: str


@contextmanager
def _opened(folder: Path) -> Iterator[Any]:
    """A user may have edited it, so a key that the caller does not find is reported too."""
    file = folder / _NAME
    try:
        manifest = json.loads(file.read_bytes())
        if manifest["version"] != _VERSION:
            raise ManifestError(f"{file} was written by another version of qkern")
        yield manifest
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"it has no key {error}" if isinstance(error, KeyError) else error
        raise ManifestError(f"cannot read {file}: {problem}; generate it again") from None


def _is_from_first_release(folder: Path) -> bool:
    """One library can have both kinds of folder, if only some targets were generated again."""
    return not (folder / _NAME).exists()


def read_targets(generated: Path) -> list[TargetEntry]:
    """All that the generator knows, whether or not their folders are there."""
    with _opened(generated) as manifest:
        return [TargetEntry(*(t[key] for key in TargetEntry._fields)) for t in manifest["targets"]]


def read_bases(generated: Path) -> dict[str, str | None]:
    """For each target, the one from which it borrows kernels."""
    if _is_from_first_release(generated):
        return first_release.BASES
    with _opened(generated) as manifest:
        return {target["name"]: target["base"] for target in manifest["targets"]}


def read_argument_structs(generated: Path) -> dict[str, str]:
    """For each role, the struct that its kernels take."""
    if _is_from_first_release(generated):
        return first_release.ARGUMENT_STRUCTS
    with _opened(generated) as manifest:
        return dict(manifest["roles"].items())


def read_kernels(generated: Path, targets: str) -> list[KernelEntry]:
    """Those in the dispatch tables of the targets that match a pattern."""
    found = []
    for table in sorted(generated.glob(f"{targets}/table.inc")):
        if _is_from_first_release(table.parent):
            found += [KernelEntry(*row) for row in first_release.kernels(table)]
            continue
        with _opened(table.parent) as manifest:
            found += [KernelEntry(k["name"], k["symbol"], k["role"]) for k in manifest["kernels"]]
    return found

"""Reads what the generator says of its output, since the runtime never imports the generator."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from . import first_release
from .c_types import POINTER, SCALARS, Array, Struct

_NAME, _VERSION = "manifest.json", 1


class ManifestError(ValueError):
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


class Description(NamedTuple):
    """All that a manifest says of a kernel."""

    name: str
    symbol: str
    target: str
    role: str
    file: Path | None  # None for plain C
    fields: dict[str, tuple[str, int]]  # of its arguments: a C type, and a count
    struct: str
    result: list[str]  # the fields that point to its results, and that hold their strides
    mr: int
    nr: int
    kr: int  # its depth step, or its block
    traits: list[str]
    packer: str
    partners: list[str]
    is_own: bool

    @property
    def arguments(self) -> Struct:
        scalars = {name: SCALARS.get(ctype, POINTER) for name, (ctype, _) in self.fields.items()}
        arrays = {name: Array(scalars[name], n) for name, (_, n) in self.fields.items() if n > 1}
        return Struct(self.struct, {**scalars, **arrays})


@contextmanager
def opened(folder: Path, mending_option: str = "--reset") -> Iterator[Any]:
    """A user may have edited it, so a key that the caller does not find is reported too."""
    file = folder / _NAME
    try:
        manifest = json.loads(file.read_bytes())
        if manifest["version"] != _VERSION:
            raise ValueError("it was written by another version of qkern")
        yield manifest
    except ManifestError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        problem = f"it has no key {error}" if isinstance(error, KeyError) else error
        raise ManifestError(f"cannot read {file}: {problem}; generate it again, with {mending_option}") from None


def is_from_first_release(folder: Path) -> bool:
    """One library can have both kinds of folder, if only some targets were generated again."""
    return not (folder / _NAME).exists()


def read_targets(generated: Path) -> list[TargetEntry]:
    """All that the generator knows, whether or not their folders are there."""
    with opened(generated) as manifest:
        return [TargetEntry(*(t[key] for key in TargetEntry._fields)) for t in manifest["targets"]]


def read_bases(generated: Path) -> dict[str, str | None]:
    """For each target, the one from which it borrows kernels."""
    if is_from_first_release(generated):
        return first_release.BASES
    with opened(generated) as manifest:
        return {target["name"]: target["base"] for target in manifest["targets"]}


def read_argument_structs(generated: Path) -> dict[str, str]:
    """For each role, the struct that its kernels take."""
    if is_from_first_release(generated):
        return first_release.ARGUMENT_STRUCTS
    with opened(generated) as manifest:
        return dict(manifest["roles"].items())


def read_kernels(generated: Path, targets: str) -> list[KernelEntry]:
    """Those in the dispatch tables of the targets that match a pattern."""
    found = []
    for table in sorted(generated.glob(f"{targets}/table.inc")):
        if is_from_first_release(table.parent):
            found += [KernelEntry(*row) for row in first_release.kernels(table)]
            continue
        with opened(table.parent) as manifest:
            found += [KernelEntry(k["name"], k["symbol"], k["role"]) for k in manifest["kernels"]]
    return found


def describe_library(generated: Path, target: str) -> list[Description]:
    """The target's own kernels; none if the first release wrote them."""
    if is_from_first_release(generated) or is_from_first_release(generated / target):
        return []
    with opened(generated) as top, opened(generated / target) as own:
        return [_description(generated, top, row | {"target": target}) for row in own["kernels"]]


def describe_singles(folder: Path) -> list[Description]:
    with opened(folder, "--kernel") as manifest:
        if not manifest["kernels"]:
            raise ValueError("it lists no kernel")
        return [_description(folder, manifest, row) for row in manifest["kernels"]]


def _description(folder: Path, top: Any, row: Any) -> Description:
    names = [row[key] for key in ("name", "symbol", "target", "role", "struct")]
    if bad := [n for n in [*names, row.get("packer", "")] if not re.fullmatch(r"[\w-]*", n, re.A)]:
        raise ValueError(f"{bad[0]!r} is not a name")  # these go into C
    tile = row.get("tile", {"mr": 0, "nr": 0})
    return Description(
        name=row["name"],
        symbol=row["symbol"],
        target=row["target"],
        role=row["role"],
        file=row["file"] and folder / row["target"] / Path(row["file"]).name,
        fields={f["name"]: (f["type"], f["count"]) for f in top["structs"][row["struct"]]},
        struct=row["struct"],
        result=top.get("results", {}).get(row["struct"], []),
        mr=tile["mr"],
        nr=tile["nr"],
        kr=row.get("depth_step") or row.get("block", 0),
        traits=row.get("traits", []),
        packer=row.get("packer", ""),
        partners=row.get("partners", []),
        is_own=row.get("is_own", False),
    )

"""Describes generated files as JSON, so that no program has to read their comments or names.

Targets are generated one at a time, and users delete those that they do not need. So what is the
same for all lies at the top of the folder, and what depends on options lies with each target.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, fields
from typing import Any

from .catalog.kernel import Kernel
from .catalog.targets import Target
from .objects import FORMATS
from .options import Options
from .spec import OUTPUT, Struct

NAME = "manifest.json"
_VERSION = 1  # goes up when a key is removed or changes its meaning
_POINTER_SIZES = (4, 8)
# Every other field of a Kernel is written as it is.
_NOT_DATA = ("target", "args", "summary", "recipe", "partners")


def of_library(targets: Iterable[Target], kernels: list[Kernel]) -> str:
    return _text(
        version=_VERSION,
        targets=[_target(target) for target in targets],
        roles=dict(sorted({kernel.role: kernel.args.name for kernel in kernels}.items())),
        **_structs(kernels),
    )


def of_target(target: Target, kernels: list[Kernel], options: Options) -> str:
    return _text(
        version=_VERSION,
        target=target.name,
        options=asdict(options if target.machine else Options()),  # plain C has none
        kernels=[_kernel(kernel, options) for kernel in kernels],
    )


def of_singles(
    kernels: dict[Kernel, list[Kernel]], request: dict[str, Any], options: Options
) -> str:
    """For a folder of single kernels, each with its partners. `request` is what asked for them."""
    rows = [
        _kernel(kernel, options)
        | {"target": kernel.target.name, "partners": [other.name for other in partners]}
        for kernel, partners in kernels.items()
    ]
    options_text = request | asdict(options)
    return _text(version=_VERSION, options=options_text, kernels=rows, **_structs(kernels))


def _structs(kernels: Iterable[Kernel]) -> dict[str, Any]:
    structs = dict.fromkeys([OUTPUT, *(kernel.args for kernel in kernels)])
    return {
        "structs": {struct.name: _struct(struct) for struct in structs},
        "results": {struct.name: struct.result for struct in structs if struct.result},
    }


def _target(target: Target) -> dict[str, Any]:
    machine = target.machine
    return {
        "name": target.name,
        "summary": target.summary,
        "base": target.base,
        "architecture": machine.isa.name if machine else None,
        "features": sorted(machine.features) if machine else [],
        "oldest_cpu": machine.oldest_cpu if machine else None,
        "tools": {"word": machine.isa.word} | asdict(machine.isa.tools) if machine else None,
    }


def _struct(struct: Struct) -> list[dict[str, Any]]:
    offsets = {word: struct.offsets(word) for word in _POINTER_SIZES}
    return [
        {"name": field.name, "type": field.ctype, "count": field.count}
        | {f"offset{8 * word}": offsets[word][field.name] for word in _POINTER_SIZES}
        for field in struct.fields
    ]


def _kernel(kernel: Kernel, options: Options) -> dict[str, Any]:
    suffix = FORMATS[options.format].suffix if options.format in FORMATS else ".S"
    values = {f.name: getattr(kernel, f.name) for f in fields(kernel) if f.name not in _NOT_DATA}
    return {
        "name": kernel.name,
        "symbol": kernel.symbol,
        "file": kernel.name + suffix if kernel.recipe else None,
        "struct": kernel.args.name,
    } | {name: value for name, value in values.items() if _is_worth_writing(name, value)}


def _is_worth_writing(name: str, value: object) -> bool:
    """A zero is left out, unless the field's default is something else."""
    return bool(value or getattr(Kernel, name, None))


def _text(**entries: object) -> str:
    return _lines(entries, "") + "\n"


def _lines(value: object, indent: str) -> str:
    """JSON with a line for each target, kernel or field, which keeps a diff easy to read."""
    inner = indent + "  "
    if isinstance(value, dict):
        items = [f"{inner}{json.dumps(key)}: {_lines(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    if isinstance(value, list):
        items = [inner + json.dumps(item, default=asdict) for item in value]
        return "[\n" + ",\n".join(items) + f"\n{indent}]"
    return json.dumps(value, default=asdict)

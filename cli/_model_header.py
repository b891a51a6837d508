"""The headers of compiled models."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._backends.backend import DTYPES
from .._graph.compiled import literals
from .._graph.compiled.fixed import End, FixedModel
from ..codegen import emit
from ._c_names import identifier, unused

_FIRST_OTHER_TYPE = 64  # leaves qkern_dtype room to grow


def headers(models: Mapping[str, FixedModel]) -> emit.Files:
    """No two macros have the same name, in one header or across them."""
    taken = {
        f"{name.upper()}_{side}{number}"
        for name, model in models.items()
        for side, ends in _sides(model).items()
        for number in range(len(ends))
    }
    return {f"{name}.h": _header(name, model, taken) for name, model in models.items()}


def _sides(model: FixedModel) -> dict[str, list[End]]:
    return {"INPUT": model.inputs, "OUTPUT": model.outputs}


def _header(name: str, model: FixedModel, taken: set[str]) -> str:
    sides = {
        side: [
            _end(f"{name.upper()}_{side}", number, end, taken) for number, end in enumerate(ends)
        ]
        for side, ends in _sides(model).items()
    }
    others = {end.dtype.name for end in model.inputs + model.outputs if end.dtype not in DTYPES}
    other_types = {
        f"QKERN_{type_name.upper()}": number
        for number, type_name in enumerate(literals.ELEMENT_TYPES, _FIRST_OTHER_TYPE)
        if type_name in others
    }
    return emit.render("model.h", name=name, sides=sides, other_types=other_types)


def _end(prefix: str, number: int, end: End, taken: set[str]) -> dict[str, Any]:
    scale, zero_point = end.quantization or (1.0, 0)
    constants = {
        "INDEX": number,
        "NAME": literals.string(end.name),
        "TYPE": f"QKERN_{end.dtype.name.upper()}",
        "ELEMENT": literals.ELEMENT_TYPES[end.dtype.name],
        "RANK": len(end.shape),
        "SHAPE": "{" + ", ".join(map(str, end.shape or (1,))) + "}",
        "ELEMENTS": end.size,
        "BYTES": end.nbytes,
        "SCALE": literals.real(scale),
        "ZERO_POINT": f"({zero_point})" if zero_point < 0 else zero_point,
    }
    by_name = unused(f"{prefix}_{identifier(end.name).upper() or number}", taken)
    return {"by_number": f"{prefix}{number}", "by_name": by_name, "constants": constants}

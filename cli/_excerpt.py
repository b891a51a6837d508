"""The files of `qkern generate --kernel`: a few kernels, and what it takes to call them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from .._build.manifest import Description
from .._build.targets import TARGETS
from .._build.toolchain import Sources
from ..codegen import emit, manifest
from ..codegen.assemble import assemble
from ..codegen.catalog.kernel import TRAITS, Kernel
from ..codegen.objects import FORMATS
from ..codegen.options import Options
from ..codegen.recipes import binary, binary_tflite, elementwise, quantize
from ..codegen.recipes.dwconv import STAGE_ARGS
from ..codegen.recipes.gemm import GEMM_ARGS
from ..codegen.spec import OUTPUT, WIDEST_VECTOR, Struct
from ._choosing import Partners
from ._library import Files


class _Part(NamedTuple):
    """A part of qkern_pack.c."""

    name: str
    headers: tuple[str, ...]  # the runtime's, which it has word for word
    structs: tuple[Struct, ...] = ()  # that those use
    is_for_layers: bool = True


_FIXED_POINT = "core/layout_fixed_point.h"
_CHANNELS, _CELLS = "gemm/layout_channels.h", "conv/depthwise/layout_depthwise.h"
_GEMM = _Part("gemm", (_CHANNELS, "gemm/layout_gemm.h"), (GEMM_ARGS,))
_ELEMENTWISE = _Part(
    "elementwise",
    ("elementwise/layout_elementwise.h",),
    (
        *(elementwise.CLAMP_ARGS, binary.ADD_ARGS, binary.MUL_ARGS, quantize.DEQUANTIZE_ARGS),
        *(quantize.QUANTIZE_ARGS, quantize.QUANTIZE_DIVIDING_ARGS, quantize.QUANTIZE_AWAY_ARGS),
    ),
    is_for_layers=False,
)
_TFLITE_ELEMENTWISE = _ELEMENTWISE._replace(
    headers=(*_ELEMENTWISE.headers, _FIXED_POINT, "elementwise/layout_elementwise_tflite.h"),
    structs=(*_ELEMENTWISE.structs, binary_tflite.ADD_ARGS, binary_tflite.MUL_ARGS),
)
# By a kernel's `packer`. Any other is an elementwise kernel's role.
_PARTS = {
    "gemm": _GEMM,
    "igemm": _GEMM,
    "depthwise": _Part("depthwise", (_CHANNELS, _CELLS)),
    "sliding": _Part("sliding", (_CHANNELS, _CELLS)),
    "panel": _Part("panel", (_CHANNELS, "conv/panel/layout_panel.h")),
    "add_tflite": _TFLITE_ELEMENTWISE,
    "mul_tflite": _TFLITE_ELEMENTWISE,
}

# Where the runtime packs weights for each convolution algorithm.
_ALGORITHM_FOLDERS = {
    "depthwise": "conv/depthwise",
    "winograd4": "conv/winograd",
    "winograd2": "conv/winograd",
    "panel8": "conv/panel",
    "panel16": "conv/panel",
    "gemm": "conv/gemm",
}


def _part_for(kernel: Kernel | Description) -> _Part | None:
    return _PARTS.get(kernel.packer, _ELEMENTWISE) if kernel.packer else None


def _has_fixed_point(kernels: Iterable[Kernel | Description]) -> bool:
    """Whether a layer may have TFLite's multipliers."""
    return any("fixed_point" in kernel.traits for kernel in kernels)


def excerpt_files(kernels: Partners, options: Options, request: dict[str, Any]) -> Files:
    """`request` is recorded in the manifest, with the options."""
    form = FORMATS.get(options.format)
    files: Files = {
        **(emit.object_files(kernels, form) if form else emit.kernel_files(map(assemble, kernels)))
    }
    parts = [part for kernel in kernels if (part := _part_for(kernel))]
    is_fed = {k: k.packer or k.is_own or k.args is STAGE_ARGS for k in kernels}
    references = {k.name: [] if is_fed[k] else _references(k) for k in kernels}
    for file in (file for found in references.values() for file in found):
        files[f"reference/{file.name}"] = file.read_text(encoding="utf-8")
    has_layers = any(part.is_for_layers for part in parts)
    headers = ["core/layout_output.h", *[_FIXED_POINT] * (has_layers and _has_fixed_point(kernels))]
    headers += [header for part in parts for header in part.headers]
    structs = [
        OUTPUT,
        *(kernel.args for kernel in kernels),
        *(s for part in parts for s in part.structs),
    ]
    src = Sources.bundled().src
    values = {
        "kernels": kernels,
        "partners": kernels,
        "structs": dict.fromkeys(structs),
        "references": references,
        "traits": TRAITS,
        "widest_vector": WIDEST_VECTOR,
        "microsoft_abi": bool(form and form.microsoft_abi),
        "has_fixed_point": _has_fixed_point(kernels),
        "has_layers": has_layers,
        "parts": {part.name for part in parts},
        "elementwise": {
            k.role: _has_fixed_point([k])
            for k in kernels
            if (p := _part_for(k)) and not p.is_for_layers
        },
        "packers": [(src / name).read_text("utf-8") for name in dict.fromkeys(headers)],
    }
    files |= {name: emit.render(name, **values) for name in ("qkern_kernels.h", "qkern_pack.c")}
    return files | {manifest.NAME: manifest.of_singles(kernels, request, options)}


def singles_table(kernels: list[Description]) -> str:
    """singles.inc, through which the verifier and qkern_check call a folder's kernels."""
    rows, features = [], ["fixed_point"] * _has_fixed_point(kernels)
    for kernel in kernels:
        part = _part_for(kernel)
        driven = part.name if part and part.is_for_layers else ""
        features += [driven, "layers"] if driven else []
        rows.append(
            kernel._asdict()
            | {
                "architecture": TARGETS[kernel.target].architecture,
                "driver": driven and f"drive_{driven}",
                "packer": kernel.packer and not driven and f"qk_pack_{kernel.packer}",
            }
        )
    return emit.render("singles.inc", kernels=rows, parts=sorted(set(features)))


def _references(kernel: Kernel) -> list[Path]:
    """The runtime's files that use the kernel's struct, and all those of its algorithm."""
    uses_struct = re.compile(rf"struct {kernel.args.name}\b").search
    found = [file for file, text in _runtime_texts().items() if uses_struct(text)]
    if folder := _ALGORITHM_FOLDERS.get(kernel.algorithm):
        found += sorted((Sources.bundled().src / folder).glob("*.[ch]"))
    return list(dict.fromkeys(found))


@cache
def _runtime_texts() -> dict[Path, str]:
    files = sorted(Sources.bundled().src.glob("**/*.[ch]"))
    return {file: file.read_text("utf-8") for file in files if file.parent.name != "portable"}

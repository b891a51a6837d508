"""The panel GEMM and the Winograd transforms: AVX2's ways round its lack of a dot product."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..engines.panel_avx2 import GROUP, ByteChains, PanelEngine, Words
from ..recipes import panel, winograd
from ..recipes.results import CODES, SUMS
from .kernel import Kernel
from .targets import Target

_ENGINES: list[tuple[str, str, type[PanelEngine]]] = [
    ("panel8", "", ByteChains),
    ("panel16", "_i16", Words),
]


def kernels(target: Target) -> list[Kernel]:
    if target.name != "x86_64-avx2":
        return []
    return [replace(kernel, superseded=True) for kernel in (*_panel(target), *_winograd(target))]


def _panel(target: Target) -> Iterator[Kernel]:
    for algorithm, suffix, engine in _ENGINES:
        recipe = partial(panel.pack, engine=engine(2))
        args = panel.PACK_ARGS
        yield Kernel(f"panel_pack{suffix}", target, args, args.doc, recipe, "", algorithm)
        for halves in (2, 1):
            yield Kernel(
                f"panel_gemm{suffix}",
                target,
                panel.GEMM_ARGS,
                f"{panel.GEMM_ARGS.doc} {engine.summary}",
                partial(panel.panel_gemm, engine=engine(halves)),
                f"{8 * halves}x{GROUP}",
                algorithm,
                8 * halves,
                GROUP,
                engine.step,
            )
    for suffix, (size, convert) in panel.CONVERSIONS.items():
        write = partial(panel.write_out, element_size=size, convert=convert)
        args = panel.OUT_ARGS
        yield Kernel(f"panel_out{suffix}", target, args, args.doc, write, "", "panel16")


def _winograd(target: Target) -> Iterator[Kernel]:
    for scheme in winograd.SCHEMES:
        name, args = f"winograd{scheme.outputs}", winograd.IN_ARGS
        row = partial(Kernel, target=target, algorithm=name, mr=scheme.outputs)
        recipe = partial(winograd.transform_input, scheme=scheme)
        yield row(f"{name}_in", args=args, summary=args.doc, recipe=recipe)
        for result in (CODES, SUMS):
            args = winograd.OUT_ARGS
            recipe = partial(winograd.transform_output, scheme=scheme, result=result)
            yield row(f"{name}_out{result.suffix}", args=args, summary=args.doc, recipe=recipe)

"""The panel GEMM, which is AVX2's way round its lack of a dot product, and Winograd's algorithm."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..engines.panel_x86 import GROUP, ByteChains, PanelEngine, VnniWords, Words
from ..recipes import panel, winograd
from ..recipes.results import CODES, SUMS
from .kernel import Kernel
from .targets import Target

_ENGINES: list[tuple[str, str, type[PanelEngine]]] = [
    ("panel8", "", ByteChains),
    ("panel16", "_i16", Words),
]
# vpdpbusd takes twice the products of vpdpwssd, which leaves F(2x2) no gain with VNNI.
_SCHEMES = {
    "x86_64-avx2": (winograd.TWO, winograd.FOUR),
    "x86_64-avxvnni": (winograd.FOUR,),
    "x86_64-avx512vnni": (winograd.FOUR,),
}


def kernels(target: Target) -> list[Kernel]:
    if target.machine is None or target.name not in _SCHEMES:
        return []
    if target.name == "x86_64-avx2":
        found = list(_panel(target))
    else:
        found = [_multiply(target, "_i16", "winograd4", VnniWords(target.machine.vectors))]
    for scheme in _SCHEMES[target.name]:
        found += _winograd(target, scheme)
    return [replace(kernel, superseded=True) for kernel in found]


def _multiply(target: Target, suffix: str, algorithm: str, engine: PanelEngine) -> Kernel:
    return Kernel(
        f"panel_gemm{suffix}",
        target,
        panel.GEMM_ARGS,
        f"{panel.GEMM_ARGS.doc} {engine.summary}",
        partial(panel.panel_gemm, engine=engine),
        f"{engine.pixels}x{GROUP}",
        algorithm,
        engine.pixels,
        GROUP,
        engine.step,
    )


def _panel(target: Target) -> Iterator[Kernel]:
    for algorithm, suffix, engine in _ENGINES:
        recipe = partial(panel.pack, engine=engine(2))
        args = panel.PACK_ARGS
        yield Kernel(f"panel_pack{suffix}", target, args, args.doc, recipe, "", algorithm)
        for halves in (2, 1):
            yield _multiply(target, suffix, algorithm, engine(halves))
    for suffix, (size, convert) in panel.CONVERSIONS.items():
        write = partial(panel.write_out, element_size=size, convert=convert)
        args = panel.OUT_ARGS
        yield Kernel(f"panel_out{suffix}", target, args, args.doc, write, "", "panel16")


def _winograd(target: Target, scheme: winograd.Scheme) -> Iterator[Kernel]:
    assert target.machine is not None
    vectors, name, args = target.machine.vectors, f"winograd{scheme.outputs}", winograd.IN_ARGS
    row = partial(Kernel, target=target, algorithm=name, mr=scheme.outputs, nr=2 * vectors.lanes)
    recipe = partial(winograd.transform_input, vectors=vectors, scheme=scheme)
    yield row(f"{name}_in", args=args, summary=args.doc, recipe=recipe)
    for result in (CODES, SUMS):
        args = winograd.OUT_ARGS
        recipe = partial(winograd.transform_output, vectors=vectors, scheme=scheme, result=result)
        yield row(f"{name}_out{result.suffix}", args=args, summary=args.doc, recipe=recipe)

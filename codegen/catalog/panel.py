"""The panel GEMM, which is AVX2's way round its lack of a dot product, and Winograd's algorithm."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..engines.mac import Tile
from ..engines.panel_x86 import GROUP, ByteChains, PanelEngine, VnniWords, Words
from ..recipes import panel, winograd
from ..recipes.results import CODES, SUMS
from .kernel import Kernel, layout_name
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
    return [replace(kernel, lendable=False) for kernel in found]


def _panel_layout(engine: PanelEngine) -> str:
    """By the bits of an operand, and the dwords in a line."""
    return layout_name(f"panel{32 // engine.macs_in_dword}", engine.line // 4)


def _multiply(target: Target, suffix: str, algorithm: str, engine: PanelEngine) -> Kernel:
    tile = Tile(engine.pixels, GROUP)
    return Kernel(
        role=f"panel_gemm{suffix}",
        target=target,
        args=panel.GEMM_ARGS,
        summary=f"{panel.GEMM_ARGS.doc} {engine.summary}",
        recipe=partial(panel.panel_gemm, engine=engine),
        variant=str(tile),
        algorithm=algorithm,
        preference=2 - engine.halves,
        layout=_panel_layout(engine),
        tile=tile,
        depth_step=engine.step,
    )


def _panel(target: Target) -> Iterator[Kernel]:
    for algorithm, suffix, engine in _ENGINES:
        yield Kernel(
            role=f"panel_pack{suffix}",
            target=target,
            args=panel.PACK_ARGS,
            summary=panel.PACK_ARGS.doc,
            recipe=partial(panel.pack, engine=engine(2)),
            algorithm=algorithm,
            layout=_panel_layout(engine(2)),
        )
        for halves in (2, 1):
            yield _multiply(target, suffix, algorithm, engine(halves))
    for suffix, (size, convert) in panel.CONVERSIONS.items():
        yield Kernel(
            role=f"panel_out{suffix}",
            target=target,
            args=panel.OUT_ARGS,
            summary=panel.OUT_ARGS.doc,
            recipe=partial(panel.write_out, element_size=size, convert=convert),
            algorithm="panel16",
            layout=layout_name("panel_sums", 16),
        )


def _winograd(target: Target, scheme: winograd.Scheme) -> Iterator[Kernel]:
    assert target.machine is not None
    vectors, name, args = target.machine.vectors, f"winograd{scheme.outputs}", winograd.IN_ARGS
    row = partial(
        Kernel,
        target=target,
        algorithm=name,
        layout=layout_name(name, 2 * vectors.lanes),
        winograd_side=scheme.outputs,
        winograd_channels=2 * vectors.lanes,
    )
    recipe = partial(winograd.transform_input, vectors=vectors, scheme=scheme)
    yield row(role=f"{name}_in", args=args, summary=args.doc, recipe=recipe)
    for result in (CODES, SUMS):
        args = winograd.OUT_ARGS
        recipe = partial(winograd.transform_output, vectors=vectors, scheme=scheme, result=result)
        yield row(role=f"{name}_out{result.suffix}", args=args, summary=args.doc, recipe=recipe)

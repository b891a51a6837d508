"""The panel GEMM, which is AVX2's way round its lack of a dot product, and Winograd's algorithm."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..engines.mac import Tile
from ..engines.panel import GROUP, PanelEngine
from ..engines.target import Panels, Winograd
from ..engines.vector import VectorEngine
from ..recipes import panel, winograd
from ..recipes.epilogue import FLOATS, SUMS, epilogues
from .kernel import Kernel, layout_name
from .targets import Target

_kernel = partial(Kernel, lendable=False)  # an extension's own GEMM beats them


def kernels(target: Target) -> list[Kernel]:
    found: list[Kernel] = []
    if target.machine and target.panels:
        found += _panel(target, target.machine.vectors, target.panels)
    if target.machine and target.winograd:
        found += _winograd(target, target.machine.vectors, target.winograd)
    return found


def _panel_layout(engine: PanelEngine) -> str:
    """By the bits of an operand, and the dwords in a line."""
    return layout_name(f"panel{32 // engine.macs_in_dword}", engine.line // 4, traits=engine.traits)


def _multiply(target: Target, suffix: str, algorithm: str, engine: PanelEngine) -> Kernel:
    tile = Tile(engine.pixels, GROUP)
    return _kernel(
        role=f"panel_gemm{suffix}",
        target=target,
        args=panel.GEMM_ARGS,
        summary=f"{panel.GEMM_ARGS.doc} {engine.summary}",
        recipe=partial(panel.panel_gemm, engine=engine),
        variant=str(tile),
        algorithm=algorithm,
        preference=2 - engine.halves,
        layout=_panel_layout(engine),
        traits=engine.traits,
        tile=tile,
        depth_step=engine.step,
    )


def _panel(target: Target, vectors: VectorEngine, panels: Panels) -> Iterator[Kernel]:
    transposer = panels.transposer(vectors)
    forms = ("panel8", "", panels.bytes), ("panel16", "_i16", panels.words)
    for algorithm, suffix, engine in forms:
        yield _kernel(
            role=f"panel_pack{suffix}",
            target=target,
            args=panel.PACK_ARGS,
            summary=panel.PACK_ARGS.doc,
            recipe=partial(panel.pack, engine=engine(vectors), transposer=transposer),
            algorithm=algorithm,
            layout=_panel_layout(engine(vectors)),
        )
        for halves in (2, 1):
            kernel = _multiply(target, suffix, algorithm, engine(vectors, halves))
            yield replace(kernel, packer="panel", partners=(f"panel_pack{suffix}", "panel_out"))
    for epilogue in epilogues(target.roundings, SUMS, FLOATS):
        yield _kernel(
            role=f"panel_out{epilogue.suffix}",
            target=target,
            args=panel.OUT_ARGS,
            summary=panel.OUT_ARGS.doc,
            recipe=partial(panel.write_out, transposer=transposer, epilogue=epilogue),
            algorithm="panel16",
            packer="panel",
            partners=("panel_pack_i16", "panel_gemm_i16"),
            layout=layout_name("panel_sums", 2 * vectors.lanes),
            traits=epilogue.rounding.traits,
        )


def _winograd(target: Target, vectors: VectorEngine, choice: Winograd) -> Iterator[Kernel]:
    if choice.multiply:
        yield _multiply(target, "_i16", f"winograd{max(choice.sides)}", choice.multiply(vectors))
    for side in choice.sides:
        name, scheme, channels = f"winograd{side}", winograd.SCHEMES[side], 2 * vectors.lanes
        row = partial(
            _kernel,
            target=target,
            algorithm=name,
            layout=layout_name(name, channels),
            winograd_side=side,
            winograd_channels=channels,
        )
        args = winograd.IN_ARGS
        recipe = partial(winograd.transform_input, vectors=vectors, scheme=scheme)
        yield row(role=f"{name}_in", args=args, summary=args.doc, recipe=recipe)
        args = winograd.OUT_ARGS
        transform = partial(winograd.transform_output, vectors=vectors, scheme=scheme)
        for epilogue in epilogues(target.roundings, SUMS):
            recipe = partial(transform, epilogue=epilogue)
            role = f"{name}_out{epilogue.suffix}"
            traits = epilogue.rounding.traits
            yield row(role=role, args=args, summary=args.doc, recipe=recipe, traits=traits)

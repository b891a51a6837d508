"""The depthwise convolution kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from ..engines.depthwise import STRIP, DepthwiseEngine
from ..engines.depthwise_arm import (
    AArch32Depthwise,
    AArch32NarrowDepthwise,
    AArch64Depthwise,
    AArch64DotDepthwise,
    AArch64NarrowDepthwise,
)
from ..engines.depthwise_x86 import (
    Avx2Depthwise,
    Sse2Depthwise,
    Vnni512Depthwise,
    VnniDepthwise,
)
from ..engines.mac import Tile
from ..recipes.dwconv import DWCONV_ARGS, GATHER_ARGS, STAGE_ARGS, dwconv, gather, stage
from ..recipes.dwconv_sliding import SLIDING_ARGS, sliding
from ..spec import Struct
from .kernel import Kernel, layout_name
from .targets import Target

# A layer takes the first engine, here or in a base, that it fills and that holds its weights.
ENGINES: dict[str, list[type[DepthwiseEngine]]] = {
    "aarch32-neon": [AArch32NarrowDepthwise, AArch32Depthwise],
    "aarch64-neon": [AArch64NarrowDepthwise, AArch64Depthwise],
    "aarch64-dot": [AArch64DotDepthwise],
    "x86_64-sse2": [Sse2Depthwise],
    "x86_64-avx2": [Avx2Depthwise],
    "x86_64-avxvnni": [VnniDepthwise],
    "x86_64-avx512vnni": [Vnni512Depthwise],
}
UNROLLED_SIZES = (3, 5)


def kernels(target: Target) -> list[Kernel]:
    found: list[Kernel] = []
    plain = partial(Kernel, target=target, algorithm="depthwise")
    if target.machine is None:
        layout = layout_name("cells", STRIP, 1)
        in_c = partial(plain, recipe=None, layout=layout, tile=Tile(1, STRIP), depth_step=1)
        for role, args in (("dwconv", DWCONV_ARGS), ("dwconv_stage", STAGE_ARGS)):
            found.append(in_c(role=role, args=args, summary=args.doc))
    else:
        for preference, engine in enumerate(ENGINES.get(target.name, [])):
            found += _engine_kernels(target, engine(target.machine.vectors), preference)
    if target.base in (None, "portable"):
        recipe = gather if target.machine else None
        found.append(
            plain(role="dwconv_gather", args=GATHER_ARGS, summary=GATHER_ARGS.doc, recipe=recipe)
        )
    return found


def _engine_kernels(target: Target, engine: DepthwiseEngine, preference: int) -> Iterator[Kernel]:
    is_avx = isinstance(engine, Avx2Depthwise)  # VNNI's engine takes any weights too

    def kernel(
        role: str, args: Struct, summary: str, recipe: Callable[..., None], unrolled: bool = False
    ) -> Kernel:
        family = "sliding" if args is SLIDING_ARGS else "cells"
        return Kernel(
            role=role,
            target=target,
            args=args,
            summary=summary,
            recipe=partial(recipe, engine=engine),
            variant=engine.tag,
            algorithm="depthwise",
            preference=preference,
            lendable=not is_avx,
            layout=layout_name(family, engine.strip, engine.kr, traits=engine.traits),
            traits=(*engine.traits, "small_results") if unrolled else engine.traits,
            tile=Tile(engine.mr, engine.strip),
            depth_step=engine.kr,
        )

    for size in (*UNROLLED_SIZES, None):
        filters = f"{size}x{size}" if size else "any size"
        summary = f"Depthwise convolution, {filters}. {engine.summary}"
        role = f"dwconv_{filters}" if size else "dwconv"
        yield kernel(role, DWCONV_ARGS, summary, partial(dwconv, size=size), unrolled=bool(size))
    yield kernel("dwconv_stage", STAGE_ARGS, STAGE_ARGS.doc, stage)
    for stride in (1, 2) if is_avx else ():
        summary = f"Depthwise convolution, 3x3 with stride {stride}, unstaged. {engine.summary}"
        recipe = partial(sliding, stride=stride)
        yield kernel(f"dwconv_3x3s{stride}", SLIDING_ARGS, summary, recipe, unrolled=True)

"""The depthwise convolution kernels."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from ..engines.depthwise import STRIP, DepthwiseEngine, SlidingEngine
from ..engines.mac import Tile
from ..recipes.dwconv import DWCONV_ARGS, GATHER_ARGS, STAGE_ARGS, dwconv, gather, stage
from ..recipes.dwconv_sliding import SLIDING_ARGS, sliding
from ..recipes.epilogue import epilogues
from .kernel import Kernel, layout_name
from .targets import Target

_UNROLLED_SIZES = (3, 5)
_SLIDING_STRIDES = (1, 2)


def kernels(target: Target) -> list[Kernel]:
    found: list[Kernel] = []
    row = partial(Kernel, target=target, algorithm="depthwise")
    if target.machine is None:
        layout = layout_name("cells", STRIP, 1)
        in_c = partial(row, recipe=None, layout=layout, tile=Tile(1, STRIP), depth_step=1)
        for epilogue in epilogues(target.roundings):
            role, traits = f"dwconv{epilogue.suffix}", epilogue.rounding.traits
            found.append(in_c(role=role, args=DWCONV_ARGS, summary=DWCONV_ARGS.doc, traits=traits))
        found.append(in_c(role="dwconv_stage", args=STAGE_ARGS, summary=STAGE_ARGS.doc))
    else:
        for preference, engine in enumerate(target.depthwise):
            found += _engine_kernels(target, engine(target.machine.vectors), preference)
    if not target.is_extension:
        args, recipe = GATHER_ARGS, gather if target.machine else None
        found.append(row(role="dwconv_gather", args=args, summary=args.doc, recipe=recipe))
    return found


def _engine_kernels(target: Target, engine: DepthwiseEngine, preference: int) -> Iterator[Kernel]:
    sizes, small_traits = (engine.strip, engine.kr), (*engine.traits, "small_results")
    row = partial(
        Kernel,
        target=target,
        variant=engine.tag,
        algorithm="depthwise",
        preference=preference,
        lendable=engine.lendable,
        layout=layout_name("cells", *sizes, traits=engine.traits),
        traits=engine.traits,
        tile=Tile(engine.mr, engine.strip),
        depth_step=engine.kr,
    )
    staged = partial(row, args=DWCONV_ARGS, packer="depthwise", partners=("dwconv_stage",))
    general = epilogues(target.roundings)
    small = [epilogue.knowing("careful", False) for epilogue in general]

    for size in _UNROLLED_SIZES:
        for epilogue in small:
            yield staged(
                role=f"dwconv_{size}x{size}{epilogue.suffix}",
                summary=f"Depthwise convolution, {size}x{size}{epilogue.rounding.remark}. "
                f"{engine.summary}",
                recipe=partial(dwconv, engine=engine, epilogue=epilogue, size=size),
                traits=small_traits + epilogue.rounding.traits,
            )
    for epilogue in general:
        yield staged(
            role=f"dwconv{epilogue.suffix}",
            summary=f"Depthwise convolution, any size{epilogue.rounding.remark}. {engine.summary}",
            recipe=partial(dwconv, engine=engine, epilogue=epilogue, size=None),
            traits=engine.traits + epilogue.rounding.traits,
        )
    recipe = partial(stage, engine=engine)
    yield row(role="dwconv_stage", args=STAGE_ARGS, summary=STAGE_ARGS.doc, recipe=recipe)

    if not isinstance(engine, SlidingEngine):
        return
    for stride in _SLIDING_STRIDES:
        about = f"Depthwise convolution, 3x3 with stride {stride}, unstaged"
        for epilogue in small:
            yield row(
                role=f"dwconv_3x3s{stride}{epilogue.suffix}",
                args=SLIDING_ARGS,
                packer="sliding",
                summary=f"{about}{epilogue.rounding.remark}. {engine.summary}",
                recipe=partial(sliding, engine=engine, epilogue=epilogue, stride=stride),
                layout=layout_name("sliding", *sizes, traits=engine.traits),
                traits=small_traits + epilogue.rounding.traits,
            )

"""The measured GEMM, which is AVX2's quickest for the activations of real models."""

from __future__ import annotations

from functools import partial

from ..engines.mac import Tile
from ..engines.measured import UNIT
from ..recipes import measured
from ..recipes.epilogue import CENTERED_FLOATS, SUMS, epilogues
from .kernel import Kernel, layout_name
from .targets import Target


def kernels(target: Target) -> list[Kernel]:
    if not (target.machine and target.measured):
        return []
    engine, tile = partial(target.measured, target.machine.vectors), target.measured.tile
    row = partial(
        Kernel,
        target=target,
        algorithm="measured",
        lendable=False,  # an extension's own GEMM beats it
        layout=layout_name("measured", tile.nr, UNIT),
        tile=tile,
        depth_step=UNIT,
    )
    multipliers = [
        row(
            role=f"measured_gemm{epilogue.suffix}",
            args=measured.GEMM_ARGS,
            summary=f"C = {epilogue.formula}. {target.measured.summary}",
            recipe=partial(measured.measured_gemm, engine=engine(), epilogue=epilogue, tile=own),
            variant=str(own),
            preference=preference,
            tile=own,
            traits=epilogue.rounding.traits,
        )
        for epilogue in epilogues(target.roundings, SUMS, CENTERED_FLOATS)
        for preference, own in enumerate((tile, Tile(tile.mr // 2, tile.nr)))
    ]
    args, recipe = measured.MEASURE_ARGS, partial(measured.measure, engine=engine())
    return [row(role="measure", args=args, summary=args.doc, recipe=recipe), *multipliers]

"""The kernels from floats to floats."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ..engines.floats import FLOAT, FloatMac
from ..engines.mac import Tile
from ..engines.vector import LANE
from ..recipes import float_maps, float_rows, move
from ..recipes.epilogue import PRODUCTS, Epilogue
from ..recipes.formulas import TOGETHER
from ..recipes.gemm import GEMM_ARGS, direct_rows, gemm
from ..spec import Struct
from .kernel import Kernel, layout_name
from .targets import Target

_PORTABLE_TILE = Tile(4, 8)


def kernels(target: Target) -> list[Kernel]:
    if target.machine and not target.floats:
        return []
    engine = target.floats(target.machine.vectors) if target.machine and target.floats else None
    block = TOGETHER * engine.vectors.lanes if engine else 1
    traits = engine.traits if engine else ()
    row = partial(Kernel, target=target, traits=traits)

    def kernel(role: str, args: Struct, recipe: Callable[..., None], **more: Any) -> Kernel:
        bound = partial(recipe, engine=engine) if engine else None
        more.setdefault("summary", args.doc)
        return row(role=role, args=args, recipe=bound, **more)

    def mapping(role: str, args: Struct, recipe: Callable[..., None], **more: Any) -> Kernel:
        return kernel(role, args, partial(recipe, block=block), block=block, **more)

    tile, products = engine.tile if engine else _PORTABLE_TILE, Epilogue(PRODUCTS)
    multiply = partial(gemm, rows=direct_rows, epilogue=products, tile=tile, unroll=1)
    return [
        row(
            role="float_gemm",
            args=GEMM_ARGS,
            summary=f"C = {products.formula}. {FloatMac.summary}",
            recipe=partial(multiply, mac=FloatMac(engine)) if engine else None,
            variant=str(tile) if engine else "",
            layout=layout_name("floats", tile.nr, traits=traits),
            tile=tile,
            depth_step=FLOAT,
        ),
        Kernel(
            role="float_transpose",
            target=target,
            args=move.TRANSPOSE_WORDS_ARGS,
            summary=move.TRANSPOSE_WORDS_ARGS.doc,
            recipe=partial(move.transpose_words, vectors=engine.vectors) if engine else None,
            tile=Tile(LANE // FLOAT, engine.vectors.lanes) if engine else Tile(1, 1),
        ),
        *(
            mapping(
                f"float_{function}",
                float_maps.ARITHMETIC_ARGS,
                partial(float_maps.arithmetic, function=function),
                summary=f"y = {function}(a, b).",
            )
            for function in float_maps.ARITHMETIC
        ),
        mapping("float_gelu", float_maps.GELU_ARGS, float_maps.gelu),
        mapping("float_sigmoid", float_maps.SIGMOID_ARGS, float_maps.sigmoid),
        *(
            kernel(role, args, recipe, block=float_rows.BLOCK)
            for role, args, recipe in (
                ("float_softmax", float_rows.SOFTMAX_ARGS, float_rows.softmax),
                ("float_layer_norm", float_rows.LAYER_NORM_ARGS, float_rows.layer_norm),
            )
        ),
    ]

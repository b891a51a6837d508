"""The elementwise kernels. Each works on a block of elements at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..engines.elementwise import ElementwiseEngine
from ..engines.elementwise_aarch32 import AArch32Elementwise
from ..engines.elementwise_aarch64 import AArch64Elementwise
from ..engines.elementwise_x86 import Avx2Elementwise, Sse2Elementwise
from ..recipes import binary, elementwise, quantize
from ..spec import Struct
from .kernel import Kernel
from .targets import Target

ENGINES: dict[str, type[ElementwiseEngine]] = {
    "aarch32-neon": AArch32Elementwise,
    "aarch64-neon": AArch64Elementwise,
    "x86_64-avx2": Avx2Elementwise,
    "x86_64-sse2": Sse2Elementwise,
}


@dataclass(frozen=True)
class Row:
    role: str
    args: Struct
    recipe: Callable[..., None]
    block: Callable[[ElementwiseEngine], int] = lambda engine: engine.vectors.width


ROWS = [
    Row("quantize", quantize.QUANTIZE_ARGS, quantize.quantize),
    Row("quantize_each", quantize.QUANTIZE_EACH_ARGS, partial(quantize.quantize, each=True)),
    Row("dequantize", quantize.DEQUANTIZE_ARGS, quantize.dequantize),
    Row("dequantize_each", quantize.DEQUANTIZE_EACH_ARGS, partial(quantize.dequantize, each=True)),
    Row("range", quantize.RANGE_ARGS, quantize.scan_range),
    Row("lookup", elementwise.LOOKUP_ARGS, elementwise.lookup, lambda engine: engine.lookup_block),
    Row("clamp", elementwise.CLAMP_ARGS, elementwise.clamp, lambda engine: 64),
    Row("add", binary.ADD_ARGS, binary.add),
    Row("mul", binary.MUL_ARGS, binary.mul),
]


def kernels(target: Target) -> list[Kernel]:
    if target.machine is None:
        return [
            Kernel(
                role=row.role,
                target=target,
                args=row.args,
                summary=row.args.doc,
                recipe=None,
                block=1,
            )
            for row in ROWS
        ]
    if target.name not in ENGINES:
        return []
    engine = ENGINES[target.name](target.machine.vectors)
    return [_kernel(target, engine, row) for row in ROWS]


def _kernel(target: Target, engine: ElementwiseEngine, row: Row) -> Kernel:
    block = row.block(engine)
    recipe = partial(row.recipe, engine=engine, block=block)
    return Kernel(
        role=row.role,
        target=target,
        args=row.args,
        summary=row.args.doc,
        recipe=recipe,
        block=block,
    )

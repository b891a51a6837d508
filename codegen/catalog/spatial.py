"""The kernels of pooling, padding, concatenation and changes of layout."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ..engines.bytewise import LANE, BytewiseEngine
from ..engines.bytewise_neon import AArch32Bytewise, AArch64Bytewise
from ..engines.bytewise_x86 import Avx2Bytewise, Sse2Bytewise
from ..recipes.move import COPY_ROWS_ARGS, TRANSPOSE_ARGS, copy_rows, transpose
from ..recipes.pool import POOL_ARGS, Average, Maximum, MaximumAndIndex, Reduction, pool
from ..spec import Struct
from .kernel import Kernel
from .targets import Target

_ENGINES: dict[str, type[BytewiseEngine]] = {
    "aarch32-neon": AArch32Bytewise,
    "aarch64-neon": AArch64Bytewise,
    "x86_64-sse2": Sse2Bytewise,
    "x86_64-avx2": Avx2Bytewise,
}

# The last column is nr, the only width of window that the kernel takes; 0 is any.
_POOLS: list[tuple[str, str, type[Reduction], int]] = [
    ("maxpool", "The largest code of each window.", Maximum, 3),
    ("maxpool", "The largest code of each window.", Maximum, 2),
    ("maxpool", "The largest code of each window.", Maximum, 0),
    ("argmaxpool", "The first largest code of each window, and its index.", MaximumAndIndex, 0),
    ("avgpool", "The requantized sum of each window.", Average, 0),
]


def kernels(target: Target) -> list[Kernel]:
    if target.base not in (None, "portable"):
        return []
    engine = _ENGINES[target.name](target.machine.vectors) if target.machine else None

    def kernel(
        role: str, args: Struct, summary: str, recipe: Callable[..., None], mr: int = 0, nr: int = 0
    ) -> Kernel:
        bound = partial(recipe, engine=engine) if engine else None
        variant = f"{mr or 'n'}x{nr}" if nr and engine else ""
        return Kernel(role, target, args, summary, bound, variant, mr=mr, nr=nr)

    block_columns = engine.width // 2 if engine else 8
    return [
        *(
            kernel(role, POOL_ARGS, summary, partial(pool, reduction=reduction, columns=nr), nr=nr)
            for role, summary, reduction, nr in _POOLS
            if engine or not nr
        ),
        kernel("copy_rows", COPY_ROWS_ARGS, COPY_ROWS_ARGS.doc, copy_rows),
        kernel("transpose", TRANSPOSE_ARGS, TRANSPOSE_ARGS.doc, transpose, LANE, block_columns),
    ]

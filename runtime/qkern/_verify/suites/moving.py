"""The operators that move codes about: changes of layout, padding and concatenation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..._ops.concat import concat
from ..._ops.context import current_backend
from ..._ops.layout import transposed
from ..._ops.padding import pad
from ..._ops.pooling import windows
from ..._ops.tensor import QTensor
from ..._reference import moving as reference
from ..case import (
    DTYPES,
    Case,
    KernelInfo,
    KernelSuite,
    OperatorSuite,
    Rng,
    between,
    pick,
    random_codes,
    random_tensor,
)
from ..large import LARGE, large, large_image, large_weight
from ..layers import random_image
from .conv_transpose import scattered_case
from .pooling import max_pool_case


def transpose_case(rng: Rng, shape: Sequence[int]) -> Case:
    codes = random_codes(rng, shape, pick(rng, DTYPES))
    return Case(
        f"transposition of {codes.dtype}{list(shape)}",
        lambda: transposed(current_backend(), codes),
        codes.swapaxes(1, 2),
    )


def pad_case(x: QTensor, amounts: Sequence[int], mode: str, value: float = 0.0) -> Case:
    return Case(
        f"{mode} pad of {x.dtype}{list(x.shape)} with strides {x.codes.strides} by {amounts}",
        lambda: pad(x, amounts, mode, value).codes,
        reference.pad((x.codes, x.scale, x.zero_point), amounts, mode, value),
    )


def concat_case(tensors: Sequence[QTensor], axis: int, scale: float, zero_point: int) -> Case:
    shapes = ", ".join(f"{x.dtype}{list(x.shape)}" for x in tensors)
    sources = [(x.codes, x.scale, x.zero_point) for x in tensors]
    return Case(
        f"concat of {shapes} along axis {axis}",
        lambda: concat(tensors, axis, scale, zero_point).codes,
        reference.concat(sources, axis, scale, zero_point),
    )


def random_amounts(rng: Rng, shape: Sequence[int], mode: str) -> list[int]:
    """For some of the last dimensions; crops leave at least one element."""
    return [
        between(rng, -((size - 1) // 2), size - 1 if mode == "reflect" else 4)
        * pick(rng, [0, 1, 1])
        for size in shape[::-1][: between(rng, 1, len(shape))]
        for _ in range(2)
    ]


def _transpose(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for columns in range(1, kernel.nr + 2):
        yield transpose_case(rng, (1, 3 * kernel.mr + between(rng, 0, 20), columns, 1))
    for rows in (1, 2, 3, kernel.mr - 1, kernel.mr, kernel.mr + 1, 70):
        yield transpose_case(rng, (2, rows, 5 * kernel.nr + between(rng, 0, 60), 1))
        yield transpose_case(rng, (1, rows, between(rng, 2, kernel.nr), 1))
    for planes, width in [(5, 7), (19, 3), (9, 40)]:  # folding has rows longer than it transposes
        x = random_tensor(rng, (1, planes, 6, width))
        yield max_pool_case(x, windows(2, 2, 1), False)
    # Rows far apart in x, and in y; then blocks far apart in x, and in y.
    for rows, columns in [(kernel.mr, LARGE), (LARGE, 2), (64, 2**12 + 1), (LARGE // 8 + 1, 128)]:
        yield large(transpose_case(rng, (1, rows, columns, 1)))
    # Folding transposes all that a window spans, in one call.
    span = LARGE * kernel.nr
    x = large_image(rng, (16, 1, 1, span))
    yield large(max_pool_case(x, windows(2, (1, 2), 1, 0, (1, span - 1)), False))


def _copy_rows(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for size in (2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 65, 100, 130):
        yield transpose_case(rng, (1, between(rng, 3, 5), 2, size))
    for size in (1, 3, 5, 9, 17, 33):  # many rows, into gaps between bytes already written
        x = random_image(rng, (1, size, 1, 70))
        yield concat_case([x, QTensor(~x.codes, x.scale, x.zero_point)], 1, x.scale, x.zero_point)
    for size in (1, 2, 4, 8, 16, 32):  # with strides of 0, and below
        x = random_image(rng, (1, size, 1, 5))
        yield from (pad_case(x, (3, 4), mode) for mode in ("reflect", "replicate"))
    x = random_tensor(rng, (3, LARGE))  # rows far apart, forwards and backwards
    yield large(pad_case(x, (0, 5 - LARGE, 2, 0), "reflect"))
    yield large(pad_case(random_tensor(rng, (1, 3)), (0, LARGE), "replicate"))  # many rows
    x = random_tensor(rng, (2, 8000))  # a task has no longer rows
    yield large(concat_case([random_tensor(rng, (2, 5), x.dtype), x], 1, x.scale, x.zero_point))
    yield scattered_case(rng, (1, 2), large_weight(rng, (2, 1, 2, 2)), groups=2)  # and in y


def _pattern(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    """Many tiny matrices. A vector of y draws on none of x, on one, or on several."""
    for rows, columns, unit in (2, 2, 1), (4, 4, 1), (3, 5, 1), (7, 9, 1), (3, 2, 3), (5, 4, 4):
        yield transpose_case(rng, (between(rng, 70, 200), rows, columns, unit))
    for mode in ("constant", "reflect", "replicate"):
        x = random_tensor(rng, (between(rng, 20, 40), 1, 4, between(rng, 4, 7)))
        yield pad_case(x, (2, 3, 3, 1), mode, 9 * x.scale * (mode == "constant"))
    yield pad_case(random_tensor(rng, (40, 3)), (37, 20), "constant")
    yield pad_case(random_tensor(rng, (6, 20)), (700, 400), "constant")
    yield transpose_case(rng, (2000, 3, 3, 1))  # several tasks
    parts = [random_tensor(rng, (45, width), DTYPES[0]) for width in (3, 1, 35, 2)]
    yield concat_case(parts, 1, parts[0].scale, parts[0].zero_point)  # later ones leave gaps
    yield large(pad_case(random_tensor(rng, (4, LARGE)), (3, 29 - LARGE), "constant"))


def _pad(rng: Rng) -> Iterator[Case]:
    for mode in ("constant", "reflect", "replicate"):
        for x in (
            random_image(rng, (2, pick(rng, [3, 40, 300]), 5, 6)),
            random_tensor(rng, (2, 3, 7, 41)),
            random_tensor(rng, [between(rng, 1, 5) for _ in range(between(rng, 1, 6))]),
        ):
            value = rng.normal(0, 50 * x.scale) if mode == "constant" else 0.0
            yield pad_case(x, random_amounts(rng, x.shape, mode), mode, value)


def _concat(rng: Rng) -> Iterator[Case]:
    for axis in range(4):
        for dtype in DTYPES:
            shape, tensors = [2, 19, 3, 5], []
            for _ in range(3):
                shape[axis] = between(rng, 0, 40)
                tensors.append(pick(rng, [random_image, random_tensor])(rng, shape, dtype))
            copied = pick(rng, tensors)
            yield concat_case(tensors, axis, copied.scale, copied.zero_point)


KERNEL_SUITES: dict[str, KernelSuite] = {
    "transpose": _transpose,
    "copy_rows": _copy_rows,
    "pattern": _pattern,
}
OPERATOR_SUITES: dict[str, OperatorSuite] = {"pad": _pad, "concat": _concat}

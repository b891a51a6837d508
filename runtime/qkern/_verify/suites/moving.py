"""The operators that move codes about: changes of layout, padding and concatenation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..._context import current_backend
from ..._layout import transposed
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
)


def transpose_case(rng: Rng, shape: Sequence[int]) -> Case:
    codes = random_codes(rng, shape, pick(rng, DTYPES))
    return Case(
        f"transposition of {codes.dtype}{list(shape)}",
        lambda: transposed(current_backend(), codes),
        codes.swapaxes(1, 2),
    )


def _transpose(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for columns in range(1, kernel.nr + 2):
        yield transpose_case(rng, (1, 3 * kernel.mr + between(rng, 0, 20), columns, 1))
    for rows in (1, 2, 3, kernel.mr - 1, kernel.mr, kernel.mr + 1, 70):
        yield transpose_case(rng, (2, rows, 5 * kernel.nr + between(rng, 0, 60), 1))
        yield transpose_case(rng, (1, rows, between(rng, 2, kernel.nr), 1))


def _copy_rows(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for size in (2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 65, 100, 130):
        yield transpose_case(rng, (1, between(rng, 3, 5), 2, size))


KERNEL_SUITES: dict[str, KernelSuite] = {"transpose": _transpose, "copy_rows": _copy_rows}
OPERATOR_SUITES: dict[str, OperatorSuite] = {}

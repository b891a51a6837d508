"""The GEMM kernels. A new tile is one row of ROWS."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from ..engines.mac import MacEngine, Tile
from ..engines.mac_dot import AArch64Dot, AArch64Matrix
from ..engines.mac_neon import AArch32Widening, AArch64Widening
from ..engines.mac_vnni import Vnni, Vnni512
from ..engines.mac_x86 import Avx2SignFolding, Sse2Widening
from ..errors import GeneratorError
from ..recipes.gemm import GEMM_ARGS, direct_rows, gemm, indirect_rows
from ..recipes.results import CODES, FLOATS, SUMS
from .kernel import Kernel
from .targets import Target


@dataclass(frozen=True)
class Row:
    engine: type[MacEngine]
    tile: Tile
    unroll: int = 1


# A target's first row is its default. A one-row tile serves the row with the same engine and nr.
ROWS = {
    "aarch32-neon": [Row(AArch32Widening, Tile(4, 8), 2), Row(AArch32Widening, Tile(1, 8), 2)],
    "aarch64-neon": [
        Row(AArch64Widening, Tile(8, 8)),
        Row(AArch64Widening, Tile(4, 8)),
        Row(AArch64Widening, Tile(1, 8)),
    ],
    "aarch64-dot": [Row(AArch64Dot, Tile(6, 16)), Row(AArch64Dot, Tile(1, 16))],
    "aarch64-i8mm": [Row(AArch64Matrix, Tile(4, 24)), Row(AArch64Matrix, Tile(1, 24))],
    "x86_64-avxvnni": [Row(Vnni, Tile(6, 16), 2), Row(Vnni, Tile(1, 16), 4)],
    "x86_64-avx512vnni": [Row(Vnni512, Tile(6, 64), 2), Row(Vnni512, Tile(1, 64), 4)],
    "x86_64-sse2": [Row(Sse2Widening, Tile(4, 8), 2), Row(Sse2Widening, Tile(1, 8), 2)],
    "x86_64-avx2": [Row(Avx2SignFolding, Tile(6, 16), 2), Row(Avx2SignFolding, Tile(1, 16), 4)],
}

_FORMS = [
    ("gemm", direct_rows, CODES),
    ("gemm", direct_rows, SUMS),
    ("gemm", direct_rows, FLOATS),
    ("igemm", indirect_rows, CODES),
    ("igemm", indirect_rows, SUMS),
]
_PORTABLE_TILE = Tile(4, 8)
_LARGEST_SIDE, _LARGEST_UNROLL = 128, 16


def kernels(target: Target, tile: Tile | None = None, unroll: int | None = None) -> list[Kernel]:
    """The target's GEMM kernels; `tile` and `unroll` replace those of the catalog."""
    if target.machine is None:
        mr, nr = _PORTABLE_TILE.mr, _PORTABLE_TILE.nr
        roles = [(name + result.suffix, result.formula) for name, _, result in _FORMS]
        return [
            Kernel(role, target, GEMM_ARGS, f"C = {formula}.", None, "", "gemm", mr, nr, 1)
            for role, formula in roles
        ]
    rows = ROWS[target.name]
    if tile is not None:
        rows = [replace(rows[0], tile=size) for size in dict.fromkeys([tile, Tile(1, tile.nr)])]
    if unroll is not None:
        rows = [replace(row, unroll=unroll) for row in rows]
    return [kernel for row in rows for kernel in row_kernels(target, row, row is rows[0])]


def row_kernels(target: Target, row: Row, is_default: bool = True) -> Iterator[Kernel]:
    assert target.machine is not None
    _check(target, row)
    for name, rows, result in _FORMS:
        if row.tile.mr == 1 and rows is indirect_rows and not is_default:
            continue
        mac = row.engine(target.machine.vectors)
        yield Kernel(
            name + result.suffix,
            target,
            GEMM_ARGS,
            f"C = {result.formula}. {mac.summary}",
            partial(gemm, mac=mac, rows=rows, result=result, tile=row.tile, unroll=row.unroll),
            f"{row.tile}{mac.tag}",
            "gemm",
            row.tile.mr,
            row.tile.nr,
            mac.kr,
            mac.traits,
        )


def _check(target: Target, row: Row) -> None:
    tile, multiple = row.tile, row.engine.nr_multiple
    if min(tile.mr, tile.nr) < 1 or tile.nr % multiple:
        raise GeneratorError(
            f"tile {tile} does not suit {target.name}: "
            f"MR must be at least 1, and NR a positive multiple of {multiple}"
        )
    if max(tile.mr, tile.nr) > _LARGEST_SIDE or tile.mr * tile.nr > 8 * _LARGEST_SIDE:
        assert target.machine is not None
        needed = tile.mr * tile.nr // target.machine.vectors.lanes
        raise GeneratorError(
            f"tile {tile} is too large for {target.name}: "
            f"its sums alone need {needed} vector registers"
        )
    if not 1 <= row.unroll <= _LARGEST_UNROLL:
        raise GeneratorError(f"unroll must be from 1 to {_LARGEST_UNROLL}, not {row.unroll}")

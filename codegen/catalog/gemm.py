"""The GEMM kernels. A new tile is one row of ROWS."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

from .. import assemble
from ..engines.mac import MacEngine, Tile
from ..engines.mac_dot import AArch64Dot, AArch64Matrix
from ..engines.mac_neon import AArch32Widening, AArch64Widening
from ..engines.mac_pairs import AArch32Pairs, AArch64Pairs
from ..engines.mac_vnni import Vnni, Vnni512, Vnni512Narrow
from ..engines.mac_x86 import Avx2CodeFolding, Avx2SignFolding, Sse2Widening
from ..errors import GeneratorError
from ..recipes.gemm import GEMM_ARGS, direct_rows, gemm, indirect_rows
from ..recipes.results import CODES, FLOATS, SUMS
from .kernel import Kernel, layout_name
from .targets import Target


@dataclass(frozen=True)
class Row:
    engine: type[MacEngine]
    tile: Tile
    unroll: int = 1

    @property
    def always_exact(self) -> bool:
        """Whether it takes any weights. Others need a proof from the packer."""
        return "sums_pairs" not in self.engine.traits

    def reads_same_weights(self, other: Row) -> bool:
        return (self.engine, self.tile.nr) == (other.engine, other.tile.nr)


# A target's first row is its default; gemm_pack.c takes a later one for a layer that the default
# would pad too much. A one-row tile serves the rows with the same engine and nr.
ROWS = {
    "aarch32-neon": [
        Row(AArch32Pairs, Tile(2, 4), 2),
        Row(AArch32Pairs, Tile(1, 4), 2),
        Row(AArch32Widening, Tile(4, 8), 2),
        Row(AArch32Widening, Tile(1, 8), 2),
    ],
    "aarch64-neon": [
        Row(AArch64Pairs, Tile(3, 8)),
        Row(AArch64Pairs, Tile(1, 8)),
        Row(AArch64Widening, Tile(8, 8)),
        Row(AArch64Widening, Tile(4, 8)),
        Row(AArch64Widening, Tile(1, 8)),
    ],
    "aarch64-dot": [
        Row(AArch64Dot, Tile(6, 16)),
        Row(AArch64Dot, Tile(1, 16)),
        Row(AArch64Dot, Tile(4, 24)),
        Row(AArch64Dot, Tile(1, 24)),
    ],
    "aarch64-i8mm": [
        Row(AArch64Matrix, Tile(4, 24), 2),
        Row(AArch64Matrix, Tile(1, 24)),
        Row(AArch64Matrix, Tile(6, 16), 2),
        Row(AArch64Matrix, Tile(1, 16)),
    ],
    "x86_64-sse2": [Row(Sse2Widening, Tile(4, 8), 2), Row(Sse2Widening, Tile(1, 8), 2)],
    "x86_64-avx2": [
        Row(Avx2SignFolding, Tile(6, 16), 2),
        Row(Avx2SignFolding, Tile(1, 16), 4),
        Row(Avx2CodeFolding, Tile(1, 64), 2),
    ],
    "x86_64-avxvnni": [
        Row(Vnni, Tile(6, 16), 2),
        Row(Vnni, Tile(1, 16), 4),
        Row(Vnni, Tile(4, 24), 2),
        Row(Vnni, Tile(1, 24), 3),
    ],
    "x86_64-avx512vnni": [
        Row(Vnni512, Tile(5, 80)),
        Row(Vnni512, Tile(1, 80), 2),
        Row(Vnni512, Tile(6, 64)),
        Row(Vnni512, Tile(1, 64), 2),
        Row(Vnni512, Tile(8, 32), 2),
        Row(Vnni512, Tile(1, 32), 4),
    ],
}
# Engines that only a tile from the command line needs.
_SPARE_ROWS = {
    "x86_64-avx512vnni": [Row(Vnni512Narrow, Tile(6, 24), 2), Row(Vnni512Narrow, Tile(1, 24), 4)]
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
        return [
            Kernel(
                role=name + result.suffix,
                target=target,
                args=GEMM_ARGS,
                summary=f"C = {result.formula}.",
                recipe=None,
                algorithm="gemm",
                layout=layout_name("gemm", _PORTABLE_TILE.nr, 1),
                tile=_PORTABLE_TILE,
                depth_step=1,
            )
            for name, _, result in _FORMS
        ]
    rows = rows_for(target, tile, unroll)
    return [
        replace(kernel, preference=preference)
        for preference, row in enumerate(rows)
        for kernel in row_kernels(target, row, _leads(row, rows))
    ]


def rows_for(target: Target, tile: Tile | None = None, unroll: int | None = None) -> list[Row]:
    """The catalog's rows or, for a tile, those of the best engines that it fits."""
    rows = ROWS[target.name]
    if unroll is not None and not 1 <= unroll <= _LARGEST_UNROLL:
        raise GeneratorError(f"unroll must be from 1 to {_LARGEST_UNROLL}, not {unroll}")
    if tile is not None:
        rows = _rows_with_tile(target, tile)
    if unroll is None:
        return rows
    return [replace(row, unroll=unroll) if tile in (None, row.tile) else row for row in rows]


def _rows_with_tile(target: Target, tile: Tile) -> list[Row]:
    models = ROWS[target.name] + _SPARE_ROWS.get(target.name, [])
    _check_size(target, tile, min(row.engine.nr_multiple for row in models))
    chosen: list[Row] = []
    refusals: dict[bool, GeneratorError] = {}
    for engine in dict.fromkeys(row.engine for row in models):
        if tile.nr % engine.nr_multiple:
            continue
        rows = [
            replace(next(r for r in models if r.engine is engine and r.tile.mr <= most), tile=size)
            for size, most in {tile: _LARGEST_SIDE, Tile(1, tile.nr): 1}.items()
        ]
        if refusal := _refusal(target, rows[0]):
            refusals.setdefault(rows[0].always_exact, refusal)
            continue
        chosen += rows
        if rows[0].always_exact:
            return chosen
    if not chosen:
        raise refusals[max(refusals)]  # an always exact engine needs the fewest registers
    return chosen + [row for row in ROWS[target.name] if row.always_exact]


@cache
def _refusal(target: Target, row: Row) -> GeneratorError | None:
    """Why the row's kernels cannot be made, if they cannot. Unrolling takes no registers."""
    try:
        for kernel in row_kernels(target, replace(row, unroll=1)):
            assemble.assemble(kernel)
    except GeneratorError as error:
        return error
    return None


def _leads(row: Row, rows: list[Row]) -> bool:
    return next(other for other in rows if other.reads_same_weights(row)) is row


def row_kernels(target: Target, row: Row, is_default: bool = True) -> Iterator[Kernel]:
    """A one-row tile that only serves a taller one, `is_default` false, has no igemm_i32."""
    assert target.machine is not None
    for name, rows, result in _FORMS:
        if row.tile.mr == 1 and rows is indirect_rows and not is_default and result is SUMS:
            continue
        mac = row.engine(target.machine.vectors)
        yield Kernel(
            role=name + result.suffix,
            target=target,
            args=GEMM_ARGS,
            summary=f"C = {result.formula}. {mac.summary}",
            recipe=partial(
                gemm, mac=mac, rows=rows, result=result, tile=row.tile, unroll=row.unroll
            ),
            variant=f"{row.tile}{mac.tag}",
            algorithm="gemm",
            lendable=False,
            layout=layout_name("gemm", row.tile.nr, mac.kr, traits=mac.traits),
            traits=mac.traits,
            tile=row.tile,
            depth_step=mac.kr,
        )


def _check_size(target: Target, tile: Tile, multiple: int) -> None:
    if min(tile.mr, tile.nr) < 1 or tile.nr % multiple:
        raise GeneratorError(
            f"tile {tile} does not suit {target.name}: "
            f"MR must be at least 1, and NR a positive multiple of {multiple}"
        )
    if max(tile.mr, tile.nr) > _LARGEST_SIDE or tile.mr * tile.nr > 8 * _LARGEST_SIDE:
        assert target.machine is not None
        needed = tile.mr * -(-tile.nr // target.machine.vectors.lanes)
        raise GeneratorError(
            f"tile {tile} is too large for {target.name}: its sums alone need {needed} vector "
            f"registers, and neither side may pass {_LARGEST_SIDE}"
        )

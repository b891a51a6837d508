"""The GEMM kernels. A new tile is one row of a target's `gemm`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from .. import assemble
from ..engines.mac import Tile
from ..engines.target import GemmRow
from ..errors import GeneratorError
from ..recipes.epilogue import FLOATS, SUMS, Epilogue, epilogues
from ..recipes.gemm import GEMM_ARGS, RowSource, direct_rows, gemm, indirect_rows
from .kernel import Kernel, layout_name
from .targets import Target

_PORTABLE_TILE = Tile(4, 8)
_LARGEST_SIDE, _LARGEST_UNROLL = 128, 16


def kernels(target: Target, *tiles: Tile | None, unroll: int | None = None) -> list[Kernel]:
    """The target's GEMM kernels, for the rows that `rows_for` gives."""
    if target.machine is None:
        return [
            Kernel(
                role=role,
                target=target,
                args=GEMM_ARGS,
                summary=f"C = {epilogue.formula}.",
                recipe=None,
                algorithm="gemm",
                layout=layout_name("gemm", _PORTABLE_TILE.nr, 1),
                traits=epilogue.rounding.traits,
                tile=_PORTABLE_TILE,
                depth_step=1,
            )
            for role, _, epilogue in _forms(target)
        ]
    rows = rows_for(target, *tiles, unroll=unroll)
    return [
        replace(kernel, preference=preference)
        for preference, row in enumerate(rows)
        for kernel in row_kernels(target, row, _leads(row, rows))
    ]


def _forms(target: Target) -> Iterator[tuple[str, RowSource, Epilogue]]:
    """Each role, with where its rows come from and what becomes of its sums."""
    for epilogue in epilogues(target.roundings, SUMS, FLOATS):
        yield f"gemm{epilogue.suffix}", direct_rows, epilogue
    for epilogue in epilogues(target.roundings, SUMS):
        yield f"igemm{epilogue.suffix}", indirect_rows, epilogue


def rows_for(target: Target, *tiles: Tile | None, unroll: int | None = None) -> list[GemmRow]:
    """For each tile in turn, the rows of the best engines that it fits.

    None, like no tile at all, stands for the catalog's rows. `unroll` is for the tiles that are
    given, or for every row if none is.
    """
    if unroll is not None and not 1 <= unroll <= _LARGEST_UNROLL:
        raise GeneratorError(f"unroll must be from 1 to {_LARGEST_UNROLL}, not {unroll}")
    rows: list[GemmRow] = []
    for tile in tiles or [None]:
        rows += _rows_with_tile(target, tile) if tile else target.gemm
    if not any(row.always_exact for row in rows):
        rows += [row for row in target.gemm if row.always_exact]
    distinct: dict[object, GemmRow] = {}
    for row in rows:
        is_unrolled = row.tile in tiles or not any(tiles)
        steps = unroll if unroll and is_unrolled else row.unroll
        distinct.setdefault((row.engine, row.tile), replace(row, unroll=steps))
    return list(distinct.values())


def _rows_with_tile(target: Target, tile: Tile) -> list[GemmRow]:
    models = target.gemm + target.spare_gemm
    _check_size(target, tile, min(row.engine.nr_multiple for row in models))
    chosen: list[GemmRow] = []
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
            break
    if not chosen:
        raise refusals[max(refusals)]  # an always exact engine needs the fewest registers
    return chosen


@cache
def _refusal(target: Target, row: GemmRow) -> GeneratorError | None:
    """Why the row's kernels cannot be made, if they cannot. Unrolling takes no registers."""
    try:
        for kernel in row_kernels(target, replace(row, unroll=1)):
            assemble.assemble(kernel, scheduled=False)
    except GeneratorError as error:
        return error
    return None


def _leads(row: GemmRow, rows: list[GemmRow]) -> bool:
    return next(other for other in rows if other.reads_same_weights(row)) is row


def row_kernels(target: Target, row: GemmRow, is_default: bool = True) -> Iterator[Kernel]:
    """A one-row tile that only serves a taller one, `is_default` false, has no igemm_i32."""
    assert target.machine is not None
    for role, rows, epilogue in _forms(target):
        if row.tile.mr == 1 and not is_default and role == "igemm_i32":
            continue
        mac = row.engine(target.machine.vectors)
        yield Kernel(
            role=role,
            target=target,
            args=GEMM_ARGS,
            summary=f"C = {epilogue.formula}. {mac.summary}",
            recipe=partial(
                gemm, mac=mac, rows=rows, epilogue=epilogue, tile=row.tile, unroll=row.unroll
            ),
            variant=f"{row.tile}{mac.tag}",
            algorithm="gemm",
            lendable=False,
            packer="gemm" if rows is direct_rows else "igemm",
            layout=layout_name("gemm", row.tile.nr, mac.kr, traits=mac.traits),
            traits=mac.traits + epilogue.rounding.traits,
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

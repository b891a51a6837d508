"""Stores a GEMM's tile of results, which may reach past the last row or the last column."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass

from ..builder import Builder
from ..engines.mac import Tile
from ..engines.vector import ShiftingVectors, VectorEngine
from ..ir import Label, Mem, Part, Reg
from ..spec import StructView


@dataclass
class TileWriter:
    """The values hold the rows one after another, with nothing between them."""

    k: Builder
    vectors: VectorEngine
    args: StructView  # with `m` and `c_stride`
    c: Reg
    columns_left: Reg
    tile: Tile
    element_size: int

    @property
    def _row_bytes(self) -> int:
        return self.tile.nr * self.element_size

    def store(self, values: list[Reg]) -> None:
        k, (edge, stored) = self.k, map(self.k.label, ("edge_tile", "stored"))
        k.isa.branch(k, self.columns_left, "<", self.tile.nr, edge)
        if self.tile.mr > 1:
            k.isa.branch(k, self.args.m, "<", self.tile.mr, edge)
        self._store_rows(values, self._row_bytes, self._per_row(self.args.c_stride))
        k.isa.jump(k, stored)
        k.place(edge)
        with k.part(Part.EDGES):
            if isinstance(self.vectors, ShiftingVectors):
                self._store_in_pieces(self.vectors, values, stored)
            else:
                self._copy_from_stack(values)
        k.place(stored)

    def _per_row(self, field: Mem) -> Reg | int:
        return self.k.load(field.note, field) if self.tile.mr > 1 else 0

    def _store_rows(
        self,
        values: list[Reg],
        size: int,
        stride: Reg | int,
        m: Reg | int = 0,
        end: Label | None = None,
    ) -> None:
        """The first `size` bytes of each row. Given `m`, it goes to `end` after so many rows."""
        k, row = self.k, self.k.load("row", self.c)
        for i in range(self.tile.mr):
            if i and end and isinstance(m, Reg):
                k.isa.branch(k, m, "==", i, end)
            k.advance(row, stride if i else 0)
            self.vectors.store_span(k, Mem(row), values, i * self._row_bytes, size)

    def _store_in_pieces(self, vectors: ShiftingVectors, values: list[Reg], stored: Label) -> None:
        """A piece of every row for each bit of the columns left. The rest then moves down."""
        k, stride, m = self.k, self._per_row(self.args.c_stride), self._per_row(self.args.m)
        if self.tile.mr > 1:
            with k.when("short_tile", self.columns_left, ">=", self.tile.nr):
                self._store_rows(values, self._row_bytes, stride, m, stored)
                k.isa.jump(k, stored)
        # No tile follows a ragged one, so it may move c.
        for bit in reversed(range((self.tile.nr - 1).bit_length())):
            with k.when(f"columns{1 << bit}", self.columns_left, "&", 1 << bit):
                size, end = self.element_size << bit, k.label("piece_stored")
                self._store_rows(values, size, stride, m, end)
                k.place(end)
                if bit:
                    k.advance(self.c, size)
                    vectors.shift_down(k, values, size)

    def _copy_from_stack(self, values: list[Reg]) -> None:
        k, vectors, (mr, nr) = self.k, self.vectors, (self.tile.mr, self.tile.nr)
        spare = k.stack("tile", (len(values) + 1) * vectors.width)
        for i, value in enumerate(values):
            vectors.store(k, spare + i * vectors.width, value)
        size = k.load("size", nr if mr > 1 else self.columns_left)
        if mr > 1:
            k.assign_if(size, self.columns_left, self.columns_left, "<", nr)
        if self.element_size > 1:
            k.update(size, "<<", self.element_size.bit_length() - 1)
        copy = vectors.copier(k, size, self._row_bytes, self.element_size)
        source, row = k.address("source", spare), k.load("row", self.c)
        with k.repeat("edge_rows", k.load("rows_left", self.args.m)) if mr > 1 else nullcontext():
            copy(k.load("to", row), k.load("from", source))
            k.advance(source, self._row_bytes)
            k.advance(row, self.args.c_stride)

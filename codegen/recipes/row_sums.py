"""The sum of each row of A, which the GEMM multiplies by the weights' zero points."""

from __future__ import annotations

from ..builder import Builder
from ..engines.vector import Op, VectorEngine
from ..ir import Mem, Reg
from ..spec import WIDEST_VECTOR, Field, Struct

ROW_SUMS_ARGS = Struct(
    "qk_row_sums_args",
    "sums[i] = the sum, over all taps, of row i's unsigned bytes. A vector is kr bytes.",
    (
        Field("size_t", "m", "rows, at least 1"),
        Field("const uint8_t *const *", "rows", "[taps][m] pointers"),
        Field("size_t", "taps", "at least 1"),
        Field("size_t", "a_offset", "added to every pointer"),
        Field("size_t", "whole", "bytes that are summed as whole vectors"),
        Field("ptrdiff_t", "last", "where one more vector starts, counted from their end"),
        Field("int32_t *", "sums", "[m]"),
        Field("uint32_t", "flip", "one byte, four times, to xor with every code"),
        Field("uint8_t", "mask", "0xFF for the bytes of the last vector that count", WIDEST_VECTOR),
    ),
)


def row_sums(k: Builder, vectors: VectorEngine) -> None:
    args = k.args(ROW_SUMS_ARGS)
    flip, mask = vectors.splat(k, "flip", args.flip), vectors.load(k, "mask", args.mask)
    rows, sums = k.load("rows", args.rows), k.load("sums", args.sums)
    rows_left = k.load("rows_left", args.m)
    tap_stride = k.compute("tap_stride", rows_left, "<<", k.word.bit_length() - 1)

    def unsigned_codes(a: Reg) -> Reg:
        codes = vectors.load(k, "codes", Mem(a))
        vectors.xor(k, codes, flip)
        return codes

    with k.repeat("rows", rows_left):
        total, table = vectors.zero(k, "total"), k.load("table", rows)
        with k.repeat("taps", k.load("taps_left", args.taps)):
            a, left = k.load("a", Mem(table)), k.load("left", args.whole)
            k.advance(a, args.a_offset)
            with k.while_at_least("vectors", left, vectors.width):
                vectors.add_bytes(k, total, unsigned_codes(a))
                k.advance(a, vectors.width)
            k.advance(a, args.last)
            last = unsigned_codes(a)
            vectors.update(k, Op.AND, last, mask)
            vectors.add_bytes(k, total, last)
            k.advance(table, tap_stride)
        vectors.store_total(k, Mem(sums), total)
        k.advance(sums, 4)
        k.advance(rows, k.word)

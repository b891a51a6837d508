"""What becomes of a block of int32 sums: codes, floats, or the sums themselves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..builder import Builder
from ..engines.mac import Sums, flat
from ..engines.vector import VectorEngine
from ..ir import Mem, Reg
from ..spec import OUTPUT, ChannelBlock, StructView


@dataclass(frozen=True)
class Result:
    suffix: str
    formula: str
    element_size: int
    convert: Callable[[Builder, VectorEngine, Sums, ChannelBlock, StructView], list[Reg]]


def by_column(
    k: Builder,
    vectors: VectorEngine,
    sums: Sums,
    channels: ChannelBlock,
    array: str,
    apply: Callable[[Builder, Reg, Reg], None],
) -> None:
    """Combine every sum with its channel's entry in one of the block's arrays."""
    for index, column in enumerate(zip(*sums, strict=True)):
        parameter = vectors.load(k, array, channels.at(array, index * vectors.lanes))
        for value in column:
            apply(k, value, parameter)


def add_outer_product(
    k: Builder, vectors: VectorEngine, sums: Sums, per_row: Mem, channels: ChannelBlock, array: str
) -> None:
    """sums[row][channel] += per_row[row] * array[channel]."""
    factors = k.load(per_row.note, per_row)
    for row, values in enumerate(sums):
        factor = vectors.splat(k, "factor", Mem(factors, 4 * row))
        for index, value in enumerate(values):
            vectors.add_product(k, value, channels.at(array, index * vectors.lanes), factor)


def scale_sums(
    k: Builder, vectors: VectorEngine, sums: Sums, channels: ChannelBlock, output: StructView
) -> None:
    """The first half of requantizing: sums become floats that are ready to be rounded."""
    for value in flat(sums):
        vectors.to_float(k, value)
    by_column(k, vectors, sums, channels, "scale", vectors.multiply_floats)
    with k.when("careful", output.careful, "!=", 0):
        by_column(k, vectors, sums, channels, "offset", vectors.add_floats)
        vectors.limit_for_rounding(k, flat(sums), output)


def requantize(
    k: Builder, vectors: VectorEngine, sums: Sums, channels: ChannelBlock, args: StructView
) -> list[Reg]:
    k.comment("Requantize, with each channel's own scale.")
    output = k.view(OUTPUT, k.load("output", args.output))
    scale_sums(k, vectors, sums, channels, output)
    return vectors.to_codes(k, flat(sums), output)


def _keep(
    k: Builder, vectors: VectorEngine, sums: Sums, channels: ChannelBlock, args: StructView
) -> list[Reg]:
    return flat(sums)


def _dequantize(
    k: Builder, vectors: VectorEngine, sums: Sums, channels: ChannelBlock, args: StructView
) -> list[Reg]:
    k.comment("Dequantize, with each row's own zero point and scale.")
    add_outer_product(k, vectors, sums, args.row_zero_points, channels, "weight_sum")
    row_scales = k.load("row_scales", args.row_scales)
    for row, values in enumerate(sums):
        row_scale = vectors.splat(k, "row_scale", Mem(row_scales, 4 * row))
        for index, value in enumerate(values):
            scale = vectors.load(k, "scale", channels.at("scale", index * vectors.lanes))
            vectors.multiply_floats(k, scale, row_scale)
            vectors.to_float(k, value)
            vectors.multiply_floats(k, value, scale)
    by_column(k, vectors, sums, channels, "offset", vectors.add_floats)
    vectors.clamp_floats(k, flat(sums), k.view(OUTPUT, k.load("output", args.output)))
    return flat(sums)


CODES = Result("", "requantize(bias + A @ W)", 1, requantize)
SUMS = Result("_i32", "bias + A @ W, as int32", 4, _keep)
FLOATS = Result("_f32", "dequantize(A @ W) + offset, as float", 4, _dequantize)

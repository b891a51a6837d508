"""The panel GEMM: pixels lie across the vector, and each weight is broadcast.

That makes every channel's arithmetic its own, so a weight that needs extra work costs one channel
a step rather than a whole vector of them. Three kernels pack, multiply and write out a panel.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from ..builder import Builder
from ..engines.panel_x86 import (
    GROUP,
    LINE,
    VECTORS,
    PanelEngine,
    load_transposed,
    store_transposed,
)
from ..ir import Mem, Reg
from ..spec import OUTPUT, ChannelBlock, Field, Struct, StructView

PACK_ARGS = Struct(
    "qk_panel_pack_args",
    "Gathers the inputs of 8 pixels into half of a panel: lines of one dword for each pixel.",
    (
        Field("const uint8_t *const *", "rows", "[taps][16] pointers, of which it takes 8"),
        Field("size_t", "taps", "at least 1"),
        Field("size_t", "a_offset", "added to every pointer"),
        Field("size_t", "k", "bytes to read from each: a multiple of 4, and at least 16"),
        Field("size_t", "tap_size", "bytes of the panel between taps; the rest is overwritten"),
        Field("void *", "panel", "the first line"),
        Field("uint32_t", "flip", "one byte, four times, to xor with every code"),
    ),
)
GEMM_ARGS = Struct(
    "qk_panel_gemm_args",
    "sums[channel][mr] = weights[channel] @ panel, for n channels.",
    (
        Field("size_t", "n", "channels, taken nr at a time"),
        Field("size_t", "lines", "of the panel; a multiple of kr for 16-bit operands"),
        Field("const void *", "panel", "the first line"),
        Field("const void *", "stream", "the weights of each nr channels in turn, then repairs"),
        Field("size_t", "repairs", "8-bit operands: how many"),
        Field("size_t", "keep", "AVX2: nonzero to add to the sums that are there"),
        Field("int32_t *", "sums", "[n][a line], n rounded up"),
        Field("size_t", "ahead", "it prefetches from here plus stream * (bytes in a line / 64)"),
    ),
)
OUT_ARGS = Struct(
    "qk_panel_out_args",
    "Turns a panel's sums into results, and transposes them to rows of pixels.",
    (
        Field("size_t", "n", "channels, at least 16"),
        Field("size_t", "halves", "1 for the first 8 pixels, 2 for all"),
        Field("const int32_t *", "sums", "[n][16]"),
        Field("const void *", "channels", "a channel block of one for each channel"),
        Field("const int32_t *", "row_zero_points", "float results: [16]"),
        Field("const float *", "row_scales", "float results: [16]"),
        Field("const struct qk_output *", "output", "the clamp and the zero point"),
        Field("void *", "c", "the first pixel's results"),
        Field("size_t", "c_stride", "bytes between pixels"),
    ),
)

_RUN = 16  # bytes of a pixel that are transposed at once
_CACHE_LINE = 64


def pack(k: Builder, engine: PanelEngine) -> None:
    args = k.args(PACK_ARGS)
    flip = VECTORS.splat(k, "flip", args.flip)
    lines_in_quad = 4 // engine.macs_in_dword
    growth = LINE * lines_in_quad // 4  # bytes of the panel for one byte of a pixel
    table, tap = k.load("table", args.rows), k.load("tap", args.panel)

    with k.repeat("taps", k.load("taps_left", args.taps)):
        rows = [k.load(f"a{i}", Mem(table, i * k.word)) for i in range(8)]
        at, line, left = k.load("at", args.a_offset), k.load("line", tap), k.load("left", args.k)
        with k.repeat("runs", left, _RUN):
            with k.when("overlap", left, "<", _RUN):
                k.comment("A short last run steps back, and writes some lines again.")
                k.update(left, "-", _RUN)
                k.advance(at, left)
                k.update(left, "*", growth)
                k.advance(line, left)
            for i, codes in enumerate(load_transposed(k, [Mem(row, index=at) for row in rows])):
                VECTORS.xor(k, codes, flip)
                for j, vector in enumerate(engine.spread(k, codes)):
                    VECTORS.store(k, Mem(line, LINE * (lines_in_quad * i + j)), vector)
            k.advance(at, _RUN)
            k.advance(line, growth * _RUN)
        k.advance(table, 16 * k.word)
        k.advance(tap, args.tap_size)


def panel_gemm(k: Builder, engine: PanelEngine) -> None:
    args = k.args(GEMM_ARGS)
    stream, sums = k.load("stream", args.stream), k.load("sums", args.sums)
    ahead, pace = k.load("ahead", args.ahead), engine.line // _CACHE_LINE
    work = engine.pixels * GROUP * engine.step * engine.macs_in_dword
    engine.prepare(k)

    with k.repeat("groups", k.load("channels_left", args.n), GROUP):
        panel, lines = k.load("panel", args.panel), k.load("lines_left", args.lines)
        engine.start(k, sums, args.keep)
        with k.while_at_least("lines", lines, engine.step, work):
            engine.multiply(k, panel, stream, sums, engine.step)
            k.advance(panel, engine.line * engine.step)
            for offset in range(0, 4 * GROUP * engine.step * pace, _CACHE_LINE):
                k.prefetcht0(Mem(ahead, offset, stream, pace))
        if engine.has_short_steps:
            with k.while_at_least("last_lines", lines, 1):
                engine.multiply(k, panel, stream, sums, 1)
                k.advance(panel, engine.line)
        engine.finish(k, sums)
        k.advance(sums, engine.line * GROUP)
    engine.repair(k, args.panel, stream, args.sums, args.repairs)


@dataclass(frozen=True)
class _Source:
    """Eight pixels' sums, and the parameters of their channels."""

    args: StructView
    output: StructView
    half: Reg
    sums: Reg
    block: ChannelBlock

    def parameter(self, k: Builder, array: str, channel: int) -> Reg:
        return VECTORS.splat(k, array, self.block.at(array) + channel * self.block.size)

    def biased(self, k: Builder, channel: int) -> Reg:
        value = self.parameter(k, "bias", channel)
        k.vpaddd(value, value, Mem(self.sums, LINE * channel))
        return value

    def per_pixel(self, k: Builder, array: Mem) -> Mem:
        first = k.compute("first", self.half, "*", VECTORS.width)
        k.advance(first, array)
        return Mem(first, note=array.note)


def _codes(k: Builder, source: _Source, order: Reg) -> list[Reg]:
    columns = []
    for first in range(0, _RUN, 4):
        values = {c: source.biased(k, c) for c in range(first, first + 4)}
        for c, value in values.items():
            VECTORS.to_float(k, value)
            VECTORS.multiply_floats(k, value, source.parameter(k, "scale", c))
        with k.when("careful", source.output.careful, "!=", 0):
            for c, value in values.items():
                VECTORS.add_floats(k, value, source.parameter(k, "offset", c))
            VECTORS.limit_for_rounding(k, list(values.values()), source.output)
        columns += VECTORS.to_packed_codes(k, list(values.values()), source.output)
        k.vpshufb(columns[-1], columns[-1], order)
    return columns


def _sums(k: Builder, source: _Source, order: Reg) -> list[Reg]:
    return [source.biased(k, c) for c in range(4)]


def _floats(k: Builder, source: _Source, order: Reg) -> list[Reg]:
    zero_points = source.per_pixel(k, source.args.row_zero_points)
    scales = VECTORS.load(k, "row_scales", source.per_pixel(k, source.args.row_scales))
    columns = _sums(k, source, order)
    for c, value in enumerate(columns):
        VECTORS.add_product(k, value, zero_points, source.parameter(k, "weight_sum", c))
        VECTORS.to_float(k, value)
        scale = source.parameter(k, "scale", c)
        VECTORS.multiply_floats(k, scale, scales)
        VECTORS.multiply_floats(k, value, scale)
        VECTORS.add_floats(k, value, source.parameter(k, "offset", c))
    VECTORS.clamp_floats(k, columns, source.output)
    return columns


Convert = Callable[[Builder, _Source, Reg], list[Reg]]
# By the role's suffix: the size of a result, and how four vectors of dwords are made.
CONVERSIONS: dict[str, tuple[int, Convert]] = {
    "": (1, _codes),
    "_i32": (4, _sums),
    "_f32": (4, _floats),
}


def _byte_transposition(k: Builder) -> Reg:
    """The vpshufb operand that transposes 4x4 bytes."""
    order = k.vector("order")
    k.vmovq(order.x, k.load("order", 0x0D0905010C080400))
    k.vpinsrq(order.x, order.x, k.load("order", 0x0F0B07030E0A0602), 1)
    k.vinserti128(order, order, order.x, 1)
    return order


def write_out(k: Builder, element_size: int, convert: Convert) -> None:
    args, step = k.args(OUT_ARGS), _RUN // element_size
    output = k.view(OUTPUT, k.load("output", args.output))
    order = _byte_transposition(k) if element_size == 1 else k.vector("unused")
    stride = k.load("stride", args.c_stride)
    stride3 = k.compute("stride3", stride, "*", 3)
    half = k.load("half", 0)

    with k.loop("halves") as halves:
        sums = k.compute("sums", half, "*", VECTORS.width)
        k.advance(sums, args.sums)
        c = k.compute("c", half, "*", 8)
        k.update(c, "*", stride)
        k.advance(c, args.c)
        block = ChannelBlock(k.load("channels", args.channels), 1)
        moving = [(sums, LINE), (block.base, block.size), (c, element_size)]
        left = k.load("channels_left", args.n)
        with k.repeat("channels", left, step):
            with k.when("overlap", left, "<", step):
                k.comment("A short last block steps back, and writes some results again.")
                k.update(left, "-", step)
                for pointer, size in moving:
                    k.advance(pointer, k.compute("back", left, "*", size))
            columns = convert(k, _Source(args, output, half, sums, block), order)
            c4 = k.general("c4")
            k.lea(c4, Mem(c, index=stride, scale=4))
            rows = [Mem(c), Mem(c, index=stride), Mem(c, index=stride, scale=2)]
            rows.append(Mem(c, index=stride3))
            store_transposed(k, rows + [replace(row, base=c4) for row in rows], columns)
            for pointer, size in moving:
                k.advance(pointer, size * step)
        k.advance(half, 1)
        halves.repeat_if(half, "<", args.halves)

"""The panel GEMM: pixels lie across the vector, and each weight is broadcast.

That makes every channel's arithmetic its own, so a weight that needs extra work costs one channel
a step rather than a whole vector of them. Three kernels pack, multiply and write out a panel.
"""

from __future__ import annotations

from ..builder import Builder
from ..engines.panel import GROUP, PanelEngine, PanelTransposer
from ..ir import Mem
from ..spec import Field, Struct
from .epilogue import CODES, Epilogue
from .parameters import PixelsInLanes, load_output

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
    result=("c", "c_stride"),
)

_RUN = 16  # bytes of a pixel that are transposed at once
_CACHE_LINE = 64


def pack(k: Builder, engine: PanelEngine, transposer: PanelTransposer) -> None:
    args, vectors = k.args(PACK_ARGS), engine.vectors
    flip = vectors.splat(k, "flip", args.flip)
    lines_in_quad = 4 // engine.macs_in_dword
    growth = engine.line * lines_in_quad // 4  # bytes of the panel for one byte of a pixel
    table, tap = k.load("table", args.rows), k.load("tap", args.panel)

    with k.repeat("taps", k.load("taps_left", args.taps)):
        rows = [k.load(f"a{i}", Mem(table, i * k.word)) for i in range(vectors.lanes)]
        at, line, left = k.load("at", args.a_offset), k.load("line", tap), k.load("left", args.k)
        with k.repeat("runs", left, _RUN):
            with k.when("overlap", left, "<", _RUN):
                k.comment("A short last run steps back, and writes some lines again.")
                k.update(left, "-", _RUN)
                k.advance(at, left)
                k.update(left, "*", growth)
                k.advance(line, left)
            for i, codes in enumerate(transposer.load(k, [Mem(row, index=at) for row in rows])):
                vectors.xor(k, codes, flip)
                for j, vector in enumerate(engine.spread(k, codes)):
                    vectors.store(k, Mem(line, engine.line * (lines_in_quad * i + j)), vector)
            k.advance(at, _RUN)
            k.advance(line, growth * _RUN)
        k.advance(table, 2 * vectors.lanes * k.word)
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
                engine.prefetch(k, Mem(ahead, offset, stream, pace))
        if engine.has_short_steps:
            with k.while_at_least("last_lines", lines, 1):
                engine.multiply(k, panel, stream, sums, 1)
                k.advance(panel, engine.line)
        engine.finish(k, sums)
        k.advance(sums, engine.line * GROUP)
    engine.repair(k, args.panel, stream, args.sums, args.repairs)


def write_out(k: Builder, transposer: PanelTransposer, epilogue: Epilogue) -> None:
    args, vectors, element_size = k.args(OUT_ARGS), transposer.vectors, epilogue.result.element_size
    line, step, output = 2 * vectors.width, _RUN // element_size, load_output(k, args)
    reorder = transposer.code_sorter(k) if epilogue.result is CODES else None
    stride = k.load("stride", args.c_stride)
    write = transposer.writer(k, stride)
    half = k.load("half", 0)

    def write_half(epilogue: Epilogue) -> None:
        sums = k.compute("sums", half, "*", vectors.width)
        k.advance(sums, args.sums)
        c = k.compute("c", half, "*", vectors.lanes)
        k.update(c, "*", stride)
        k.advance(c, args.c)
        block = epilogue.block(k.load("channels", args.channels), 1)
        moving = [(sums, line), (block.base, block.size), (c, element_size)]
        left = k.load("channels_left", args.n)
        with k.repeat("channels", left, step):
            with k.when("overlap", left, "<", step):
                k.comment("A short last block steps back, and writes some results again.")
                k.update(left, "-", step)
                for pointer, size in moving:
                    k.advance(pointer, k.compute("back", left, "*", size))
            columns = []
            for first in range(0, step, GROUP):
                parameters = PixelsInLanes(vectors, args, block, output, half, first_column=first)
                places = [Mem(sums, line * (first + i)) for i in range(GROUP)]
                row = [parameters.load_with_bias(k, place, i) for i, place in enumerate(places)]
                columns += epilogue.apply(k, [row], parameters, reorder)
            write(c, columns)
            for pointer, size in moving:
                k.advance(pointer, size * step)

    with k.loop("halves") as halves:
        for case in epilogue.each_case(k, output):
            write_half(case)
        k.advance(half, 1)
        halves.repeat_if(half, "<", args.halves)

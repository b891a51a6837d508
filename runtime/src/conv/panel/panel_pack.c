/* Packs a layer's weights for the panel GEMM, in parts that fit the cache. */
#include "conv/panel/panel.h"

enum { SLICE_LINES = 192 }; /* 12 KB of a panel; a multiple of both kernels' steps */

static void load_filters(const qkern_conv *conv, size_t first_channel, qk_panel_source *s) {
  size_t count = qk_round_up(s->channels, QK_PANEL_GROUP), k = qk_runs_of(conv).k;
  memset(s->filters, 0, count * s->filter_quads * sizeof(qk_quad));
  for (size_t c = 0; c < s->channels; c++) {
    qk_filter filter = qk_filter_of(conv, first_channel + c, k);
    qk_load_quads(s->filters + c * s->filter_quads, &filter);
  }
}

static bool write_parts(const qkern_conv *conv, qk_panel_source *s, qk_panel_weights *packed,
                        qk_panel_part *part, int8_t *streams) {
  for (size_t n = 0, first_channel = 0; n < conv->params.groups * packed->chunks; n++) {
    s->channels = qk_panel_chunk_size(conv, packed, n % packed->chunks);
    load_filters(conv, first_channel, s);
    for (s->first_line = 0; s->first_line < packed->lines; s->first_line += s->lines, part++) {
      s->lines = qk_min(packed->slice_lines, packed->lines - s->first_line);
      int8_t *stream = streams + packed->size;
      size_t size =
          (packed->wide ? qk_write_panel_words : qk_write_panel_bytes)(s, stream, &part->repairs);
      if (!size) return false;
      part->stream = stream;
      packed->size += qk_round_up(size, QK_WIDEST_VECTOR);
    }
    first_channel += s->channels, s->surplus += s->channels;
  }
  return true;
}

static qkern_status pack(const qkern_conv *conv, bool wide, qk_packed **result) {
  qk_runs runs = qk_runs_of(conv);
  size_t groups = conv->params.groups, quads = qk_mul(runs.taps, qk_divide_up(runs.k, 4));
  quads += wide ? quads % 2 : 0;
  size_t lines = qk_mul(quads, wide ? 2 : 1);
  size_t slice_lines = qk_round_up(qk_even_part(lines, SLICE_LINES), 4 * QK_CHAIN);
  size_t slices = qk_divide_up(lines, slice_lines);
  size_t written = qk_max(conv->group_outputs, QK_PANEL_LEAST);
  size_t chunks = qk_divide_up(written - QK_PANEL_LEAST + 1, QK_PANEL_CHUNK);
  size_t parts = qk_mul(groups * chunks, slices);
  size_t channels = groups * qk_round_up(conv->group_outputs, QK_PANEL_GROUP);
  size_t repairs = wide ? 0 : qk_mul(channels, quads) / 100 * QK_MOST_REPAIRS_PERCENT;
  size_t dwords = qk_mul(channels, qk_panel_dwords(lines, wide));

  size_t size = sizeof(qk_panel_weights);
  size_t surplus_at = qk_reserve(&size, qk_mul(conv->params.out_channels, sizeof(uint32_t)));
  size_t parts_at = qk_reserve(&size, qk_mul(parts, sizeof(qk_panel_part)));
  size_t streams_at =
      qk_reserve(&size, qk_add(qk_mul(dwords, 4), qk_mul(repairs, sizeof(qk_repair))));
  qk_panel_weights *packed = qk_allocate(qk_add(size, qk_mul(parts, QK_WIDEST_VECTOR)));
  size_t filter_quads = quads | QK_CACHE_LINE / sizeof(qk_quad); /* not all in one cache set */
  qk_quad *filters =
      qk_allocate(qk_mul(filter_quads, (QK_PANEL_CHUNK + QK_PANEL_LEAST) * sizeof(qk_quad)));
  qkern_status status = packed && filters ? QKERN_OK : qk_no_memory();
  if (status == QKERN_OK) {
    memset(packed, 0, streams_at);
    qk_panel_source s = {.filters = filters, .filter_quads = filter_quads, .repairs_left = repairs};
    s.surplus = qk_at(packed, surplus_at);
    *packed = (qk_panel_weights){.head = {.groups = 1,
                                          .nr = 1,
                                          .spare_blocks = written - conv->group_outputs,
                                          .surplus = s.surplus},
                                 .wide = wide,
                                 .lines = lines,
                                 .slice_lines = slice_lines,
                                 .chunks = chunks,
                                 .slices = slices,
                                 .parts = qk_at(packed, parts_at)};
    if (write_parts(conv, &s, packed, qk_at(packed, parts_at), qk_at(packed, streams_at)))
      *result = &packed->head, packed = NULL;
  }
  qk_release(packed);
  qk_release(filters);
  return status;
}

qkern_status qk_panel_pack_bytes(const qkern_conv *conv, qk_packed **packed) {
  return pack(conv, false, packed);
}

qkern_status qk_panel_pack_words(const qkern_conv *conv, qk_packed **packed) {
  return pack(conv, true, packed);
}

/* Packs weights for the panel GEMM, and proves that its 16-bit sums cannot overflow. */
#include "conv/panel/panel.h"

enum {
  CHAIN = 3,         /* lines that the 8-bit kernel adds in 16 bits */
  SLICE_LINES = 192, /* 12 KB of a panel; a multiple of both kernels' steps */
  PAIR_LIMIT = 128,  /* 255 * 128 is the most that vpmaddubsw can give without saturating */
  LANE_LIMIT = 257,  /* 255 * 257 is the span of a 16-bit lane */
  /* With more repairs than this for each hundred quads, 16-bit operands are faster. */
  MOST_REPAIRS_PERCENT = 16,
};

typedef int16_t quad[4]; /* weights less their zero point; a pair of them makes one lane */

typedef struct {
  uint16_t line_at, sums_at; /* byte offsets */
  int8_t weights[4];
} repair;

typedef struct {
  repair *next, *end;
  uint16_t line_at, sums_at; /* of the chain being packed */
} repair_list;

static int positive(int weight) { return weight > 0 ? weight : 0; }
static int magnitude(int weight) { return weight < 0 ? -weight : weight; }

static bool saturates(const int16_t pair[2]) {
  return positive(pair[0]) + positive(pair[1]) > PAIR_LIMIT || pair[0] > INT8_MAX ||
         positive(-pair[0]) + positive(-pair[1]) > PAIR_LIMIT || pair[1] > INT8_MAX;
}

/* Moves as much of a quad to a repair as one step can multiply. False if there is no room. */
static bool move_to_repair(quad weights, size_t line, repair_list *list) {
  if (list->next == list->end) return false;
  repair *made = list->next++;
  made->line_at = (uint16_t)(list->line_at + line * QK_PANEL_LINE);
  made->sums_at = list->sums_at;
  for (size_t pair = 0; pair < 4; pair += 2) {
    int above = PAIR_LIMIT, below = PAIR_LIMIT;
    for (size_t i = pair; i < pair + 2; i++) {
      int moved = (int)qk_clamp(weights[i], -below, above < INT8_MAX ? above : INT8_MAX);
      above -= positive(moved);
      below -= positive(-moved);
      made->weights[i] = (int8_t)moved;
      weights[i] = (int16_t)(weights[i] - moved);
    }
  }
  return true;
}

static int lane_mass(const quad weights, size_t lane) {
  return magnitude(weights[2 * lane]) + magnitude(weights[2 * lane + 1]);
}

/* Moves weights to repairs until no pair saturates and no lane spans more than 16 bits. */
static bool make_safe(quad *chain, size_t lines, repair_list *list) {
  for (size_t line = 0; line < lines; line++)
    while (saturates(chain[line]) || saturates(chain[line] + 2))
      if (!move_to_repair(chain[line], line, list)) return false;
  for (;;) {
    int excess[2] = {-LANE_LIMIT, -LANE_LIMIT}, most_relief = 0;
    for (size_t line = 0; line < lines; line++)
      for (size_t lane = 0; lane < 2; lane++) excess[lane] += lane_mass(chain[line], lane);
    if (excess[0] <= 0 && excess[1] <= 0) return true;
    size_t best = 0;
    for (size_t line = 0; line < lines; line++) {
      int relief = 0;
      for (size_t lane = 0; lane < 2; lane++)
        relief += (int)qk_min((size_t)positive(excess[lane]), (size_t)lane_mass(chain[line], lane));
      if (relief > most_relief) most_relief = relief, best = line;
    }
    if (!move_to_repair(chain[best], best, list)) return false;
  }
}

/* Writes one channel's part of a chain, and returns what its offsets add to the sum. */
static int32_t write_chain(int8_t *to, quad *chain, size_t lines) {
  int16_t offsets[2];
  for (size_t lane = 0; lane < 2; lane++) {
    int lowest = 0;
    for (size_t line = 0; line < lines; line++)
      for (size_t i = 2 * lane; i < 2 * lane + 2; i++) {
        to[4 * QK_PANEL_GROUP * line + i] = (int8_t)chain[line][i];
        lowest -= 255 * positive(-chain[line][i]);
      }
    offsets[lane] = (int16_t)(INT16_MIN - lowest);
  }
  memcpy(to + 4 * QK_PANEL_GROUP * lines, offsets, sizeof offsets);
  return offsets[0] + offsets[1];
}

/* What packing one part needs. */
typedef struct {
  const qkern_conv *conv;
  size_t first_channel, channels, first_line, lines;
  quad *filters; /* [channels, rounded up][filter_quads], zeroed where there is no weight */
  size_t filter_quads;
  uint32_t *surplus;
  size_t repairs_left;
} source;

/* These return the bytes written, or 0 if the weights need too many repairs. */
static size_t write_bytes(source *s, int8_t *stream, size_t *repairs) {
  size_t chain_count = s->lines / CHAIN + s->lines % CHAIN;
  size_t group_size = 4 * QK_PANEL_GROUP * (s->lines + chain_count);
  size_t size = qk_divide_up(s->channels, QK_PANEL_GROUP) * group_size;
  repair *first = qk_at(stream, size);
  repair_list list = {first, first + s->repairs_left, 0, 0};
  memset(stream, 0, size);
  /* Channels vary fastest, so that neighbouring repairs do not wait for each other's sums. */
  for (size_t line = 0, lines, at = 0; line < s->lines; line += lines) {
    lines = s->lines - line >= CHAIN ? CHAIN : 1;
    for (size_t c = 0; c < s->channels; c++) {
      quad *chain = s->filters + c * s->filter_quads + s->first_line + line;
      list.line_at = (uint16_t)(line * QK_PANEL_LINE);
      list.sums_at = (uint16_t)(c * QK_PANEL_LINE);
      if (!make_safe(chain, lines, &list)) return 0;
      int8_t *to = stream + c / QK_PANEL_GROUP * group_size + at + 4 * (c % QK_PANEL_GROUP);
      s->surplus[s->first_channel + c] += (uint32_t)write_chain(to, chain, lines);
    }
    at += 4 * QK_PANEL_GROUP * (lines + 1);
  }
  *repairs = (size_t)(list.next - first);
  s->repairs_left -= *repairs;
  return size + *repairs * sizeof(repair);
}

static size_t write_words(source *s, int8_t *stream, size_t *repairs) {
  int16_t *to = (int16_t *)stream;
  for (size_t group = 0; group < s->channels; group += QK_PANEL_GROUP)
    for (size_t line = s->first_line; line < s->first_line + s->lines; line += 4)
      for (size_t c = group; c < group + QK_PANEL_GROUP; c++)
        for (size_t i = 0; i < 2; i++, to += 4) { /* a quad's lines are its even and odd codes */
          const int16_t *w = s->filters[c * s->filter_quads + line / 2 + i];
          memcpy(to, (quad){w[0], w[2], w[1], w[3]}, sizeof(quad));
        }
  *repairs = 0;
  return (size_t)((int8_t *)to - stream);
}

static void load_filters(source *s, qk_runs runs) {
  size_t count = qk_round_up(s->channels, QK_PANEL_GROUP), run_size = qk_round_up(runs.k, 4);
  memset(s->filters, 0, count * s->filter_quads * sizeof(quad));
  for (size_t c = 0; c < s->channels; c++) {
    const int8_t *filter = s->conv->weights + (s->first_channel + c) * s->conv->depth;
    int32_t zero_point = s->conv->channels[s->first_channel + c].zero_point;
    int16_t *to = (int16_t *)(s->filters + c * s->filter_quads);
    for (size_t tap = 0; tap < runs.taps; tap++, filter += runs.k, to += run_size)
      for (size_t i = 0; i < runs.k; i++) to[i] = (int16_t)(filter[i] - zero_point);
  }
}

static bool write_parts(source *s, qk_panel_weights *packed, qk_panel_part *part, int8_t *streams) {
  for (size_t n = 0; n < s->conv->params.groups * packed->chunks; n++) {
    s->channels = qk_panel_chunk_size(s->conv, packed, n % packed->chunks);
    load_filters(s, qk_runs_of(s->conv));
    for (s->first_line = 0; s->first_line < packed->lines; s->first_line += s->lines, part++) {
      s->lines = qk_min(packed->slice_lines, packed->lines - s->first_line);
      int8_t *stream = streams + packed->size;
      size_t size = (packed->wide ? write_words : write_bytes)(s, stream, &part->repairs);
      if (!size) return false;
      part->stream = stream;
      packed->size += qk_round_up(size, QK_WIDEST_VECTOR);
    }
    s->first_channel += s->channels;
  }
  return true;
}

static qkern_status pack(const qkern_conv *conv, bool wide, qk_packed **result) {
  qk_runs runs = qk_runs_of(conv);
  size_t groups = conv->params.groups, quads = qk_mul(runs.taps, qk_divide_up(runs.k, 4));
  quads += wide ? quads % 2 : 0;
  size_t lines = qk_mul(quads, wide ? 2 : 1);
  size_t slice_lines = qk_round_up(qk_even_part(lines, SLICE_LINES), 4 * CHAIN);
  size_t slices = qk_divide_up(lines, slice_lines);
  size_t chunks = qk_divide_up(conv->group_outputs - QK_PANEL_LEAST + 1, QK_PANEL_CHUNK);
  size_t parts = qk_mul(groups * chunks, slices);
  size_t channels = groups * qk_round_up(conv->group_outputs, QK_PANEL_GROUP);
  size_t repairs = wide ? 0 : qk_mul(channels, quads) / 100 * MOST_REPAIRS_PERCENT;
  size_t dwords = qk_mul(channels, wide ? lines : qk_add(lines, lines / CHAIN + CHAIN));

  size_t size = sizeof(qk_panel_weights);
  size_t surplus_at = qk_reserve(&size, qk_mul(conv->params.out_channels, sizeof(uint32_t)));
  size_t parts_at = qk_reserve(&size, qk_mul(parts, sizeof(qk_panel_part)));
  size_t streams_at = qk_reserve(&size, qk_add(qk_mul(dwords, 4), qk_mul(repairs, sizeof(repair))));
  qk_panel_weights *packed = qk_allocate(qk_add(size, qk_mul(parts, QK_WIDEST_VECTOR)));
  quad *filters = qk_allocate(qk_mul(quads, (QK_PANEL_CHUNK + QK_PANEL_LEAST) * sizeof(quad)));
  qkern_status status = packed && filters ? QKERN_OK : qk_no_memory();
  if (status == QKERN_OK) {
    memset(packed, 0, streams_at);
    source s = {.conv = conv, .filters = filters, .filter_quads = quads, .repairs_left = repairs};
    s.surplus = qk_at(packed, surplus_at);
    *packed = (qk_panel_weights){.head = {.groups = 1, .nr = 1, .surplus = s.surplus},
                                 .wide = wide,
                                 .lines = lines,
                                 .slice_lines = slice_lines,
                                 .chunks = chunks,
                                 .slices = slices,
                                 .parts = qk_at(packed, parts_at)};
    if (write_parts(&s, packed, qk_at(packed, parts_at), qk_at(packed, streams_at)))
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

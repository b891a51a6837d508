/* ---- The panel GEMM's weights, and the proof that its 16-bit sums cannot overflow ----
 *
 *   8-bit stream:   | group 0 | group 1 | ... | repairs |            a group is four channels
 *   group:          | chain 0 | chain 1 | ...                        of three lines, or of one
 *   chain:          | line 0 | line 1 | line 2 | offsets |           a dword for each channel
 *
 * A 16-bit stream has only lines. */
#ifndef QK_LAYOUT_PANEL_H
#define QK_LAYOUT_PANEL_H

enum {
  QK_PANEL_LINE = 64,  /* bytes: a dword for each pixel */
  QK_PANEL_GROUP = 4,  /* channels that a kernel multiplies at once */
  QK_CHAIN = 3,        /* lines that the 8-bit kernel adds in 16 bits */
  QK_PAIR_LIMIT = 128, /* 255 * 128 is the most that vpmaddubsw can give without saturating */
  QK_LANE_LIMIT = 257, /* 255 * 257 is the span of a 16-bit lane */
  /* With more repairs than this for each hundred quads, 16-bit operands are faster. */
  QK_MOST_REPAIRS_PERCENT = 16,
};

typedef int16_t qk_quad[4]; /* weights less their zero point; a pair of them makes one lane */

typedef struct {
  uint16_t line_at, sums_at; /* byte offsets */
  int8_t weights[4];
} qk_repair;

typedef struct {
  qk_repair *next, *end;
  uint16_t line_at, sums_at; /* of the chain being packed */
} qk_repair_list;

static inline int qk_lesser(int a, int b) { return a < b ? a : b; }
static inline int qk_positive(int weight) { return weight > 0 ? weight : 0; }
static inline int qk_magnitude(int weight) { return weight < 0 ? -weight : weight; }

static inline bool qk_saturates(const int16_t pair[2]) {
  return qk_positive(pair[0]) + qk_positive(pair[1]) > QK_PAIR_LIMIT || pair[0] > INT8_MAX ||
         qk_positive(-pair[0]) + qk_positive(-pair[1]) > QK_PAIR_LIMIT || pair[1] > INT8_MAX;
}

/* Moves as much of a quad to a repair as one step can multiply. False if there is no room. */
static inline bool qk_move_to_repair(qk_quad weights, size_t line, qk_repair_list *list) {
  if (list->next == list->end) return false;
  qk_repair *made = list->next++;
  made->line_at = (uint16_t)(list->line_at + line * QK_PANEL_LINE);
  made->sums_at = list->sums_at;
  for (size_t pair = 0; pair < 4; pair += 2) {
    int above = QK_PAIR_LIMIT, below = QK_PAIR_LIMIT;
    for (size_t i = pair; i < pair + 2; i++) {
      int moved = -qk_lesser(below, -qk_lesser(weights[i], qk_lesser(above, INT8_MAX)));
      above -= qk_positive(moved);
      below -= qk_positive(-moved);
      made->weights[i] = (int8_t)moved;
      weights[i] = (int16_t)(weights[i] - moved);
    }
  }
  return true;
}

static inline int qk_lane_mass(const qk_quad weights, size_t lane) {
  return qk_magnitude(weights[2 * lane]) + qk_magnitude(weights[2 * lane + 1]);
}

/* True of most chains. It has no branches, and so takes a fraction of the time of qk_make_safe. */
static inline bool qk_is_light(qk_quad *chain, size_t lines) {
  int masses[2] = {0, 0}, all_bits = 0;
  for (size_t line = 0; line < lines; line++)
    for (size_t lane = 0; lane < 2; lane++) {
      int mass = qk_lane_mass(chain[line], lane);
      masses[lane] += mass, all_bits |= mass;
    }
  return (all_bits < QK_PAIR_LIMIT) & (masses[0] <= QK_LANE_LIMIT) & (masses[1] <= QK_LANE_LIMIT);
}

/* Moves weights to repairs until no pair saturates and no lane spans more than 16 bits. */
static inline bool qk_make_safe(qk_quad *chain, size_t lines, qk_repair_list *list) {
  for (size_t line = 0; line < lines; line++)
    while (qk_saturates(chain[line]) || qk_saturates(chain[line] + 2))
      if (!qk_move_to_repair(chain[line], line, list)) return false;
  for (;;) {
    int excess[2] = {-QK_LANE_LIMIT, -QK_LANE_LIMIT}, most_relief = 0;
    for (size_t line = 0; line < lines; line++)
      for (size_t lane = 0; lane < 2; lane++) excess[lane] += qk_lane_mass(chain[line], lane);
    if (excess[0] <= 0 && excess[1] <= 0) return true;
    size_t best = 0;
    for (size_t line = 0; line < lines; line++) {
      int relief = 0;
      for (size_t lane = 0; lane < 2; lane++)
        relief += qk_lesser(qk_positive(excess[lane]), qk_lane_mass(chain[line], lane));
      if (relief > most_relief) most_relief = relief, best = line;
    }
    if (!qk_move_to_repair(chain[best], best, list)) return false;
  }
}

/* Writes one channel's part of a chain, and returns what its offsets add to the sum. */
static inline int32_t qk_write_chain(int8_t *to, qk_quad *chain, size_t lines) {
  int16_t offsets[2];
  for (size_t lane = 0; lane < 2; lane++) {
    int lowest = 0;
    for (size_t line = 0; line < lines; line++)
      for (size_t i = 2 * lane; i < 2 * lane + 2; i++) {
        to[4 * QK_PANEL_GROUP * line + i] = (int8_t)chain[line][i];
        lowest -= 255 * qk_positive(-chain[line][i]);
      }
    offsets[lane] = (int16_t)(INT16_MIN - lowest);
  }
  memcpy(to + 4 * QK_PANEL_GROUP * lines, offsets, sizeof offsets);
  return offsets[0] + offsets[1];
}

/* Some lines of some channels, which one call of a kernel multiplies. */
typedef struct {
  size_t channels, first_line, lines;
  qk_quad *filters; /* [channels, rounded up][filter_quads], zeroed where there is no weight */
  size_t filter_quads;
  uint32_t *surplus; /* [channels]: what the kernel adds to their sums, so far */
  size_t repairs_left;
} qk_panel_source;

/* These return the bytes written, or 0 if the weights need too many repairs. */
static inline size_t qk_write_panel_bytes(qk_panel_source *s, int8_t *stream, size_t *repairs) {
  size_t chain_count = s->lines / QK_CHAIN + s->lines % QK_CHAIN;
  size_t group_size = 4 * QK_PANEL_GROUP * (s->lines + chain_count);
  size_t size = (s->channels + QK_PANEL_GROUP - 1) / QK_PANEL_GROUP * group_size;
  qk_repair *first = (qk_repair *)(stream + size);
  qk_repair_list list = {first, first + s->repairs_left, 0, 0};
  memset(stream, 0, size);
  /* Channels vary fastest, so that neighbouring repairs do not wait for each other's sums. */
  for (size_t line = 0, lines, at = 0; line < s->lines; line += lines) {
    lines = s->lines - line >= QK_CHAIN ? QK_CHAIN : 1;
    for (size_t c = 0; c < s->channels; c++) {
      qk_quad *chain = s->filters + c * s->filter_quads + s->first_line + line;
      int8_t *to = stream + c / QK_PANEL_GROUP * group_size + at + 4 * (c % QK_PANEL_GROUP);
      if (lines == QK_CHAIN && qk_is_light(chain, QK_CHAIN)) {
        s->surplus[c] += (uint32_t)qk_write_chain(to, chain, QK_CHAIN);
        continue;
      }
      list.line_at = (uint16_t)(line * QK_PANEL_LINE);
      list.sums_at = (uint16_t)(c * QK_PANEL_LINE);
      if (!qk_make_safe(chain, lines, &list)) return 0;
      s->surplus[c] += (uint32_t)qk_write_chain(to, chain, lines);
    }
    at += 4 * QK_PANEL_GROUP * (lines + 1);
  }
  *repairs = (size_t)(list.next - first);
  s->repairs_left -= *repairs;
  return size + *repairs * sizeof(qk_repair);
}

static inline size_t qk_write_panel_words(qk_panel_source *s, int8_t *stream, size_t *repairs) {
  int16_t *to = (int16_t *)stream;
  for (size_t group = 0; group < s->channels; group += QK_PANEL_GROUP)
    for (size_t line = s->first_line; line < s->first_line + s->lines; line += 4)
      for (size_t c = group; c < group + QK_PANEL_GROUP; c++)
        for (size_t i = 0; i < 2; i++, to += 4) { /* a quad's lines are its even and odd codes */
          const int16_t *w = s->filters[c * s->filter_quads + line / 2 + i];
          memcpy(to, (qk_quad){w[0], w[2], w[1], w[3]}, sizeof(qk_quad));
        }
  *repairs = 0;
  return (size_t)((int8_t *)to - stream);
}

/* Each of the filter's runs starts a quad. The rest must be zero already. */
static inline void qk_load_quads(qk_quad *quads, const qk_filter *filter) {
  const int8_t *run = filter->weights;
  int16_t *to = (int16_t *)quads;
  for (size_t tap = 0, k = filter->k; tap < filter->taps; tap++, run += k, to += (k + 3) / 4 * 4)
    for (size_t i = 0; i < k; i++) to[i] = (int16_t)(run[i] - filter->zero_point);
}

/* The most dwords that a channel takes in the streams of so many lines, but for repairs. */
static inline size_t qk_panel_dwords(size_t lines, bool wide) {
  return wide ? lines : lines + lines / QK_CHAIN + QK_CHAIN;
}

#endif

/* ---- Depthwise weights ----
 *
 * They are laid out like the staged input that they multiply. A cell holds one column of kr rows,
 * for a strip of nr channels. The filter has `taps` rows and k columns.
 *
 *   filter:  | line 0 | line 1 | ...                each is kr rows further down
 *   line:    | cell 0 | cell 1 | ... | cell k - 1 |
 *   cell:    | kr weights of lane 0 | of lane 1 | ... | of lane nr - 1 |       int16, or int8 */
#ifndef QK_LAYOUT_DEPTHWISE_H
#define QK_LAYOUT_DEPTHWISE_H

static inline size_t qk_cell_size(const qk_layout *layout) {
  return layout->nr * layout->kr * (layout->traits & QK_BYTE_CELLS ? 1 : 2);
}

/* The lines of a filter that may be shifted down by up to `shift` rows. */
static inline size_t qk_filter_lines(const qk_layout *layout, size_t taps, size_t shift) {
  return (taps + shift + layout->kr - 1) / layout->kr;
}

/* Puts the filter of a strip's nth channel in zeroed cells, `shift` rows down. False if these
 * kernels would not be exact for it. */
static inline bool qk_pack_depthwise_filter(const qk_layout *layout, const qk_filter *filter,
                                            size_t shift, void *cells, size_t n) {
  size_t kr = layout->kr, width = filter->k, lane = qk_lane_of_channel(layout, n), smallest = 0;
  const int8_t *weights = filter->weights;
  for (size_t row = shift; row < shift + filter->taps; row++)
    for (size_t column = 0; column < width; column++) {
      int32_t weight = *weights++ - filter->zero_point;
      size_t at = ((row / kr * width + column) * layout->nr + lane) * kr + row % kr;
      smallest += weight == INT8_MIN;
      if (!(layout->traits & QK_BYTE_CELLS))
        ((int16_t *)cells)[at] = (int16_t)weight;
      else if (weight >= INT8_MIN && weight <= INT8_MAX)
        ((int8_t *)cells)[at] = (int8_t)weight;
      else
        return false;
    }
  return !(layout->traits & QK_PAIRS_PRODUCTS) || smallest < 2;
}

enum { QK_SLIDING_CELLS = 5 }; /* in a sliding kernel's filter, each of two taps */

/* The same, for a 3x3 filter and a sliding kernel, which is exact for any. */
static inline void qk_pack_sliding_filter(const qk_layout *layout, const qk_filter *filter,
                                          int16_t *cells, size_t n) {
  /* Each tap's cell, and its place in the pair. */
  static const uint8_t places[9][2] = {{0, 0}, {1, 0}, {2, 0}, {0, 1}, {1, 1},
                                       {2, 1}, {3, 1}, {4, 0}, {4, 1}};
  for (size_t tap = 0; tap < 9; tap++)
    cells[2 * (places[tap][0] * layout->nr + qk_lane_of_channel(layout, n)) + places[tap][1]] =
        (int16_t)(filter->weights[tap] - filter->zero_point);
}

#endif

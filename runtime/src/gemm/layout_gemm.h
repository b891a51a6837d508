/* ---- GEMM weights ----
 *
 *   block of nr filters:  | tap 0 | tap 1 | ...
 *   tap:                  | step 0 | step 1 | ...                 k / kr of them, rounded up
 *   step:                 | kr weights of filter 0 | of filter 1 | ... | of filter nr - 1 |
 *
 * With QK_REPEATS_PAIRS, the first halves of four filters' weights come before their second halves.
 */
#ifndef QK_LAYOUT_GEMM_H
#define QK_LAYOUT_GEMM_H

/* The bytes that each filter takes for one tap. */
static inline size_t qk_gemm_run_size(const qk_layout *layout, size_t k) {
  return (k + layout->kr - 1) / layout->kr * layout->kr;
}

/* Whether a step has -128 at two places half a step apart. */
static inline bool qk_pairs_can_wrap(const int8_t *run, size_t k, size_t kr) {
  bool wraps = false;
  for (size_t start = 0; start < k; start += kr) {
    size_t end = k - start < kr ? k : start + kr;
    for (size_t i = start; i + kr / 2 < end; i++)
      wraps |= (run[i] == INT8_MIN) & (run[i + kr / 2] == INT8_MIN);
  }
  return wraps;
}

/* A short last step goes to the end of its slot, since the kernel steps back for it. A run that is
 * shorter than one step cannot. */
static inline void qk_spread_run(int8_t *to, const int8_t *run, size_t k, size_t nr, size_t kr) {
  size_t i = 0;
  for (; i + kr <= k; i += kr, to += nr * kr) memcpy(to, run + i, kr);
  if (i < k) memcpy(to + (i ? kr - (k - i) : 0), run + i, k - i);
}

static inline void qk_spread_halves(int8_t *to, const int8_t *run, size_t k, size_t nr) {
  size_t gap = k > 4 ? (0 - k) % 4 : 0; /* before the weights of a short last step */
  for (size_t i = 0; i < k; i++) {
    size_t at = i < k - k % 4 ? i : i + gap;
    to[at / 4 * 4 * nr + at % 4 / 2 * 8 + at % 2] = run[i];
  }
}

/* Puts a filter in its lane of a zeroed block. False if these kernels would not be exact for it. */
static inline bool qk_pack_gemm_filter(const qk_layout *layout, const qk_filter *filter,
                                       int8_t *block, size_t lane) {
  size_t nr = layout->nr, kr = layout->kr, k = filter->k;
  for (size_t tap = 0; tap < filter->taps; tap++) {
    const int8_t *run = filter->weights + tap * k;
    int8_t *to = block + tap * qk_gemm_run_size(layout, k) * nr + lane * kr;
    if (layout->traits & QK_SUMS_PAIRS && qk_pairs_can_wrap(run, k, kr)) return false;
    if (layout->traits & QK_REPEATS_PAIRS) {
      qk_spread_halves(to - lane % 4 * 2, run, k, nr);
      continue;
    }
    switch (kr) { /* a constant size turns the copy into one move */
      case 1: qk_spread_run(to, run, k, nr, 1); break;
      case 2: qk_spread_run(to, run, k, nr, 2); break;
      case 4: qk_spread_run(to, run, k, nr, 4); break;
      case 8: qk_spread_run(to, run, k, nr, 8); break;
      case 16: qk_spread_run(to, run, k, nr, 16); break;
      default: qk_spread_run(to, run, k, nr, kr);
    }
  }
  return true;
}

/* For qk_lane_values. Row sums are of unsigned codes, whatever the kernel's center, and folding a
 * negative weight's sign leaves the sum short by its magnitude. */
static inline uint32_t qk_gemm_surplus(const qk_layout *layout, const qk_filter *filter) {
  size_t depth = filter->taps * filter->k;
  uint32_t surplus = (uint32_t)(-filter->zero_point * qk_center_of(layout)) * (uint32_t)depth;
  if (!(layout->traits & QK_FOLDS_SIGNS)) return surplus;
  qk_filter plain = {filter->weights, filter->taps, filter->k, 0};
  return surplus - (uint32_t)qk_magnitudes_of(&plain).negative;
}

#endif

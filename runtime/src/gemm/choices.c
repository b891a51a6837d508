#include "gemm/choices.h"

/* Roughly the time for one row, padding included. */
static double layout_cost(const qk_kernel *kernel, size_t taps, size_t k, size_t columns) {
  double depth = (double)taps * (double)qk_round_up(k, kernel->kr);
  size_t padded = qk_round_up(columns, kernel->nr);
  size_t ragged = padded > columns ? QK_RAGGED_COLUMN_COST * kernel->nr : 0;
  return qk_column_cost(depth, kernel->nr, kernel->traits) * (double)padded + (double)ragged;
}

const qk_kernel *qk_cheapest_layout(const qkern_target *target, qk_query query, size_t taps,
                                    size_t k, size_t columns) {
  query.not_borrowed = true;
  const qk_kernel *best = NULL;
  double least = 0;
  for (const qk_kernel *kernel; (kernel = qk_find_kernel(target, &query)); query.after = kernel) {
    double cost = layout_cost(kernel, taps, k, columns);
    if (!best || cost < QK_WORTH_CHANGING * least) best = kernel, least = cost;
  }
  return best;
}

/* The last vector of a run steps back to end with it, or starts with it if the run is short. */
struct qk_row_sums_args qk_summing(const qk_kernel *kernel, size_t taps, size_t k, bool is_signed) {
  size_t width = kernel->block, rest = (k - 1) % width + 1;
  size_t overlap = k > width ? width - rest : 0;
  struct qk_row_sums_args args = {.taps = taps,
                                  .whole = k - rest,
                                  .last = -(ptrdiff_t)overlap,
                                  .flip = is_signed ? 0x80808080 : 0};
  memset(args.mask + overlap, 0xFF, rest);
  return args;
}

/* What every user of the GEMM kernels decides while planning. */
#ifndef QK_CHOICES_H
#define QK_CHOICES_H

#include "core/dispatch.h"

/* Of the target's own layouts that suit the query, the first, unless a later one is clearly cheaper
 * for `columns` filters of `taps` runs of k weights. NULL if none suits. */
const qk_kernel *qk_cheapest_layout(const qkern_target *target, qk_query query, size_t taps,
                                    size_t k, size_t columns);

/* Whether a kernel of one row is better for so few, since a tile costs the same however few of its
 * rows are used. */
static inline bool qk_is_thin(size_t rows, const qk_kernel *kernel) {
  return rows == 1 || 3 * rows <= kernel->mr;
}

/* The arguments of a QK_ROW_SUMS that are the same for all rows of `taps` runs of k codes. It reads
 * a whole vector of a shorter run. */
struct qk_row_sums_args qk_summing(const qk_kernel *kernel, size_t taps, size_t k, bool is_signed);

#endif

/* The measured GEMM's weights, and a tile of rows that is ready for them. See docs/algorithms.md.
 */
#ifndef QK_MEASURED_H
#define QK_MEASURED_H

#include "conv/conv_rows.h"

enum {
  QK_MEASURED_ROWS = 6,
  QK_MEASURED_COLUMNS = 16,
  QK_UNIT = 16, /* bytes of a row that are measured together, in four steps */
  /* A weight and its shift are at most 255, and 255 * 128 fits int16. This is less, so that a code
   * which saturated at 127 as it was centred is an outlier too. */
  QK_PAIR_OF_CODES = 126,
};

typedef struct qk_measured_weights {
  qk_packed head;
  size_t units, block_size; /* a block is the bytes of QK_MEASURED_COLUMNS filters */
  uint32_t shift;           /* no weight is further from 0, so adding it makes each unsigned */
  const uint8_t *blocks;
} qk_measured_weights;

qkern_status qk_measured_pack(const qkern_conv *conv, qk_packed **packed);

/* In a chain, the magnitudes of a lane's codes may add up to this. */
static inline uint32_t qk_chain_limit(const qk_measured_weights *w) { return INT16_MAX / w->shift; }

/* The zero point, as an unsigned code. For float results, each row has its own. */
static inline uint32_t qk_center_of_row(const qk_job *job, const qk_run *run, size_t row) {
  const qk_row_quantization *own = job->y.dtype == QKERN_FLOAT32 ? run->other : NULL;
  return (uint32_t)(own ? own->zero_points[row] : qk_unsigned_zero(&job->x));
}

/* Whether it would beat the algorithms after it: on typical codes, and on those of this run. */
bool qk_measuring_pays(const qk_job *job);
bool qk_measuring_suits(const qk_job *job, const qk_measured_weights *w, const qk_run *run);

typedef struct qk_measured_tile {
  size_t rows, first; /* first: the index of its first row, in a pointwise job */
  char *output;
  const char *staged, *heads, *repairs;
  size_t repair_count;
  int32_t row_sums[QK_MEASURED_ROWS];
} qk_measured_tile;

/* The most bytes that a tile takes, and those that measuring it needs for a while. */
size_t qk_largest_tile(const qk_measured_weights *w);
size_t qk_outliers_size(const qk_measured_weights *w);

/* `args` lacks only the places of the results. Those start at `to`, and it returns their end. */
char *qk_measure_tile(const qk_kernel *measure, const qk_measured_weights *w,
                      struct qk_measure_args *args, char *to, qk_measured_tile *tile);

#endif

/* The rows of a product's first operand, or the columns of its second, as kernels read them. */
#ifndef QK_MATMUL_LINES_H
#define QK_MATMUL_LINES_H

#include "core/dispatch.h"

/* `count` runs of adjacent codes. */
typedef struct qk_lines {
  const uint8_t *first;
  size_t count, stride;
} qk_lines;

typedef struct qk_line_reader {
  size_t depth; /* the codes in a line */
  size_t most_lines;
  ptrdiff_t line_step, depth_step; /* in the operand */
  const qk_kernel *gather, *flip;  /* each is NULL if the lines do not need it */
  const qk_kernel *sum;            /* NULL if their sums are not wanted */
  struct qk_row_sums_args summing;
  size_t gathered_at, flipped_at, table_at, sums_at; /* in a worker's scratch */
} qk_line_reader;

typedef struct qk_line_needs {
  size_t most_lines; /* at a time */
  size_t least_read; /* a kernel reads this many bytes of a shorter line */
  bool is_signed, has_sums;
} qk_line_needs;

/* Reserves its scratch. */
qk_line_reader qk_new_line_reader(const qkern_target *target, qkern_dtype dtype, size_t depth,
                                  ptrdiff_t line_step, ptrdiff_t depth_step, qk_line_needs needs,
                                  size_t *scratch_size);

/* Lines of the matrix at `codes`, from line `start` on. They stay where they are if they can. */
qk_lines qk_read_lines(const qk_line_reader *reader, const uint8_t *codes, size_t start,
                       size_t count, void *scratch);

/* The sums of their unsigned codes, and then zeros up to `most_lines`. NULL if none are wanted. */
const int32_t *qk_sum_lines(const qk_line_reader *reader, qk_lines lines, void *scratch);

#endif

/* The steps that run the kernels from floats to floats. core/steps.h describes their params. */
#ifndef QK_FLOAT_STEPS_H
#define QK_FLOAT_STEPS_H

#include "core/denormals.h"
#include "core/plan.h"
#include "core/steps.h"

qk_planner qk_plan_arithmetic, qk_plan_gelu, qk_plan_sigmoid;
qk_planner qk_plan_softmax_floats, qk_plan_layer_norm;
qk_planner qk_plan_multiply_matrices, qk_plan_attention;

/* ---- What attention shares with the steps that it is made of ---- */

/* Copies rows of `size` floats, `stride` bytes apart, into rows of `padded`, and fills those up. */
void qk_pad_rows(float *to, const void *from, size_t rows, size_t size, ptrdiff_t stride,
                 size_t padded, float fill);
/* The bias of a softmax that has none: zeros, and -infinity for the padding. */
void qk_fill_no_bias(float *bias, size_t size, size_t padded);

/* The kernels of a product of matrices. Its second operand is packed into panels of nr columns:
 *
 *   | row 0, columns 0 to nr | row 1 | ... | row 0, the next nr columns | row 1 | ...
 */
typedef struct qk_multiplier {
  qk_float_kernel multiply;
  const qk_kernel *copy, *transpose;
} qk_multiplier;

qk_multiplier qk_best_multiplier(const qkern_context *context);
/* In bytes. */
size_t qk_packed_floats_size(const qk_multiplier *m, size_t depth, size_t columns);
/* The columns that fill up the last panel are zeros. */
void qk_pack_floats(const qk_multiplier *m, char *packed, const char *b, const qk_matrices *strides,
                    size_t depth, size_t columns);

/* y = a @ b. The floats of a row of y or of a are adjacent. */
typedef struct qk_product {
  char *y;
  const char *a, *packed_b;
  size_t rows, depth, columns;
  ptrdiff_t y_stride, a_stride;
} qk_product;

void qk_multiply(const qk_multiplier *m, qk_product product);

/* Where the matrix with this number starts. */
static inline char *qk_nth_matrix(const void *first, const qk_matrices *strides,
                                  const size_t batches[2], size_t n) {
  ptrdiff_t inner = (ptrdiff_t)qk_take_digit(&n, batches[1]);
  return (char *)first + (ptrdiff_t)n * strides->batches[0] + inner * strides->batches[1];
}

#endif

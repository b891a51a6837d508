/* The sums of a product with very few rows or one column, from operands that stay where they are.
 */
#ifndef QK_MATMUL_THIN_H
#define QK_MATMUL_THIN_H

#include "core/plan.h"

typedef struct qk_thin_operand {
  ptrdiff_t result_step, depth_step; /* from one result to the next, and along each sum */
  int32_t zero_point;                /* as an unsigned code */
  uint8_t flip;
} qk_thin_operand;

typedef struct qk_thin_product {
  const qk_kernel *kernel; /* NULL if none suits */
  qk_thin_operand a, b;
  size_t depth;
} qk_thin_product;

/* For results that lie along this axis. */
qk_thin_product qk_plan_thin(const qkern_target *target, const qk_operands *operands,
                             qk_axis results, qk_axis depth);

/* The sums of `count` results. They need room for QK_WIDEST_VECTOR more, and the axis must have
 * that many up to the last of them, unless they are all that it has. */
void qk_sum_thin(const qk_thin_product *product, const uint8_t *a, const uint8_t *b, size_t count,
                 int32_t *sums);

#endif

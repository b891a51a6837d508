/* Moving bytes. The functions copy and transpose on the calling thread, for operators to share. */
#ifndef QK_MOVE_H
#define QK_MOVE_H

#include "core/plan.h"

/* Their params are a qk_copy_step, a qk_gather_step and a qkern_pad_params. */
qk_planner qk_plan_copy, qk_plan_gather, qk_plan_pad;

enum { QK_TRANSPOSE_BLOCK = 16 }; /* no side of a kernel's block is longer */

/* `kernel` is a QK_COPY_ROWS. Rows and size may be 0. */
void qk_copy_rows(const qk_kernel *kernel, struct qk_copy_rows_args copy);

/* y[column][row] = x[row][column]. The kernel works in whole blocks, so a matrix narrower than a
 * block is fastest when it has room round it. */
typedef struct qk_transposition {
  const uint8_t *x;
  uint8_t *y;
  size_t rows, columns, x_stride, y_stride;
  size_t x_room; /* bytes from x that may be read */
  size_t y_room; /* bytes from y that hold nothing else of value; 0 if its gaps do */
} qk_transposition;

void qk_transpose(const qk_kernel *kernel, const qk_transposition *t);

#endif

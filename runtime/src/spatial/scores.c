#include "spatial/scores.h"

#include "spatial/move.h"

enum { MATRIX_BYTES = 6144 }; /* a matrix and its results stay in the first cache */

size_t qk_arrange_scores(const qkern_context *context, qk_scores_plan *p, double cycles_each) {
  qk_along s = p->shape;
  size_t block = p->head.kernel->block, columns = s.outer * s.inner;
  p->run_length = s.inner == 1 ? s.outer : s.inner;
  if (s.depth <= QK_MOST_LINES && p->run_length >= block) {
    p->arrangement = s.inner == 1 ? QK_TRANSPOSED : QK_AS_STORED;
    p->lines = s.depth;
    p->width = qk_min(p->run_length, qk_max(1, MATRIX_BYTES / (s.depth * block)) * block);
    p->run_tasks = p->run_length / p->width;
    p->matrix_size = s.inner == 1 ? 2 * p->width * p->lines : 0;
  } else {
    p->arrangement = QK_JOINED;
    p->lines = qk_divide_up(s.depth, block);
    p->run_length = p->width = p->run_tasks = 1;
    p->matrix_size = p->lines * block;
  }
  p->matrix_size = qk_round_up(p->matrix_size, QK_WIDEST_VECTOR);
  p->mover = qk_best_kernel(qk_target(context),
                            p->arrangement == QK_TRANSPOSED ? QK_TRANSPOSE : QK_COPY_ROWS);
  qk_plan_workers(context, &p->head, (double)columns * (double)s.depth * cycles_each);
  return columns / p->run_length * p->run_tasks;
}

qk_scores qk_load_scores(const qk_scores_plan *p, const uint8_t *x, size_t task, void *scratch) {
  qk_along s = p->shape;
  size_t part = task % p->run_tasks, start = part * p->width;
  size_t columns = part + 1 < p->run_tasks ? p->width : p->run_length - start;
  size_t first = task / p->run_tasks * p->run_length + start;
  size_t offset = first / s.inner * s.depth * s.inner + first % s.inner;
  if (p->arrangement == QK_AS_STORED)
    return (qk_scores){x + offset, columns, s.inner, first, offset};
  if (p->arrangement == QK_TRANSPOSED) {
    qk_transpose(p->mover, &(qk_transposition){x + offset, scratch, columns, s.depth, s.depth,
                                               columns, s.outer * s.depth - offset, 0});
  } else {
    columns = p->head.kernel->block;
    qk_copy_rows(p->mover, (struct qk_copy_rows_args){x + offset, scratch, s.depth, 1,
                                                      (ptrdiff_t)s.inner, 1});
    memset(qk_at(scratch, s.depth), p->flip, p->lines * columns - s.depth);
  }
  return (qk_scores){scratch, columns, columns, first, offset};
}

void qk_store_scores(const qk_scores_plan *p, const qk_scores *m, const uint8_t *results,
                     uint8_t *y) {
  qk_along s = p->shape;
  size_t size = m->columns * s.depth;
  if (p->arrangement == QK_TRANSPOSED)
    qk_transpose(p->mover, &(qk_transposition){results, y + m->offset, s.depth, m->columns,
                                               m->columns, s.depth, size, size});
  else
    qk_copy_rows(p->mover, (struct qk_copy_rows_args){results, y + m->offset, s.depth, 1, 1,
                                                      (ptrdiff_t)s.inner});
}

/* Products of float32 matrices, in batches. The second operand is packed by the task that uses it.
 */
#include "floats/float_steps.h"

enum {
  PACKED_BYTES = 24 << 10, /* which every tile of rows reads again, from the first cache */
  ROWS_BYTES = 256 << 10,  /* which the next task may find in the second */
  LEAST_ROWS = 256,        /* so that packing takes little of a task's time */
  TASKS_PER_WORKER = 4,
};

qk_multiplier qk_best_multiplier(const qkern_context *context) {
  return (qk_multiplier){qk_best_float_kernel(context, QK_FLOAT_GEMM),
                         qk_best_kernel(qk_target(context), QK_COPY_ROWS),
                         qk_best_kernel(qk_target(context), QK_FLOAT_TRANSPOSE)};
}

size_t qk_packed_floats_size(const qk_multiplier *m, size_t depth, size_t columns) {
  return qk_mul(qk_mul(depth, 4), qk_round_up(columns, m->multiply.kernel->nr));
}

static void pack_panel(const qk_multiplier *m, uint8_t *panel, const uint8_t *b,
                       const qk_matrices *strides, size_t depth, size_t width) {
  ptrdiff_t line = 4 * m->multiply.kernel->nr, down = strides->row, across = strides->column;
  if (across == 4) {
    qk_call(m->copy, &(struct qk_copy_rows_args){b, panel, depth, 4 * width, down, line});
    return;
  }
  /* Whole blocks are transposed, and the rest is copied a float at a time. */
  size_t block_columns = width - width % m->transpose->mr;
  size_t block_rows = down == 4 && block_columns ? depth - depth % m->transpose->nr : 0;
  if (block_rows)
    qk_call(m->transpose, &(struct qk_transpose_words_args){b, panel, block_columns, block_rows,
                                                            across, (size_t)line});
  for (ptrdiff_t column = 0; column < (ptrdiff_t)width; column++) {
    ptrdiff_t row = (size_t)column < block_columns ? (ptrdiff_t)block_rows : 0;
    if ((size_t)row < depth)
      qk_call(m->copy, &(struct qk_copy_rows_args){b + row * down + column * across,
                                                   panel + row * line + 4 * column,
                                                   depth - (size_t)row, 4, down, line});
  }
}

void qk_pack_floats(const qk_multiplier *m, char *packed, const char *b, const qk_matrices *strides,
                    size_t depth, size_t columns) {
  size_t nr = m->multiply.kernel->nr, panel_size = qk_packed_floats_size(m, depth, nr);
  for (size_t first = 0; first < columns; first += nr, packed += panel_size) {
    if (columns - first < nr) memset(packed, 0, panel_size);
    pack_panel(m, (uint8_t *)packed, (const uint8_t *)b + (ptrdiff_t)first * strides->column,
               strides, depth, qk_min(nr, columns - first));
  }
}

void qk_multiply(const qk_multiplier *m, qk_product p) {
  size_t mr = m->multiply.kernel->mr;
  struct qk_gemm_args args = {.n = p.columns,
                              .k = 4 * p.depth,
                              .a_stride = (size_t)p.a_stride,
                              .weights = (const int8_t *)p.packed_b,
                              .c_stride = (size_t)p.y_stride};
  for (size_t row = 0; row < p.rows; row += mr) {
    args.m = qk_min(mr, p.rows - row);
    args.a = (const uint8_t *)p.a + (ptrdiff_t)row * p.a_stride;
    args.c = p.y + (ptrdiff_t)row * p.y_stride;
    qk_call_floats(&m->multiply, &args);
  }
}

typedef struct {
  qk_plan head;
  qk_multiply_matrices_step step;
  qk_multiplier multiplier;
  size_t task_rows, task_columns, row_parts, column_parts;
} product_plan;

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const product_plan *p = plan;
  const qk_multiply_matrices_step *s = &p->step;
  size_t column = qk_take_digit(&task, p->column_parts) * p->task_columns;
  size_t row = qk_take_digit(&task, p->row_parts) * p->task_rows;
  size_t columns = qk_min(p->task_columns, s->columns - column);
  const char *b = qk_nth_matrix(run->other, &s->b, s->batches, task);
  qk_pack_floats(&p->multiplier, scratch, b + (ptrdiff_t)column * s->b.column, &s->b, s->depth,
                 columns);
  char *y = qk_nth_matrix(run->y, &s->y, s->batches, task) + (ptrdiff_t)row * s->y.row + 4 * column;
  const char *a = qk_nth_matrix(run->x, &s->a, s->batches, task) + (ptrdiff_t)row * s->a.row;
  qk_multiply(&p->multiplier, (qk_product){y, a, scratch, qk_min(p->task_rows, s->rows - row),
                                           s->depth, columns, s->y.row, s->a.row});
}

qkern_status qk_plan_multiply_matrices(const qkern_context *context, const qk_operands *o,
                                       qk_plan **plan) {
  const qk_multiply_matrices_step *s = o->params;
  size_t batches = s->batches[0] * s->batches[1];
  QK_REQUIRE(s->depth, "the depth is 0");
  if (!batches || !s->rows || !s->columns) return QKERN_OK;
  product_plan *p = qk_new_plan(sizeof *p, plan);
  if (!p) return qk_no_memory();
  p->step = *s;
  p->multiplier = qk_best_multiplier(context);
  const qk_kernel *kernel = p->head.kernel = p->multiplier.multiply.kernel;
  double each_row = (double)batches * (double)s->depth * (double)s->columns;
  size_t workers = qk_plan_workers(context, *plan, each_row * ((double)s->rows / 12 + 0.5));
  size_t parts_wanted = workers > 1 ? qk_divide_up(workers * TASKS_PER_WORKER, batches) : 1;

  size_t panels = qk_divide_up(s->columns, kernel->nr);
  size_t most_panels = PACKED_BYTES / qk_packed_floats_size(&p->multiplier, s->depth, 1);
  p->task_columns = kernel->nr * qk_even_part(panels, qk_min(most_panels, panels / parts_wanted));
  p->column_parts = qk_divide_up(s->columns, p->task_columns);
  size_t most_rows = qk_min(qk_max(LEAST_ROWS, ROWS_BYTES / 4 / s->depth),
                            qk_divide_up(s->rows, qk_divide_up(parts_wanted, p->column_parts)));
  p->task_rows = qk_round_up(qk_even_part(s->rows, most_rows), kernel->mr);
  p->row_parts = qk_divide_up(s->rows, p->task_rows);
  qk_plan_tasks(*plan, run_task, batches * p->row_parts * p->column_parts,
                qk_packed_floats_size(&p->multiplier, s->depth, p->task_columns));
  return QKERN_OK;
}

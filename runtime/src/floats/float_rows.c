/* Softmax and layer normalization of float32. Their kernels take rows of whole blocks, so other
 * rows are padded in the scratch, a few at a time. */
#include "floats/constants.h"
#include "floats/float_steps.h"

enum { STAGED_FLOATS = 2048, TASKS_PER_WORKER = 4 };

void qk_pad_rows(float *to, const void *from, size_t rows, size_t size, ptrdiff_t stride,
                 size_t padded, float fill) {
  for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++, to += padded) {
    memcpy(to, (const char *)from + row * stride, size * sizeof *to);
    for (size_t i = size; i < padded; i++) to[i] = fill;
  }
}

void qk_fill_no_bias(float *bias, size_t size, size_t padded) {
  for (size_t i = 0; i < padded; i++) bias[i] = i < size ? 0 : -INFINITY;
}

/* A worker's scratch has two padded rows for the operator's own use, and then the staged ones. */
typedef struct {
  qk_plan head;
  qk_rows_step step;
  qk_float_kernel kernel;
  size_t padded, task_rows, staged_rows;
} rows_plan;

/* Where a kernel's arguments keep what differs from call to call. */
typedef struct {
  const void *args;
  size_t *rows;
  float **y;
  const float **x;
} row_arguments;

static void run_rows(const rows_plan *p, const qk_run *run, size_t task, float *scratch,
                     row_arguments a) {
  size_t size = p->step.size, padded = p->padded, first = task * p->task_rows;
  size_t end = qk_min(p->step.rows, first + p->task_rows);
  float *staged_x = scratch + 2 * padded, *staged_y = staged_x + p->staged_rows * padded;
  for (size_t row = first; row < end; row += *a.rows) {
    const float *x = (const float *)run->x + row * size;
    float *y = (float *)run->y + row * size;
    bool is_staged = p->staged_rows;
    *a.rows = is_staged ? qk_min(p->staged_rows, end - row) : end - row;
    *a.x = is_staged ? staged_x : x, *a.y = is_staged ? staged_y : y;
    if (is_staged) qk_pad_rows(staged_x, x, *a.rows, size, 4 * (ptrdiff_t)size, padded, 0);
    qk_call_floats(&p->kernel, a.args);
    if (is_staged) qk_pad_rows(y, staged_y, *a.rows, size, 4 * (ptrdiff_t)padded, size, 0);
  }
}

static void softmax_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const rows_plan *p = plan;
  struct qk_softmax_floats_args args = {
      .size = p->padded, .bias = scratch, .scale = 1, .nan = QK_ONE_NAN, QK_SOFTMAX_CONSTANTS};
  qk_fill_no_bias(scratch, p->step.size, p->padded);
  run_rows(p, run, task, scratch, (row_arguments){&args, &args.rows, &args.y, &args.x});
}

static void layer_norm_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const rows_plan *p = plan;
  size_t size = p->step.size, block = p->kernel.kernel->block;
  float *gain = scratch, *offset = gain + p->padded;
  struct qk_layer_norm_args args = {.size = p->padded,
                                    .gain = gain,
                                    .offset = offset,
                                    .count = (float)size,
                                    .epsilon = p->step.epsilon,
                                    .nan = QK_ONE_NAN,
                                    .one = 1};
  memset(args.keep, 0xFF, (size + block - p->padded) * sizeof *args.keep);
  qk_pad_rows(gain, run->other, 1, size, 0, p->padded, 0);
  qk_pad_rows(offset, run->more[0], 1, size, 0, p->padded, 0);
  run_rows(p, run, task, scratch, (row_arguments){&args, &args.rows, &args.y, &args.x});
}

static qkern_status plan_rows(const qkern_context *context, const qk_rows_step *step, qk_role role,
                              qk_task task, qk_plan **plan) {
  if (!step->rows || !step->size) return QKERN_OK;
  rows_plan *p = qk_new_plan(sizeof *p, plan);
  if (!p) return qk_no_memory();
  p->step = *step;
  p->kernel = qk_best_float_kernel(context, role);
  p->head.kernel = p->kernel.kernel;
  p->padded = qk_round_up(step->size, p->kernel.kernel->block);
  p->staged_rows = p->padded > step->size ? qk_divide_up(STAGED_FLOATS, p->padded) : 0;
  size_t workers = qk_plan_workers(context, *plan, (double)step->rows * ((double)p->padded + 100));
  p->task_rows = qk_divide_up(step->rows, workers > 1 ? workers * TASKS_PER_WORKER : 1);
  qk_plan_tasks(*plan, task, qk_divide_up(step->rows, p->task_rows),
                qk_mul(2 + 2 * p->staged_rows, qk_mul(p->padded, 4)));
  return QKERN_OK;
}

qkern_status qk_plan_softmax_floats(const qkern_context *context, const qk_operands *o,
                                    qk_plan **plan) {
  return plan_rows(context, o->params, QK_FLOAT_SOFTMAX, softmax_task, plan);
}

qkern_status qk_plan_layer_norm(const qkern_context *context, const qk_operands *o,
                                qk_plan **plan) {
  return plan_rows(context, o->params, QK_FLOAT_LAYER_NORM, layer_norm_task, plan);
}

/* Concatenation. Everything outside the axis is rows, and each input is some columns of y. */
#include "elementwise/map.h"
#include "elementwise/pattern.h"
#include "spatial/move.h"

enum { RANK = 4, TASK_BYTES = 16 << 10, CYCLES_TO_COPY_A_ROW = 2 };

typedef struct {
  size_t first, width; /* its columns of y */
  bool requantized;
  qk_plan *pattern; /* for short rows, or NULL */
  uint8_t table[256];
} part;

/* A run's x is the array of tensors, of which it reads only the data. */
typedef struct {
  qk_plan head;
  const qk_kernel *lookup;
  size_t count, rows, width, rows_per_task, spans;
  part parts[];
} joining;

/* The last part that starts at or before this column. */
static size_t part_at(const joining *job, size_t column) {
  size_t low = 0;
  for (size_t high = job->count; high - low > 1;) {
    size_t middle = low + (high - low) / 2;
    *(job->parts[middle].first <= column ? &low : &high) = middle;
  }
  return low;
}

/* A task is some whole rows, or a span of one long row. */
static void join_task(const void *plan, const qk_run *run, size_t index, void *scratch) {
  const joining *job = plan;
  const qkern_tensor *inputs = run->x;
  size_t row = index / job->spans * job->rows_per_task, column = index % job->spans * TASK_BYTES;
  size_t rows = qk_min(job->rows_per_task, job->rows - row);
  size_t end = qk_min(job->width, column + TASK_BYTES);
  for (size_t i = part_at(job, column), size; column < end; i++, column += size) {
    const part *p = &job->parts[i];
    if (!(size = qk_min(end, p->first + p->width) - column)) continue;
    const uint8_t *x = qk_at(inputs[i].data, row * p->width + column - p->first);
    uint8_t *y = qk_at(run->y, row * job->width + column);
    if (p->requantized) {
      struct qk_lookup_args args = {rows * size, rows == 1 ? y : scratch, x, p->table};
      qk_map_to_codes(job->lookup, &args, sizeof args, 1);
      if (rows == 1) continue;
      x = scratch;
    }
    if (qk_run_pattern(p->pattern, x, y - p->first, rows)) continue;
    qk_copy_rows(job->head.kernel, (struct qk_copy_rows_args){x, y, rows, size, (ptrdiff_t)p->width,
                                                              (ptrdiff_t)job->width});
  }
}

static void fill_table(uint8_t *table, const qkern_tensor *x, const qkern_tensor *y) {
  uint8_t flip = qk_flip(y->dtype);
  for (int code = 0; code < 256; code++)
    table[code ^ flip] = qk_quantize(y, (float)(code - qk_unsigned_zero(x)) * x->scale) ^ flip;
}

static size_t size_along(const qkern_tensor *t, size_t axis) {
  return (size_t[RANK]){t->batch, t->height, t->width, t->channels}[axis];
}

static qkern_status check(const qkern_tensor *inputs, size_t count, size_t axis,
                          const qkern_tensor *y) {
  QK_REQUIRE(inputs && count, "inputs must hold at least one tensor");
  QK_REQUIRE(axis < RANK, "axis is %zu; it must be from 0 to %d", axis, RANK - 1);
  QK_TRY(qk_check_codes("y", y));
  size_t total = 0;
  for (size_t i = 0; i < count; i++) {
    QK_TRY(qk_check_codes("an input", &inputs[i]));
    QK_REQUIRE(inputs[i].dtype == y->dtype, "inputs[%zu] must have the dtype of y", i);
    for (size_t d = 0; d < RANK; d++)
      QK_REQUIRE(d == axis || size_along(&inputs[i], d) == size_along(y, d),
                 "axis %zu of inputs[%zu] is %zu; it must be %zu, as in y", d, i,
                 size_along(&inputs[i], d), size_along(y, d));
    total = qk_add(total, size_along(&inputs[i], axis));
  }
  QK_REQUIRE(total == size_along(y, axis), "axis %zu of y is %zu; the inputs add up to %zu", axis,
             size_along(y, axis), total);
  return QKERN_OK;
}

static ptrdiff_t source_of(const void *subject, size_t column) {
  const part *p = subject;
  return column - p->first < p->width ? (ptrdiff_t)(column - p->first) : QK_FILLED;
}

static qkern_status prefer_pattern(const qkern_context *context, joining *job, part *p) {
  if (!p->width || p->width == job->width) return QKERN_OK;
  qk_repeats rows = {.turns = job->rows,
                     .elements = job->width,
                     .unit = 1,
                     .x_step = (ptrdiff_t)p->width,
                     .source_of = source_of,
                     .subject = p,
                     .keeps = p->first > 0,
                     .rival = QK_COPY_ROWS,
                     .cycles = CYCLES_TO_COPY_A_ROW * (double)job->rows};
  return qk_adopt_alternative(&job->head, &p->pattern,
                              qk_prefer_pattern(context, &rows, &p->pattern));
}

static qkern_status plan_concat(const qkern_context *context, const qkern_tensor *inputs,
                                size_t count, size_t axis, const qkern_tensor *y, qk_plan **plan) {
  if (!qk_elements(y)) return QKERN_OK;
  joining *job = qk_new_plan(qk_add(sizeof *job, qk_mul(count, sizeof(part))), plan);
  if (!job) return qk_no_memory();
  job->head.kernel = qk_best_kernel(qk_target(context), QK_COPY_ROWS);
  job->lookup = qk_best_kernel(qk_target(context), QK_LOOKUP);
  job->count = count, job->rows = 1;
  for (size_t d = 0; d < axis; d++) job->rows *= size_along(y, d);

  double cycles = 0;
  size_t scratch = 0;
  for (size_t i = 0; i < count; i++) {
    const qkern_tensor *x = &inputs[i];
    part *p = &job->parts[i];
    p->first = job->width;
    job->width += p->width = qk_elements(x) / job->rows;
    p->requantized = x->scale != y->scale || x->zero_point != y->zero_point;
    cycles += (double)qk_elements(x) * (p->requantized ? 0.5 : 0.1);
    if (!p->requantized) continue;
    if (i && x->scale == x[-1].scale && x->zero_point == x[-1].zero_point)
      memcpy(p->table, p[-1].table, sizeof p->table);
    else
      fill_table(p->table, x, y);
    scratch = TASK_BYTES;
  }
  for (size_t i = 0; i < count; i++) QK_TRY(prefer_pattern(context, job, &job->parts[i]));
  job->rows_per_task = qk_max(1, TASK_BYTES / job->width);
  job->spans = qk_divide_up(job->width, TASK_BYTES);
  qk_plan_workers(context, *plan, cycles);
  qk_plan_tasks(*plan, join_task, qk_divide_up(job->rows, job->rows_per_task) * job->spans,
                scratch);
  return QKERN_OK;
}

qkern_status qkern_concat(const qkern_context *context, const qkern_tensor *inputs, size_t count,
                          size_t axis, const qkern_tensor *y) {
  QK_IN_DEFAULT_FLOAT_MODE(qkern_concat(context, inputs, count, axis, y));
  QK_TRY(check(inputs, count, axis, y));
  qk_plan *plan = NULL;
  qkern_status status = plan_concat(context, inputs, count, axis, y, &plan);
  return qk_use_up(plan, &(qk_run){.context = context, .y = y->data, .x = inputs}, status);
}

/* The range of floats, from which a scale is chosen. */
#include "floats/quantize.h"

#define SIGN 0x80000000u
#define INFINITE 0x7F800000u
#define CYCLES_PER_FLOAT 0.15

enum { LONG_RUN = 256, ROWS_IN_CACHE = 256 };

/* Neither has its sign, and SSE2 compares only signed numbers. */
static uint32_t larger(uint32_t a, uint32_t b) { return (int32_t)a > (int32_t)b ? a : b; }

static void join(qk_span *span, qk_span other) {
  *span = (qk_span){larger(span->below, other.below), larger(span->above, other.above)};
}

static uint32_t bits_of(const float *value) {
  uint32_t bits;
  memcpy(&bits, value, 4);
  return bits;
}

static qk_span span_of_float(const float *value) {
  uint32_t bits = bits_of(value);
  return bits & SIGN ? (qk_span){bits & ~SIGN, 0} : (qk_span){0, bits};
}

bool qk_span_bounds(qk_span span, float *low, float *high) {
  memcpy(low, &span.below, 4);
  memcpy(high, &span.above, 4);
  *low = 0 - *low;
  return span.below < INFINITE && span.above < INFINITE;
}

/* What the kernel found in each of its kr columns. */
typedef struct {
  float low[QK_MAP_LARGEST_BLOCK], high[QK_MAP_LARGEST_BLOCK];
} columns;

static void scan_columns(const qk_kernel *range, const float *x, size_t rows, size_t stride,
                         columns *found) {
  qk_call(range, &(struct qk_range_args){x, rows, 4 * stride, found->low, found->high});
}

static qk_span span_of_column(const columns *found, size_t i) {
  return (qk_span){bits_of(&found->low[i]) & ~SIGN, bits_of(&found->high[i]) & ~SIGN};
}

void qk_scan(const qk_kernel *range, const float *x, size_t count, qk_span *span) {
  size_t width = range->block, rows = count / width;
  qk_span total = *span;
  if (rows) {
    columns found;
    scan_columns(range, x, rows, width, &found);
    for (size_t i = 0; i < width; i++) join(&total, span_of_column(&found, i));
  }
  for (size_t i = rows * width; i < count; i++) join(&total, span_of_float(x + i));
  *span = total;
}

qk_span qk_joined_span(const qk_span *spans, size_t count) {
  qk_span total = {0, 0};
  for (size_t i = 0; i < count; i++) join(&total, spans[i]);
  return total;
}

/* x is [outer][length][inner]. The scratch has a span for each index of the length, or without an
 * axis, one for each task. */
typedef struct {
  qk_plan head;
  size_t count, length, inner;
  size_t part;   /* a task takes this many floats, or indices */
  size_t joined; /* spans for each result */
} scan_plan;

static void scan_part(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const scan_plan *s = plan;
  size_t start = task * s->part;
  (void)scratch;
  qk_scan(s->head.kernel, (const float *)run->x + start, qk_min(s->part, s->count - start),
          (qk_span *)run->scratch + task);
}

static void scan_runs(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const scan_plan *s = plan;
  (void)scratch;
  for (size_t i = task * s->part; i < qk_min(s->length, (task + 1) * s->part); i++)
    for (size_t at = i * s->inner; at < s->count; at += s->length * s->inner)
      qk_scan(s->head.kernel, (const float *)run->x + at, s->inner, (qk_span *)run->scratch + i);
}

/* Short runs are scanned downwards: floats a whole period apart belong to the same index. */
static void scan_periods(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const scan_plan *s = plan;
  const qk_kernel *range = s->head.kernel;
  const float *x = run->x;
  qk_span *spans = (qk_span *)run->scratch;
  size_t width = range->block, period = s->length * s->inner;
  size_t stride = period * qk_max(1, width / period);
  size_t reach = qk_round_up(stride, width);
  size_t rows = s->count < reach ? 0 : (s->count - reach) / stride + 1;
  (void)task, (void)scratch;
  for (size_t row = 0; row < rows; row += ROWS_IN_CACHE)
    for (size_t column = 0; column < stride; column += width) {
      columns found;
      scan_columns(range, x + row * stride + column, qk_min(ROWS_IN_CACHE, rows - row), stride,
                   &found);
      for (size_t i = 0; i < width; i++)
        join(&spans[(column + i) % period / s->inner], span_of_column(&found, i));
    }
  for (size_t at = rows * stride; at < s->count; at += s->inner)
    qk_scan(range, x + at, s->inner, &spans[at % period / s->inner]);
}

static qkern_status run_scan(const void *plan, const qk_run *run) {
  const scan_plan *s = plan;
  const qk_span *spans = memset(run->scratch, 0, s->head.scratch_size);
  float *low = run->y, *high = run->other;
  qk_run_tasks(plan, s->head.task, run);
  for (size_t i = 0; i < s->length; i++)
    if (!qk_span_bounds(qk_joined_span(spans + i, s->joined), low + i, high + i))
      return qk_not_finite();
  return QKERN_OK;
}

qkern_status qk_plan_range(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qkern_per_axis *per_axis = o->params;
  QK_TRY(qk_check_floats("x", o->x));
  QK_REQUIRE(o->y->data && o->other->data, "low or high is NULL");
  if (per_axis) QK_TRY(qk_check_dimension(per_axis));
  qk_array x = qk_array_of(o->x);
  size_t length = per_axis ? x.shape[per_axis->dimension] : 1;
  if (!length) return QKERN_OK;
  scan_plan *s = qk_new_plan(sizeof *s, plan);
  if (!s) return qk_no_memory();
  s->head.run = run_scan;
  s->head.kernel = qk_best_kernel(qk_target(context), QK_RANGE);
  s->count = qk_elements(o->x), s->length = length, s->inner = s->joined = 1;
  size_t workers = qk_plan_workers(context, *plan, CYCLES_PER_FLOAT * (double)s->count);
  if (!per_axis) {
    s->part = qk_round_up(s->count / workers + 1, QK_MAP_LARGEST_BLOCK);
    s->joined = workers;
    qk_plan_tasks(*plan, scan_part, qk_divide_up(s->count, s->part), 0);
  } else if (s->count) {
    for (size_t d = per_axis->dimension + 1; d < QK_MAP_RANK; d++) s->inner *= x.shape[d];
    bool downwards = s->inner < LONG_RUN && s->count > length * s->inner;
    s->part = downwards ? length : qk_divide_up(length, workers);
    qk_plan_tasks(*plan, downwards ? scan_periods : scan_runs, qk_divide_up(length, s->part), 0);
  }
  s->head.scratch_size = qk_mul(length, s->joined * sizeof(qk_span));
  return QKERN_OK;
}

qkern_status qkern_range(const qkern_context *context, const qkern_tensor *x,
                         const qkern_per_axis *per_axis, float *low, float *high) {
  const qkern_tensor lows = {.data = low}, highs = {.data = high};
  return qk_run_once(context, qk_plan_range, &(qk_operands){&lows, x, &highs, per_axis});
}

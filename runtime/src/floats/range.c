/* The range of floats, from which a scale is chosen. */
#include "core/parallel.h"
#include "floats/quantize.h"

#define SIGN 0x80000000u
#define INFINITE 0x7F800000u
#define CYCLES_PER_FLOAT 0.15

enum { MOST_PARTS = 64, LONG_RUN = 256, ROWS_IN_CACHE = 256 };

static uint32_t larger(uint32_t a, uint32_t b) { return a > b ? a : b; }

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
  size_t width = range->kr, rows = count / width;
  qk_span total = *span;
  if (rows) {
    columns found;
    scan_columns(range, x, rows, width, &found);
    for (size_t i = 0; i < width; i++) join(&total, span_of_column(&found, i));
  }
  for (size_t i = rows * width; i < count; i++) join(&total, span_of_float(x + i));
  *span = total;
}

/* x is [outer][length][inner], and there is a span for each index of the length. */
typedef struct {
  const qk_kernel *range;
  const float *x;
  size_t count, length, inner;
  size_t part; /* a task takes this many floats, or indices */
  qk_span *spans;
} scan_job;

static void scan_part(const void *job, size_t task, void *scratch) {
  const scan_job *s = job;
  size_t start = task * s->part;
  (void)scratch;
  qk_scan(s->range, s->x + start, qk_min(s->part, s->count - start), &s->spans[task]);
}

qkern_status qk_scan_tensor(const qkern_context *context, const qkern_tensor *x, qk_span *span) {
  qk_span spans[MOST_PARTS] = {{0, 0}};
  scan_job s = {qk_best_kernel(qk_target(context), QK_RANGE), x->data, qk_elements(x),
                .spans = spans};
  size_t workers = qk_min(MOST_PARTS, qk_workers(context, CYCLES_PER_FLOAT * (double)s.count));
  s.part = qk_round_up(s.count / workers + 1, QK_MAP_LARGEST_BLOCK);
  QK_TRY(qk_parallel(context, workers, qk_divide_up(s.count, s.part), 0, scan_part, &s));
  *span = spans[0];
  for (size_t i = 1; i < workers; i++) join(span, spans[i]);
  return QKERN_OK;
}

static void scan_runs(const void *job, size_t task, void *scratch) {
  const scan_job *s = job;
  (void)scratch;
  for (size_t i = task * s->part; i < qk_min(s->length, (task + 1) * s->part); i++)
    for (size_t at = i * s->inner; at < s->count; at += s->length * s->inner)
      qk_scan(s->range, s->x + at, s->inner, &s->spans[i]);
}

/* Short runs are scanned downwards: floats a whole period apart belong to the same index. */
static void scan_periods(const scan_job *s) {
  size_t width = s->range->kr, period = s->length * s->inner;
  size_t stride = period * qk_max(1, width / period);
  size_t reach = qk_round_up(stride, width);
  size_t rows = s->count < reach ? 0 : (s->count - reach) / stride + 1;
  for (size_t row = 0; row < rows; row += ROWS_IN_CACHE)
    for (size_t column = 0; column < stride; column += width) {
      columns found;
      scan_columns(s->range, s->x + row * stride + column, qk_min(ROWS_IN_CACHE, rows - row),
                   stride, &found);
      for (size_t i = 0; i < width; i++)
        join(&s->spans[(column + i) % period / s->inner], span_of_column(&found, i));
    }
  for (size_t at = rows * stride; at < s->count; at += s->inner)
    qk_scan(s->range, s->x + at, s->inner, &s->spans[at % period / s->inner]);
}

static qkern_status scan_axis(const qkern_context *context, scan_job *s) {
  memset(s->spans, 0, s->length * sizeof *s->spans);
  if (s->count == 0) return QKERN_OK;
  if (s->inner < LONG_RUN && s->count > s->length * s->inner) {
    scan_periods(s);
    return QKERN_OK;
  }
  size_t workers = qk_workers(context, CYCLES_PER_FLOAT * (double)s->count);
  s->part = qk_divide_up(s->length, workers);
  return qk_parallel(context, workers, qk_divide_up(s->length, s->part), 0, scan_runs, s);
}

qkern_status qkern_range(const qkern_context *context, const qkern_tensor *x,
                         const qkern_per_axis *per_axis, float *low, float *high) {
  QK_IN_DEFAULT_FLOAT_MODE(qkern_range(context, x, per_axis, low, high));
  QK_TRY(qk_check_floats("x", x));
  QK_REQUIRE(low && high, "low or high is NULL");
  if (!per_axis) {
    qk_span span;
    QK_TRY(qk_scan_tensor(context, x, &span));
    return qk_span_bounds(span, low, high) ? QKERN_OK : qk_not_finite();
  }
  QK_TRY(qk_check_dimension(per_axis));
  qk_array array = qk_array_of(x);
  scan_job s = {qk_best_kernel(qk_target(context), QK_RANGE), x->data, qk_elements(x),
                .length = array.shape[per_axis->dimension], .inner = 1};
  for (size_t d = per_axis->dimension + 1; d < QK_MAP_RANK; d++) s.inner *= array.shape[d];
  if (!(s.spans = qk_allocate(qk_mul(s.length, sizeof *s.spans)))) return qk_no_memory();
  qkern_status status = scan_axis(context, &s);
  for (size_t i = 0; i < s.length && status == QKERN_OK; i++)
    if (!qk_span_bounds(s.spans[i], &low[i], &high[i])) status = qk_not_finite();
  qk_release(s.spans);
  return status;
}

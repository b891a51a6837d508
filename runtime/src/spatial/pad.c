/* Padding in any number of dimensions. The innermost two are copied as rectangles. */
#include "spatial/move.h"
#include "core/tensor.h"
#include "elementwise/pattern.h"

enum {
  MOST_AXES = 64,
  TASK_BYTES = 16 << 10,
  SHORT_ROW = 256 /* shorter rows are filled whole and then overwritten, to save calls */
};

typedef struct {
  qk_plan head;
  size_t rank, unit;          /* a column is `unit` bytes */
  size_t rows, rows_per_task; /* of y, over all of its outer axes */
  int32_t mode;
  uint8_t fill;
  qkern_pad_axis axes[]; /* the last two are the rows and the columns */
} padding;

/* Outputs along one axis that are constant, or come from inputs `step` apart. */
typedef struct {
  size_t count, source;
  ptrdiff_t step;
  bool constant;
} stretch;

static size_t padded_size(const qkern_pad_axis *axis) {
  return axis->size + (size_t)axis->before + (size_t)axis->after;
}

static stretch stretch_at(const qkern_pad_axis *axis, int32_t mode, size_t output, size_t end) {
  ptrdiff_t at = (ptrdiff_t)output - axis->before, last = (ptrdiff_t)axis->size - 1;
  size_t count = end - output;
  if (at <= last) count = qk_min(count, (size_t)(at < 0 ? -at : last + 1 - at));
  if (at >= 0 && at <= last) return (stretch){count, (size_t)at, 1, false};
  ptrdiff_t edge = at < 0 ? 0 : last;
  if (mode == QKERN_PAD_REFLECT) return (stretch){count, (size_t)(edge - (at - edge)), -1, false};
  return (stretch){count, (size_t)edge, 0, mode == QKERN_PAD_CONSTANT};
}

/* `rows` describes whole rows, but for their size. */
static void pad_rows(const padding *job, struct qk_copy_rows_args rows) {
  const qkern_pad_axis *axis = &job->axes[job->rank - 1];
  size_t width = padded_size(axis), unit = job->unit;
  bool prefilled = job->mode == QKERN_PAD_CONSTANT && rows.y_stride < SHORT_ROW;
  if (prefilled) memset(rows.y, job->fill, rows.rows * (size_t)rows.y_stride);
  stretch s;
  for (size_t column = 0; column < width; column += s.count) {
    s = stretch_at(axis, job->mode, column, width);
    struct qk_copy_rows_args part = rows;
    part.y += column * unit;
    if (s.constant) {
      for (size_t row = 0; !prefilled && row < rows.rows; row++)
        memset(part.y + row * (size_t)rows.y_stride, job->fill, s.count * unit);
      continue;
    }
    part.x += s.source * unit;
    part.size = s.step == 1 ? s.count * unit : unit;
    /* A border is copied along its longer side, once for each step along the other. */
    size_t copies = s.step == 1 ? 1 : s.count;
    ptrdiff_t x_step = s.step * (ptrdiff_t)unit, y_step = (ptrdiff_t)unit;
    if (copies > rows.rows) {
      part.rows = copies, part.x_stride = x_step, part.y_stride = y_step;
      copies = rows.rows, x_step = rows.x_stride, y_step = rows.y_stride;
    }
    for (ptrdiff_t i = 0; i < (ptrdiff_t)copies; i++) {
      struct qk_copy_rows_args copy = part;
      copy.x += i * x_step, copy.y += i * y_step;
      qk_copy_rows(job->head.kernel, copy);
    }
  }
}

/* Finds what in x lies behind an index into the first `rank` axes of y. False if it is constant. */
static bool find_source(const padding *job, size_t rank, size_t index, size_t *source) {
  *source = 0;
  for (size_t i = rank, step = 1; i-- > 0; step *= job->axes[i].size) {
    size_t size = padded_size(&job->axes[i]);
    stretch s = stretch_at(&job->axes[i], job->mode, index % size, size);
    if (s.constant) return false;
    *source += s.source * step;
    index /= size;
  }
  return true;
}

static void pad_task(const void *plan, const qk_run *run, size_t index, void *scratch) {
  (void)scratch;
  const padding *job = plan;
  const qkern_pad_axis *down = &job->axes[job->rank - 2], *across = down + 1;
  size_t height = padded_size(down), x_line = across->size * job->unit;
  size_t y_line = padded_size(across) * job->unit, row = index * job->rows_per_task;
  for (size_t end = qk_min(job->rows, row + job->rows_per_task), plane; row < end;) {
    bool inside = find_source(job, job->rank - 2, row / height, &plane);
    size_t at = row % height, stop = qk_min(height, at + (end - row));
    for (stretch s; at < stop; at += s.count, row += s.count) {
      s = stretch_at(down, job->mode, at, stop);
      uint8_t *y = qk_at(run->y, row * y_line);
      if (!inside || s.constant) {
        memset(y, job->fill, s.count * y_line);
        continue;
      }
      const uint8_t *x = qk_at(run->x, (plane * down->size + s.source) * x_line);
      pad_rows(job, (struct qk_copy_rows_args){x, y, s.count, 0, s.step * (ptrdiff_t)x_line,
                                               (ptrdiff_t)y_line});
    }
  }
}

static qkern_status check_axis(size_t index, const qkern_pad_axis *axis, int32_t mode) {
  const ptrdiff_t most = QK_MAX_SIZE / 2, before = axis->before, after = axis->after;
  QK_REQUIRE(axis->size <= (size_t)most && before >= -most && before <= most && after >= -most &&
                 after <= most,
             "axis %zu, or its padding, is too large", index);
  ptrdiff_t size = (ptrdiff_t)axis->size, larger = before > after ? before : after;
  QK_REQUIRE(size + before + after >= 0, "axis %zu is padded by %td and %td, but has only %td",
             index, before, after, size);
  QK_REQUIRE(mode != QKERN_PAD_REFLECT || larger <= 0 || larger < size,
             "axis %zu is reflected by %td; that must be less than its size, %td", index, larger,
             size);
  QK_REQUIRE(mode != QKERN_PAD_REPLICATE || larger <= 0 || size,
             "axis %zu is empty, so it has nothing to replicate", index);
  return QKERN_OK;
}

static qkern_status check(const qkern_pad_params *p, const qkern_tensor *x, const qkern_tensor *y) {
  QK_REQUIRE(p, "params is NULL");
  QK_TRY(qk_check_codes("x", x));
  QK_TRY(qk_check_codes("y", y));
  QK_REQUIRE(y->dtype == x->dtype && y->scale == x->scale && y->zero_point == x->zero_point,
             "y must have the dtype, scale and zero point of x");
  QK_REQUIRE(p->mode >= QKERN_PAD_CONSTANT && p->mode <= QKERN_PAD_REPLICATE,
             "mode is %d; it must be one of QKERN_PAD_*", (int)p->mode);
  QK_REQUIRE(p->rank <= MOST_AXES, "rank is %zu; at most %d are allowed", p->rank, MOST_AXES);
  QK_REQUIRE(p->axes || !p->rank, "axes is NULL");
  size_t inputs = 1, outputs = 1;
  for (size_t i = 0; i < p->rank; i++) {
    QK_TRY(check_axis(i, &p->axes[i], p->mode));
    inputs = qk_mul(inputs, p->axes[i].size);
    outputs = qk_mul(outputs, padded_size(&p->axes[i]));
  }
  QK_REQUIRE(inputs == qk_elements(x) && outputs == qk_elements(y),
             "x and y hold %zu and %zu codes; the axes need %zu and %zu", qk_elements(x),
             qk_elements(y), inputs, outputs);
  return QKERN_OK;
}

static bool is_padded(const qkern_pad_axis *axis) { return axis->before || axis->after; }

/* Unpadded neighbours become one axis, and those at the end become the unit. */
static void merge_axes(padding *job, const qkern_pad_params *params) {
  size_t rank = params->rank;
  for (job->unit = 1; rank && !is_padded(&params->axes[rank - 1]);)
    job->unit *= params->axes[--rank].size;
  job->axes[0] = job->axes[1] = (qkern_pad_axis){1, 0, 0};
  job->rank = rank ? 1 : 2;
  for (size_t i = 0; i < rank; i++) {
    qkern_pad_axis *last = &job->axes[job->rank - 1];
    if (is_padded(last) || is_padded(&params->axes[i]))
      job->axes[job->rank++] = params->axes[i];
    else
      last->size *= params->axes[i].size;
  }
}

static ptrdiff_t source_of(const void *plan, size_t element) {
  const padding *job = plan;
  size_t source;
  return find_source(job, job->rank, element, &source) ? (ptrdiff_t)(source * job->unit)
                                                       : QK_FILLED;
}

/* The first axis is never padded, so all that lies within it repeats. */
static qkern_status prefer_pattern(const qkern_context *context, const qk_operands *o,
                                   qk_plan **plan) {
  const padding *job = (padding *)*plan;
  const qkern_pad_axis *across = &job->axes[job->rank - 1];
  size_t turns = job->axes[0].size, width = padded_size(across);
  size_t copies = 1 + (job->mode == QKERN_PAD_CONSTANT ? 0 : width - qk_min(width, across->size));
  size_t planes = job->rows / padded_size(across - 1);
  qk_repeats repeats = {
      .turns = turns,
      .elements = job->rows / turns * width,
      .unit = job->unit,
      .x_step = (ptrdiff_t)(qk_elements(o->x) / turns),
      .source_of = source_of,
      .subject = job,
      .fill = job->fill,
      .rival = QK_COPY_ROWS,
      .cycles = job->head.cycles + (double)copies * (100 * (double)planes + 2 * (double)job->rows)};
  return qk_prefer_pattern(context, &repeats, plan);
}

/* For an x that is empty. */
static void fill_task(const void *plan, const qk_run *run, size_t index, void *scratch) {
  const padding *job = plan;
  (void)index, (void)scratch;
  memset(run->y, job->fill, job->unit);
}

qkern_status qk_plan_pad(const qkern_context *context, const qk_operands *o, qk_plan **plan) {
  const qkern_pad_params *params = o->params;
  QK_TRY(check(params, o->x, o->y));
  size_t size = qk_elements(o->y);
  if (!size) return QKERN_OK;
  padding *job = qk_new_plan(sizeof *job + (params->rank + 2) * sizeof *job->axes, plan);
  if (!job) return qk_no_memory();
  job->mode = params->mode;
  job->fill = qk_quantize(o->y, params->value) ^ qk_flip(o->y->dtype);
  if (!qk_elements(o->x)) {
    job->unit = size;
    qk_plan_tasks(*plan, fill_task, 1, 0);
    return QKERN_OK;
  }
  job->head.kernel = qk_best_kernel(qk_target(context), QK_COPY_ROWS);
  merge_axes(job, params);
  size_t line = padded_size(&job->axes[job->rank - 1]) * job->unit;
  job->rows = size / line;
  job->rows_per_task = qk_max(1, TASK_BYTES / line);
  qk_plan_workers(context, *plan, (double)size / 10);
  qk_plan_tasks(*plan, pad_task, qk_divide_up(job->rows, job->rows_per_task), 0);
  return prefer_pattern(context, o, plan);
}

qkern_status qkern_pad(const qkern_context *context, const qkern_pad_params *params,
                       const qkern_tensor *x, const qkern_tensor *y) {
  return qk_run_once(context, qk_plan_pad, &(qk_operands){y, x, NULL, params});
}

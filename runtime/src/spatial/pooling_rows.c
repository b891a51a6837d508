/* Pooling, a row of outputs at a time.
 *
 * The kernels spread channels along their vectors. An image with too few channels is folded first:
 * several lanes with the same windows (images, rows, or stretches of one row) are transposed into
 * scratch, where they are the channels of one row, and the results are transposed back. */
#include "spatial/move.h"
#include "spatial/pooling.h"

enum {
  LANES = 32,
  LONG_RUN = 512,
  SMALL_FOLD = 2 << 10,
  FOLDED_BYTES = 32 << 10,   /* what a fold aims to hold */
  LARGEST_FOLD = 1024 << 10, /* one window may need more, up to this */
  STRETCH = 32,              /* outputs in a lane, when the lanes are parts of one row */
  MOST_PASSED_OVER = 24,     /* codes of a row of x for each pixel of y, if those are picked */
  TASK_BYTES = 64 << 10
};

/* Some outputs of one row, and the inputs of their windows. */
typedef struct {
  const uint8_t *x; /* the windows' first row, at column `origin` */
  const uint8_t *x_end;
  uint8_t *y; /* output `begin` */
  int64_t *indices;
  size_t origin, begin, end, channels, row_step;
  qk_window rows;
} strip;

static bool has_indices(const qk_pooling *job) { return job->role == QK_ARGMAXPOOL; }

static strip strip_at(const qk_pooling *job, const qk_run *run, size_t image, size_t row,
                      size_t begin, size_t end) {
  size_t channels = job->x.channels, line = job->x.width * channels;
  size_t to = ((image * job->y.height + row) * job->y.width + begin) * channels;
  qk_window rows = qk_window_at(&job->down, row);
  return (strip){.x = qk_at(run->x, (image * job->x.height + rows.first) * line),
                 .x_end = qk_at(run->x, job->x.batch * job->x.height * line),
                 .y = qk_at(run->y, to),
                 .indices = has_indices(job) ? (int64_t *)run->other + to : NULL,
                 .begin = begin,
                 .end = end,
                 .channels = channels,
                 .row_step = job->down.dilation * line,
                 .rows = rows};
}

static void fill_empty(const qk_pooling *job, const struct qk_pool_args *args) {
  size_t count = args->pixels * args->channels;
  memset(args->y, job->scale ? job->y.zero_point : qk_flip(job->y.dtype), count);
  if (args->indices) memset(args->indices, 0xFF, count * sizeof *args->indices);
}

/* Makes fewer and longer loops of the same taps, where the strides allow it. */
static void merge_loops(const qk_pooling *job, struct qk_pool_args *args) {
  if (job->role != QK_ARGMAXPOOL && args->pixel_step == args->channels) {
    args->channels *= args->pixels;
    args->pixels = 1;
  }
  if (job->scale && args->row_step == args->columns * args->column_step) {
    args->columns *= args->rows;
    args->rows = 1;
  }
}

/* Windows like this one, `stride` apart, for the strip's outputs from `done` codes on. */
static void pool_windows(const qk_pooling *job, const strip *s, const qk_kernel *kernel,
                         qk_window columns, size_t pixels, size_t stride, size_t done) {
  const qk_pool_axis *across = &job->across;
  struct qk_pool_args args = {.y = s->y + done,
                              .pixels = pixels,
                              .channels = s->channels,
                              .rows = s->rows.taps,
                              .columns = columns.taps,
                              .pixel_step = stride * s->channels,
                              .row_step = s->row_step,
                              .column_step = across->dilation * s->channels,
                              .flip = qk_flip(job->x.dtype) * 0x01010101u,
                              .index = (uint32_t)(s->rows.first * across->inputs + columns.first),
                              .index_pixel_step = (uint32_t)stride,
                              .index_column_step = (uint32_t)across->dilation,
                              .index_row_skip = (uint32_t)(job->down.dilation * across->inputs -
                                                           columns.taps * across->dilation),
                              .indices = s->indices ? s->indices + done : NULL,
                              .output = &job->output};
  if (!args.rows || !args.columns) {
    fill_empty(job, &args);
    return;
  }
  args.x = s->x + (columns.first - s->origin) * s->channels;
  if (job->scale) job->scale(job, (double)s->rows.padded_taps * columns.padded_taps, &args);
  if (job->splitter && qk_pool_split(job, args)) return;
  merge_loops(job, &args);
  qk_call(kernel, &args);
}

static void pool_strip(const qk_pooling *job, const strip *s) {
  const qk_pool_axis *across = &job->across;
  for (size_t at = s->begin, pixels; at < s->end; at += pixels) {
    bool whole = at >= across->first_whole && at < across->after_whole;
    pixels = whole ? qk_min(s->end, across->after_whole) - at : 1;
    pool_windows(job, s, whole ? job->whole_width : job->any_width, qk_window_at(across, at),
                 pixels, across->stride, (at - s->begin) * s->channels);
  }
}

/* ---- Picking ----
 * Uneven windows would each take a call. But they have only two widths, so the windows of both at
 * every column take two calls, which fill their vectors, and the outputs are picked from those. */

static void picking_task(const void *plan, const qk_run *run, size_t image, void *scratch) {
  const qk_pooling *job = plan;
  size_t row = qk_take_digit(&image, job->y.height);
  strip s = strip_at(job, run, image, row, 0, job->y.width);
  uint8_t *y = s.y;
  s.y = scratch;
  for (size_t i = 0, inputs = job->across.inputs; i < 2; i++) {
    size_t taps = job->across.kernel - i;
    if (taps <= inputs)
      pool_windows(job, &s, job->any_width, (qk_window){0, taps, taps}, inputs - taps + 1, 1,
                   i * inputs * s.channels);
  }
  qk_pick(&job->picker, scratch, y, 0, job->y.width);
}

qkern_status qk_prefer_picking(const qkern_context *context, qk_pooling *job) {
  const qk_pool_axis *a = &job->across;
  size_t channels = job->x.channels, line = a->inputs * channels;
  bool folds = channels < QK_FEW_CHANNELS && job->x.batch >= LANES / 2;
  if (!a->uneven || folds || channels > MOST_PASSED_OVER || line < 2 * LANES ||
      line / a->outputs >= MOST_PASSED_OVER)
    return QKERN_OK;
  size_t *sources = job->head.owned = qk_allocate(qk_picker_size(a->outputs, channels));
  if (!sources) return qk_no_memory();
  for (size_t i = 0; i < a->outputs; i++) {
    qk_window window = qk_window_at(a, i);
    sources[i] = (a->kernel - window.taps) * a->inputs + window.first;
  }
  job->picker = qk_make_picker(qk_target(context), sources, a->outputs, channels, 2 * a->inputs);
  job->head.task = picking_task;
  return QKERN_OK;
}

/* ---- Folding ---- */

/* Copies of a strip, each this much further on than the last. */
typedef struct {
  size_t count, x_step, y_step, index_step;
} lanes;

/* The most columns that this many neighbouring windows reach. */
static size_t span(const qk_pool_axis *a, size_t outputs) {
  size_t starts = qk_mul(outputs - 1, a->stride + a->uneven);
  return qk_min(a->inputs, qk_add(starts, (a->kernel - 1) * a->dilation + 1));
}

static size_t folded_input_size(const qk_pooling *job, size_t outputs) {
  size_t rows = qk_min(job->down.kernel, job->down.inputs);
  return qk_mul(rows * span(&job->across, outputs) * job->x.channels, job->lanes);
}

static size_t folded_size(const qk_pooling *job, size_t outputs) {
  size_t results = qk_mul(outputs * job->x.channels, job->lanes * (has_indices(job) ? 9 : 1));
  return qk_add(folded_input_size(job, outputs), results);
}

static void unfold_indices(const qk_pooling *job, const strip *folded, const strip *s, lanes l) {
  size_t count = (s->end - s->begin) * s->channels, stride = job->lanes;
  for (size_t lane = 0; lane < l.count; lane++) {
    const int64_t *from = folded->indices + lane;
    int64_t *to = s->indices + lane * l.y_step, shift = (int64_t)(lane * l.index_step);
    for (size_t i = 0; i < count; i++, from += stride) to[i] = *from < 0 ? *from : *from + shift;
  }
}

static void pool_folded(const qk_pooling *job, const strip *s, lanes l, uint8_t *scratch) {
  const qk_pool_axis *across = &job->across;
  size_t outputs = s->end - s->begin, start = s->begin * across->stride;
  start = across->uneven ? qk_window_at(across, s->begin).first
                         : qk_min(start - qk_min(start, across->before), across->inputs - 1);
  size_t size = qk_min(span(across, outputs), across->inputs - start) * s->channels;

  strip folded = *s;
  folded.x = scratch, folded.origin = start;
  folded.channels *= job->lanes, folded.row_step = size * job->lanes;
  folded.y = scratch + folded_input_size(job, job->folded_outputs);
  if (s->indices) folded.indices = qk_at(folded.y, outputs * folded.channels);

  size_t together = s->row_step == size ? s->rows.taps : 1;
  for (size_t row = 0; row < s->rows.taps; row += together) {
    const uint8_t *x = s->x + row * s->row_step + start * s->channels;
    qk_transpose(
        job->transpose,
        &(qk_transposition){x, scratch + row * folded.row_step, l.count, together * size, l.x_step,
                            job->lanes, (size_t)(s->x_end - x), together * folded.row_step});
  }
  pool_strip(job, &folded);
  size_t results = outputs * s->channels, y_room = results == l.y_step ? results * l.count : 0;
  qk_transpose(job->transpose, &(qk_transposition){folded.y, s->y, results, l.count, job->lanes,
                                                   l.y_step, results * job->lanes, y_room});
  if (s->indices) unfold_indices(job, &folded, s, l);
}

static void pool_lanes(const qk_pooling *job, const qk_run *run, size_t image, size_t row, lanes l,
                       void *scratch) {
  for (size_t at = 0, width = job->y.width; at < width; at += job->folded_outputs) {
    strip s = strip_at(job, run, image, row, at, qk_min(width, at + job->folded_outputs));
    pool_folded(job, &s, l, scratch);
  }
}

/* A lane must pay for its transposition. */
static bool worth_folding(const qk_pooling *job, size_t count) {
  return job->lanes && count * job->x.channels >= 4 && count > 1;
}

static void pool_row(const qk_pooling *job, const qk_run *run, size_t image, size_t row,
                     void *scratch) {
  const qk_pool_axis *across = &job->across;
  size_t done = 0, length = qk_min(STRETCH, job->folded_outputs), channels = job->x.channels;
  for (size_t at = across->first_whole; job->lanes; done = at) {
    size_t count = qk_min(job->lanes, (across->after_whole - at) / length);
    if (!worth_folding(job, count)) break;
    strip edge = strip_at(job, run, image, row, done, at);
    strip s = strip_at(job, run, image, row, at, at + length);
    size_t step = length * across->stride;
    pool_strip(job, &edge);
    pool_folded(job, &s, (lanes){count, step * channels, length * channels, step}, scratch);
    at += count * length;
  }
  strip rest = strip_at(job, run, image, row, done, across->outputs);
  pool_strip(job, &rest);
}

static void pool_task(const void *plan, const qk_run *run, size_t index, void *scratch) {
  const qk_pooling *job = plan;
  const qkern_tensor *x = &job->x, *y = &job->y;
  const qk_pool_axis *down = &job->down;
  size_t bands = qk_divide_up(y->height, job->rows_per_task);
  size_t image = index / bands * job->images_per_task, first = index % bands * job->rows_per_task;
  size_t images = qk_min(job->images_per_task, x->batch - image);
  size_t end = qk_min(y->height, first + job->rows_per_task);
  size_t x_line = x->width * x->channels, y_line = y->width * y->channels;

  if (job->splitter && y->height * y->width == 1) { /* the images are as a row of windows */
    strip s = strip_at(job, run, image, 0, 0, 1);
    pool_windows(job, &s, job->any_width, qk_window_at(&job->across, 0), images,
                 x->height * x->width, 0);
    return;
  }
  if (worth_folding(job, images)) {
    lanes l = {images, x->height * x_line, y->height * y_line, 0};
    for (size_t row = first; row < end; row++) pool_lanes(job, run, image, row, l, scratch);
    return;
  }
  for (; images--; image++)
    for (size_t row = first, count; row < end; row += count) {
      bool whole = row >= down->first_whole && row < down->after_whole;
      count = whole ? qk_min(job->lanes, qk_min(end, down->after_whole) - row) : 1;
      if (worth_folding(job, count)) {
        lanes l = {count, down->stride * x_line, y_line, down->stride * x->width};
        pool_lanes(job, run, image, row, l, scratch);
      } else {
        pool_row(job, run, image, row, scratch);
        count = 1;
      }
    }
}

/* ---- Planning ---- */

static void plan_folding(qk_pooling *job) {
  /* A long row of windows one pixel apart needs none: it is one run of channels. */
  const qk_pool_axis *across = &job->across;
  size_t whole = across->after_whole - across->first_whole;
  bool merges = !has_indices(job) && across->stride == 1 && whole * job->x.channels >= LONG_RUN;
  if (job->x.channels >= QK_FEW_CHANNELS || merges || job->splitter || job->picker.kernel) return;
  job->lanes = LANES;
  if (folded_size(job, 1) > LARGEST_FOLD) job->lanes /= 2;
  /* With an image in every lane, even the largest fold is no larger than the input. */
  if (folded_size(job, 1) > LARGEST_FOLD && job->x.batch < job->lanes) {
    job->lanes = 0;
    return;
  }
  size_t outputs = across->outputs;
  /* The calls of a fold cost more than 32 tiny images do. */
  while (job->x.batch >= 4 * job->lanes && folded_size(job, outputs) <= SMALL_FOLD) job->lanes *= 2;
  while (outputs > 1 && folded_size(job, outputs) > FOLDED_BYTES) outputs = (outputs + 1) / 2;
  job->folded_outputs = outputs;
}

void qk_plan_pool_rows(const qkern_context *context, qk_pooling *job) {
  const qkern_tensor *x = &job->x, *y = &job->y;
  const qkern_target *target = qk_target(context);
  qk_query query = {.role = job->role, .window_columns = QK_EVERY_WIDTH};
  job->any_width = qk_find_kernel(target, &query);
  query.window_columns = job->across.kernel;
  job->head.kernel = job->whole_width = qk_find_kernel(target, &query);
  job->transpose = qk_best_kernel(target, QK_TRANSPOSE);
  if (job->splitter) job->head.kernel = job->splitter;
  plan_folding(job);

  size_t taps = qk_min(job->down.kernel, x->height) * qk_min(job->across.kernel, x->width);
  size_t row_bytes = qk_mul(y->width * y->channels, taps), rows = TASK_BYTES / row_bytes;
  job->images_per_task = qk_max(1, rows / y->height);
  job->rows_per_task = qk_max(1, rows);
  if (job->lanes && x->batch >= job->lanes / 2) {
    job->images_per_task = qk_even_part(x->batch, job->lanes);
    job->rows_per_task = qk_max(1, rows / job->lanes);
  } else if (job->lanes) {
    job->images_per_task = x->batch > job->down.after_whole - job->down.first_whole ? x->batch : 1;
    job->rows_per_task = qk_even_part(y->height, job->lanes);
  }

  size_t tasks =
      qk_divide_up(x->batch, job->images_per_task) * qk_divide_up(y->height, job->rows_per_task);
  size_t scratch = job->lanes ? folded_size(job, job->folded_outputs) : 0;
  double bytes_a_cycle = job->splitter || (job->role == QK_MAXPOOL && !job->lanes) ? 20 : 6;
  qk_plan *plan = &job->head;
  qk_plan_workers(context, plan, (double)qk_elements(y) * (double)taps / bytes_a_cycle);
  if (scratch) plan->workers = qk_min(plan->workers, (qk_elements(x) + 2 * LARGEST_FOLD) / scratch);
  if (job->picker.kernel)
    qk_plan_tasks(plan, plan->task, x->batch * y->height, 2 * x->width * x->channels);
  else
    qk_plan_tasks(plan, pool_task, tasks, scratch);
}

/* Depthwise convolution. A task takes one tile of the output. For each strip of channels it stages
 * the tile's input as cells, few enough to stay in L1, and filters them. */
#include "conv/depthwise/depthwise_pack.h"
#include "conv/split.h"

enum {
  STAGED_BYTES = 768,  /* for each channel of a strip: leaves room in L1 for input and output */
  STAGED_COLUMNS = 32, /* keeps a tile near square, so that little of it is margin */
  MOST_COLUMNS = 256,
  MOST_MARGIN_CELLS = 8 << 10, /* or, for a large filter, a scratch in proportion to its weights: */
  MOST_CELLS_FOR_A_TAP = 40,
  TASKS_PER_WORKER = 4,
};

/* A staged line is `planes` runs of cells. Run i holds the columns that filter column i reads, one
 * stride apart, and goes on for filter columns i + planes, i + 2 * planes and so on. */
typedef struct {
  qk_conv_plan base;
  const qk_depthwise_weights *weights;
  const qk_kernel *kernel, *stage, *gather; /* gather: NULL if x has whole strips */
  const qk_kernel *shuffle;                 /* a quicker gather, or NULL */
  const qk_kernel *copy;                    /* NULL if y has whole strips */
  size_t rows, columns;                     /* of a whole tile */
  size_t planes, plane_cells, line_size;
  size_t lattices, tiles_down, tiles_across, parts, part_strips;
  size_t offsets_at, table_at, table_size, cells_at, gathered_at, gathered_size, result_at;
  size_t sources_at, choices_at; /* for the shuffle */
} depthwise_plan;
_Static_assert(sizeof(qk_sliding_plan) <= sizeof(depthwise_plan), "either goes in the same room");

typedef struct {
  const depthwise_plan *d;
  void *scratch;
  const uint8_t *x_end;
  size_t image, row, column, rows, columns;
  struct qk_dwconv_stage_args staging;
  size_t first_source; /* these two are for gathering */
  uint8_t sources[QK_WIDEST_STRIP];
} tile;

static bool fits(const qk_job *job) {
  const qkern_conv *conv = job->conv;
  const qkern_conv_params *p = &conv->params;
  size_t margin =
      qk_min(qk_extent(p->kernel_width, p->dilation_width), qk_mul(p->kernel_width, MOST_COLUMNS));
  size_t most = qk_max(MOST_MARGIN_CELLS, qk_mul(conv->depth, MOST_CELLS_FOR_A_TAP));
  return conv->group_inputs == 1 && qk_is_code(job->y.dtype) &&
         qk_mul(p->kernel_height, qk_add(margin, STAGED_COLUMNS)) <= most;
}

static bool pays(const qk_job *job) { return qk_suits_depthwise(&job->conv->params); }

static const qk_kernel *filter_kernel(const qkern_conv *conv, const qk_depthwise_weights *weights,
                                      bool careful) {
  const qk_kernel *layout = weights->layout;
  size_t size = conv->params.kernel_height;
  bool can_unroll = (size == 3 || size == 5) && size == conv->params.kernel_width && !careful &&
                    weights->terms == 1;
  qk_query unrolled = {
      .role = size == 3 ? QK_ROUNDED(conv, QK_DWCONV_3X3) : QK_ROUNDED(conv, QK_DWCONV_5X5),
      .layout = layout,
      .is_shortcut = true};
  qk_query any_size = {.role = QK_ROUNDED(conv, QK_DWCONV), .layout = layout};
  const qk_kernel *kernel = can_unroll ? qk_find_kernel(conv->target, &unrolled) : NULL;
  return kernel ? kernel : qk_find_kernel(conv->target, &any_size);
}

static const qk_kernel *kernel_of(const qk_job *job, const qk_packed *packed) {
  const qk_depthwise_weights *weights = (const qk_depthwise_weights *)packed;
  const qk_kernel *sliding = qk_sliding_kernel(job, weights);
  return sliding ? sliding : filter_kernel(job->conv, weights, false);
}

static size_t lines_for(const qk_depthwise_weights *w, size_t rows) {
  return ((rows - 1) * w->down.stride + (w->lines - 1) * w->layout->kr) / w->pitch + 1;
}

static size_t rows_in(const qk_depthwise_weights *w, size_t lines) {
  return (lines - 1) * w->pitch + w->layout->kr;
}

/* Of a plane's `count` columns, `first` to `end` lie in x, starting at its column `source`. */
typedef struct {
  size_t first, end, count, source;
} plane;

static plane plane_of(const tile *t, size_t index) {
  const depthwise_plan *d = t->d;
  const qkern_conv_params *p = &d->base.job.conv->params;
  size_t stride = p->stride_width, width = d->base.job.x.width;
  ptrdiff_t left = d->base.job.left + (ptrdiff_t)(t->column * stride + index * p->dilation_width);
  plane run = {.count = t->columns};
  run.count += (p->kernel_width - 1 - index) / d->planes * d->weights->across.apart;
  if (left < 0) run.first = qk_min(run.count, qk_divide_up((size_t)-left, stride));
  if (left < (ptrdiff_t)width) run.end = qk_divide_up(width - (size_t)left, stride);
  run.end = qk_min(run.end, run.count);
  run.source = (size_t)left + run.first * stride;
  return run;
}

static void stage(tile *t, const uint8_t **rows, size_t plane_index, size_t first, size_t end) {
  const depthwise_plan *d = t->d;
  size_t cell = plane_index * d->plane_cells + first;
  t->staging.rows = rows;
  t->staging.columns = end - first;
  t->staging.cells = qk_at(t->scratch, d->cells_at + cell * d->weights->cell_size);
  if (end > first) qk_call(d->stage, &t->staging);
}

/* The padding at the sides, and where the rows start, are the same for every strip. */
static void open_tile(tile *t, const qk_run *run, plane *planes) {
  const depthwise_plan *d = t->d;
  const qkern_conv_params *p = &d->base.job.conv->params;
  const qkern_tensor *x = &d->base.job.x;
  bool flips = (x->dtype == QKERN_INT8) != !!(d->stage->traits & QK_SIGNED_INPUT);
  t->staging.lines = lines_for(d->weights, t->rows);
  t->staging.line_size = d->line_size;
  t->staging.flip = flips ? 0x80808080 : 0;
  memset(t->staging.padding, (uint8_t)x->zero_point, sizeof t->staging.padding);

  const uint8_t **table = qk_at(t->scratch, d->table_at);
  for (size_t i = 0; i < d->table_size; i++) table[i] = NULL;
  for (size_t i = 0; i < d->planes; i++) {
    planes[i] = plane_of(t, i);
    stage(t, table, i, 0, planes[i].first);
    stage(t, table, i, planes[i].end, planes[i].count);
  }
  size_t row = (size_t)d->base.job.top + t->row * p->stride_height;
  for (size_t i = 0; i < rows_in(d->weights, t->staging.lines); i++, row += p->dilation_height)
    if (row < x->height)
      table[i] = qk_at(run->x, (t->image * x->height + row) * x->width * x->channels);
}

/* Which input channel each of a strip's outputs reads, counted from the first one's. */
static void find_sources(tile *t, size_t channel) {
  const depthwise_plan *d = t->d;
  size_t multiplier = d->base.job.conv->group_outputs, strip = d->weights->strip;
  t->first_source = channel / multiplier;
  for (size_t n = 0, source = 0, copy = channel % multiplier; n < strip; n++) {
    t->sources[n] = (uint8_t)source;
    if (++copy == multiplier) copy = 0, source++;
  }
  if (!d->shuffle) return;
  qk_repeat(memcpy(qk_at(t->scratch, d->choices_at), t->sources, strip), strip,
            d->plane_cells * strip);
}

/* Copies the input of each output channel into whole strips, and returns the rows of that copy. */
static const uint8_t **gather(tile *t, size_t pixels) {
  const depthwise_plan *d = t->d;
  size_t strip = d->weights->strip;
  const uint8_t *choices = qk_at(t->scratch, d->choices_at);
  struct qk_dwconv_gather_args args = {
      .pixels = pixels,
      .channels = qk_min(d->base.job.y.channels, strip),
      .sources = d->base.job.conv->group_outputs > 1 ? t->sources : NULL,
      .x_pixel = t->staging.x_pixel,
      .y_pixel = strip,
  };
  const uint8_t **table = qk_at(t->scratch, d->table_at), **copies = table + d->table_size;
  for (size_t i = 0; i < d->table_size; i++) {
    args.y = qk_at(t->scratch, d->gathered_at + i * pixels * strip);
    if (!(copies[i] = table[i] ? args.y : NULL)) continue;
    args.x = table[i] + t->staging.x_offset + t->first_source;
    /* A shuffle reads a whole block at each pixel, which the last few of x do not have. */
    if (d->shuffle &&
        (size_t)(t->x_end - args.x) >= (pixels - 1) * args.x_pixel + d->shuffle->block)
      qk_call(d->shuffle, &(struct qk_shuffle_args){args.x, args.y, pixels * strip,
                                                    qk_at(t->scratch, d->sources_at), choices});
    else
      qk_call(d->gather, &args);
  }
  t->staging.x_offset = 0;
  t->staging.x_pixel = strip;
  return copies;
}

static void stage_strip(tile *t, const plane *planes, size_t channel) {
  const depthwise_plan *d = t->d;
  if (d->gather) find_sources(t, channel);
  for (size_t i = 0; i < d->planes; i++) {
    plane run = planes[i];
    if (run.first >= run.end) continue;
    t->staging.x_pixel = d->base.job.conv->params.stride_width * d->base.job.x.channels;
    t->staging.x_offset = run.source * d->base.job.x.channels + (d->gather ? 0 : channel);
    const uint8_t **rows =
        d->gather ? gather(t, run.end - run.first) : qk_at(t->scratch, d->table_at);
    stage(t, rows, i, run.first, run.end);
  }
}

/* `y` and its strides are those of the whole tile. Each shift of the weights takes its own rows. */
static void filter_strip(const tile *t, size_t strip, uint8_t *y, size_t y_pixel, size_t y_row) {
  const depthwise_plan *d = t->d;
  const qk_depthwise_weights *w = d->weights;
  struct qk_dwconv_args args = {
      .columns = t->columns,
      .steps = w->terms * w->lines * d->base.job.conv->params.kernel_width,
      .offsets = qk_at(t->scratch, d->offsets_at),
      .x_row = w->shifts * w->down.stride / w->pitch * d->line_size,
      .channels = d->base.epilogue->blocks + strip * d->base.epilogue->block_size,
      .output = &d->base.epilogue->output,
      .y_pixel = y_pixel,
      .y_row = w->shifts * y_row,
  };
  for (size_t shift = 0; shift < qk_min(w->shifts, t->rows); shift++) {
    args.rows = w->shifts > 1 ? (t->rows + 1 - shift) / 2 : t->rows;
    args.x = qk_at(t->scratch, d->cells_at + shift * (w->down.stride / 2) * d->line_size);
    args.weights = w->filters + (strip * w->shifts + shift) * w->filter_size;
    args.y = y + shift * y_row;
    qk_call(d->kernel, &args);
  }
}

/* Fewer channels than a strip go by way of the scratch. */
static void filter_narrow_strip(const tile *t, uint8_t *y, size_t y_row) {
  const depthwise_plan *d = t->d;
  uint8_t *result = qk_at(t->scratch, d->result_at);
  size_t strip = d->weights->strip;
  filter_strip(t, 0, result, strip, t->columns * strip);
  struct qk_copy_rows_args args = {result,           y,
                                   t->columns,       d->base.job.y.channels,
                                   (ptrdiff_t)strip, (ptrdiff_t)d->base.job.y_pixel};
  for (size_t row = 0; row < t->rows; row++) {
    args.x = result + row * t->columns * strip;
    args.y = y + row * y_row;
    qk_call(d->copy, &args);
  }
}

static void prepare_scratch(const depthwise_plan *d, void *scratch) {
  const qk_depthwise_weights *w = d->weights;
  size_t *offset = qk_at(scratch, d->offsets_at);
  for (size_t line = 0; line < w->terms * w->lines; line++)
    for (size_t i = 0; i < d->base.job.conv->params.kernel_width; i++)
      *offset++ = line % w->lines * (w->layout->kr / w->pitch) * d->line_size +
                  (i % d->planes * d->plane_cells + i / d->planes * w->across.apart) * w->cell_size;
  memset(qk_at(scratch, d->gathered_at), 0, d->gathered_size);
  size_t *sources = qk_at(scratch, d->sources_at), blocks = w->strip / QK_LEAST_STRIP;
  size_t x_pixel = d->base.job.conv->params.stride_width * d->base.job.x.channels;
  for (size_t i = 0; d->shuffle && i < d->plane_cells; i++)
    for (size_t block = 0; block < blocks; block++) *sources++ = i * x_pixel;
}

/* The scratch starts with a flag that says it has been prepared, and then the tile's planes. */
typedef struct {
  bool prepared;
  plane planes[];
} scratch_head;

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const depthwise_plan *d = plan;
  const qk_job *job = &d->base.job;
  size_t apart = d->weights->down.apart, channels = job->y.channels;
  tile t = {.d = d, .scratch = scratch, .x_end = qk_at(run->x, qk_elements(&job->x))};
  t.column = qk_take_digit(&task, d->tiles_across) * d->columns;
  t.row = qk_take_digit(&task, d->tiles_down) * d->rows * apart;
  t.row += qk_take_digit(&task, d->lattices);
  t.image = qk_take_digit(&task, job->y.batch);
  if (t.row >= job->y.height) return;
  t.rows = qk_min(d->rows, qk_divide_up(job->y.height - t.row, apart));
  t.columns = qk_min(d->columns, job->y.width - t.column);

  scratch_head *head = scratch;
  if (!head->prepared) prepare_scratch(d, scratch);
  head->prepared = true;
  open_tile(&t, run, head->planes);
  uint8_t *y = (uint8_t *)qk_job_output(job, run, t.image, t.row, t.column);
  /* The last strip can overlap the one before it, so one task takes both. */
  size_t end = task + 1 < d->parts ? (task + 1) * d->part_strips : d->weights->strips;
  for (size_t strip = task * d->part_strips; strip < end; strip++) {
    size_t channel = qk_strip_start(d->weights, strip);
    stage_strip(&t, head->planes, channel);
    if (d->copy)
      filter_narrow_strip(&t, y, apart * job->y_row);
    else
      filter_strip(&t, strip, y + channel, job->y_pixel, apart * job->y_row);
  }
  size_t first = task * d->part_strips * d->weights->strip, together = apart == 1 ? t.rows : 1;
  for (size_t i = 0; i < t.rows; i += together)
    qk_finish(&d->base, run,
              (qk_block){t.image, t.row + i * apart, t.column, 1, together, t.columns}, first,
              qk_min(end * d->weights->strip, channels) - first);
}

static void plan_tiles(depthwise_plan *d) {
  const qk_depthwise_weights *w = d->weights;
  const qkern_tensor *y = &d->base.job.y;
  size_t taps = d->base.job.conv->params.kernel_width, bytes = STAGED_BYTES * w->strip;
  size_t height = qk_divide_up(y->height, w->down.apart), mr = d->kernel->mr;
  d->planes = qk_min(taps, w->across.stride);
  size_t widest =
      qk_min(qk_max(STAGED_COLUMNS, bytes / w->cell_size / lines_for(w, height)), MOST_COLUMNS);
  d->columns = qk_min(y->width, qk_round_up(qk_even_part(y->width, widest / d->planes), mr));
  if (w->across.apart > d->columns) d->planes = taps; /* they would share no cells */
  d->plane_cells = d->columns + (taps - 1) / d->planes * w->across.apart;
  d->line_size = d->planes * d->plane_cells * w->cell_size;

  /* Tiles of a tall, thin filter must be tall too, or they would spend their time on staging. */
  size_t tall = lines_for(w, qk_divide_up(2 * d->base.job.conv->params.kernel_height, taps));
  size_t least = lines_for(w, 1), lines = qk_max(bytes / d->line_size, qk_min(tall, 2 * least));
  size_t spare_rows = (lines - least + 1) * w->pitch - 1;
  d->rows = qk_round_up(qk_even_part(height, 1 + spare_rows / w->down.stride), w->shifts);
  d->rows = qk_min(height, spare_rows < w->down.stride ? 1 : d->rows);
  d->lattices = qk_min(w->down.apart, y->height);
  d->tiles_down = qk_divide_up(height, d->rows);
  d->tiles_across = qk_divide_up(y->width, d->columns);
}

static size_t plan_scratch(depthwise_plan *d) {
  const qk_depthwise_weights *w = d->weights;
  size_t size = sizeof(scratch_head) + d->planes * sizeof(plane), lines = lines_for(w, d->rows);
  d->table_size = rows_in(w, lines);
  d->gathered_size = d->gather ? d->table_size * d->plane_cells * w->strip : 0;
  d->offsets_at = qk_reserve(&size, w->filter_size / w->cell_size * sizeof(size_t));
  d->table_at = qk_reserve(&size, 2 * d->table_size * sizeof(void *));
  d->cells_at = qk_reserve(&size, lines * d->line_size);
  d->gathered_at = qk_reserve(&size, d->gathered_size);
  d->result_at = qk_reserve(&size, d->copy ? d->rows * d->columns * w->strip : 0);
  size_t choices = d->shuffle ? d->plane_cells * w->strip : 0;
  d->choices_at = qk_reserve(&size, choices);
  d->sources_at = qk_reserve(&size, choices / QK_LEAST_STRIP * sizeof(size_t));
  return size;
}

static qkern_status plan(const qkern_context *context, qk_conv_plan *base) {
  depthwise_plan *d = (depthwise_plan *)base;
  const qk_job *job = &base->job;
  const qkern_conv *conv = job->conv;
  const qk_depthwise_weights *weights = (const qk_depthwise_weights *)base->packed;
  bool careful = base->epilogue->output.careful;
  if (!careful && (base->head.kernel = qk_sliding_kernel(job, weights))) {
    qk_plan_sliding(context, base);
    return QKERN_OK;
  }
  qk_set_center(base, weights->head.center);
  d->weights = weights;
  base->head.kernel = d->kernel = filter_kernel(conv, weights, careful);
  d->stage =
      qk_find_kernel(conv->target, &(qk_query){.role = QK_DWCONV_STAGE, .layout = weights->layout});
  if (job->y.channels < weights->strip) d->copy = qk_best_kernel(conv->target, QK_COPY_ROWS);
  if (conv->group_outputs > 1 || d->copy)
    d->gather = qk_best_kernel(conv->target, QK_DWCONV_GATHER);
  /* A shuffle takes the channels of a strip from one block. */
  bool has_few_sources = weights->strip == QK_LEAST_STRIP || conv->group_outputs > 1;
  if (d->gather && has_few_sources && !qk_is_role_pinned(QK_DWCONV_GATHER))
    d->shuffle = qk_best_kernel(conv->target, QK_SHUFFLE);
  plan_tiles(d);
  size_t scratch_size = plan_scratch(d);

  size_t tiles = job->y.batch * d->lattices * d->tiles_down * d->tiles_across;
  size_t workers = qk_plan_layer_workers(context, base, qk_job_macs(job) / 12);
  size_t whole_strips = qk_max(1, job->y.channels / d->weights->strip);
  size_t parts_wanted = workers > 1 ? qk_divide_up(workers * TASKS_PER_WORKER, tiles) : 1;
  d->part_strips = qk_divide_up(whole_strips, parts_wanted);
  d->parts = qk_divide_up(whole_strips, d->part_strips);
  qk_plan_tasks(&base->head, run_task, d->parts * tiles, scratch_size);
  return QKERN_OK;
}

const qk_algorithm qk_depthwise_algorithm = {"depthwise", fits,      pays, qk_depthwise_pack,
                                             kernel_of,   kernel_of, plan, sizeof(depthwise_plan),
                                             NULL};

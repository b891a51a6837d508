/* Any convolution with enough pixels and channels, as a panel GEMM. */
#include "conv/panel/panel.h"

enum {
  HALF = QK_PANEL_PIXELS / 2,
  RUN = 16, /* bytes of a pixel that the pack kernel reads at once */
  MOST_CHANNELS = QK_PANEL_CHUNK + QK_PANEL_LEAST,
  MOST_PANELS = 32,
  BYTES_IN_CACHE = 192 << 10, /* of panels, or of weights, that are reread from L2 */
  MOST_DEPTH = 1 << 15,       /* so that one panel stays a small scratch */
  MOST_TAPS = 1 << 11,        /* and so do its pointers, and the padding of its runs */
  MOST_BATCH_BYTES = 1 << 20,
  MOST_STAGED_GROUPS = 8,
  PREFETCH_BYTES = 2048,
};

typedef struct {
  qk_conv_plan base;
  qk_reader reader;
  const qk_panel_weights *weights;
  const qk_kernel *pack, *multiply[2], *write_out, *copy; /* multiply: by halves, less one */
  size_t panel_size, batch; /* panels that are packed together, and then share each chunk */
  qk_split split;
  size_t part_chunks;
  size_t sums_at, results_at, panels_at;
} panel_plan;

typedef struct {
  size_t pixels, first; /* first: the index of its first pixel, in a pointwise job */
  char *output, *lines;
} panel;

static size_t halves_of(const panel *p) { return qk_divide_up(p->pixels, HALF); }

static void pack_panel(const panel_plan *g, qk_cursor *cursor, size_t group, panel *p) {
  p->pixels = qk_min(QK_PANEL_PIXELS, qk_pixels_in_line(cursor));
  p->first = cursor->block.column + cursor->column;
  p->output = qk_cursor_output(cursor);
  qk_pointers rows = qk_take_pointers(cursor, p->pixels, QK_PANEL_PIXELS, false);
  size_t k = qk_round_up(g->reader.runs.k, 4);
  struct qk_panel_pack_args args = {
      .taps = g->reader.runs.taps,
      .a_offset = rows.offset + group * g->base.job.conv->group_inputs,
      .k = qk_max(k, RUN),
      .tap_size = k / (g->weights->wide ? 2 : 4) * QK_PANEL_LINE,
      .flip = 0x01010101u * qk_flip(g->base.job.x.dtype),
  };
  for (size_t half = 0; half < halves_of(p); half++) {
    args.rows = rows.table + half * HALF;
    args.panel = p->lines + half * QK_PANEL_LINE / 2;
    qk_call(g->pack, &args);
  }
}

static void multiply(const panel_plan *g, const panel *p, const qk_panel_part *part,
                     size_t channels, int32_t *sums) {
  const qk_panel_weights *w = g->weights;
  struct qk_panel_gemm_args args = {.n = channels, .sums = sums, .ahead = PREFETCH_BYTES};
  for (size_t line = 0; line < w->lines; line += w->slice_lines, part++, args.keep = 1) {
    args.lines = qk_min(w->slice_lines, w->lines - line);
    args.panel = p->lines + line * QK_PANEL_LINE;
    args.stream = part->stream;
    args.repairs = part->repairs;
    qk_call(g->multiply[halves_of(p) - 1], &args);
  }
}

/* The kernel writes whole halves of at least 16 channels, so less goes by way of the scratch. */
static void write_out(const panel_plan *g, const qk_run *run, const panel *p, size_t first_channel,
                      size_t channels, void *scratch) {
  const qk_job *job = &g->base.job;
  size_t element_size = qk_element_size(job->y.dtype), size = channels * element_size;
  uint8_t *output = qk_at(p->output, first_channel * element_size);
  uint8_t *spare = qk_at(scratch, g->results_at);
  size_t written = qk_max(channels, QK_PANEL_LEAST), spare_pixel = written * element_size;
  bool whole = p->pixels % HALF == 0 && channels == written;
  int32_t zero_points[QK_PANEL_PIXELS];
  float scales[QK_PANEL_PIXELS];
  const qk_row_quantization *rows = run->other;
  for (size_t i = 0; job->y.dtype == QKERN_FLOAT32 && i < QK_PANEL_PIXELS; i++) {
    zero_points[i] = rows->zero_points[p->first + qk_min(i, p->pixels - 1)];
    scales[i] = rows->scales[p->first + qk_min(i, p->pixels - 1)];
  }
  struct qk_panel_out_args args = {
      .n = written,
      .halves = halves_of(p),
      .sums = qk_at(scratch, g->sums_at),
      .channels = g->base.epilogue->blocks + first_channel * g->base.epilogue->block_size,
      .row_zero_points = zero_points,
      .row_scales = scales,
      .output = &g->base.epilogue->output,
      .c = whole ? output : spare,
      .c_stride = whole ? job->y_pixel : spare_pixel,
  };
  qk_call(g->write_out, &args);
  if (!whole)
    qk_call(g->copy, &(struct qk_copy_rows_args){spare, output, p->pixels, size,
                                                 (ptrdiff_t)spare_pixel, (ptrdiff_t)job->y_pixel});
}

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const panel_plan *g = plan;
  const qkern_conv *conv = g->base.job.conv;
  const qk_panel_weights *w = g->weights;
  qk_cursor cursor = qk_open_block(&g->reader, run, qk_take_block(&g->split, &task), scratch);
  size_t parts_in_group = qk_divide_up(w->chunks, g->part_chunks);
  size_t group = task / parts_in_group, first_chunk = task % parts_in_group * g->part_chunks;
  size_t end_chunk = qk_min(w->chunks, first_chunk + g->part_chunks);

  while (qk_pixels_in_line(&cursor)) {
    panel panels[MOST_PANELS];
    size_t count = 0;
    for (; count < g->batch && qk_pixels_in_line(&cursor); count++) {
      panels[count].lines = qk_at(scratch, g->panels_at + count * g->panel_size);
      pack_panel(g, &cursor, group, &panels[count]);
    }
    for (size_t chunk = first_chunk; chunk < end_chunk; chunk++) {
      size_t channels = qk_panel_chunk_size(conv, w, chunk);
      const qk_panel_part *parts = w->parts + (group * w->chunks + chunk) * w->slices;
      for (const panel *p = panels; p < panels + count; p++) {
        multiply(g, p, parts, channels, qk_at(scratch, g->sums_at));
        write_out(g, run, p, group * conv->group_outputs + chunk * QK_PANEL_CHUNK, channels,
                  scratch);
      }
    }
  }
  size_t first = first_chunk * QK_PANEL_CHUNK;
  size_t end = end_chunk < w->chunks ? end_chunk * QK_PANEL_CHUNK : conv->group_outputs;
  qk_finish(&g->base, run, cursor.block, group * conv->group_outputs + first, end - first);
}

static const qk_kernel *multiplier(const qk_job *job, const qk_panel_weights *w, size_t halves) {
  qk_query query = {.role = w->wide ? QK_PANEL_GEMM_I16 : QK_PANEL_GEMM, .mr = halves * HALF};
  return qk_find_kernel(job->conv->target, &query);
}

static const qk_kernel *kernel_of(const qk_job *job, const qk_packed *packed) {
  return multiplier(job, (const qk_panel_weights *)packed, qk_job_pixels(job) <= HALF ? 1 : 2);
}

static const qk_kernel *writer_of(const qk_job *job, const qk_packed *packed) {
  (void)packed;
  qk_role role = job->y.dtype == QKERN_FLOAT32 ? QK_PANEL_OUT_F32
                 : job->y.dtype == QKERN_INT32 ? QK_PANEL_OUT_I32
                                               : QK_ROUNDED(job->conv, QK_PANEL_OUT);
  return qk_best_kernel(job->conv->target, role);
}

static qkern_status plan(const qkern_context *context, qk_conv_plan *base) {
  panel_plan *g = (panel_plan *)base;
  qk_job *job = &base->job;
  const qkern_conv *conv = job->conv;
  const qk_panel_weights *w = (const qk_panel_weights *)base->packed;
  base->head.kernel = kernel_of(job, base->packed);
  g->weights = w;
  g->pack = qk_best_kernel(conv->target, w->wide ? QK_PANEL_PACK_I16 : QK_PANEL_PACK);
  g->multiply[0] = multiplier(job, w, 1), g->multiply[1] = multiplier(job, w, 2);
  g->write_out = writer_of(job, base->packed);
  g->copy = qk_best_kernel(conv->target, QK_COPY_ROWS);
  g->panel_size = (w->lines + RUN / 2) * QK_PANEL_LINE; /* the pack kernel may overshoot */
  size_t panels_in_cache = qk_min(MOST_PANELS, qk_max(4, BYTES_IN_CACHE / g->panel_size));
  panels_in_cache = qk_min(panels_in_cache, qk_max(1, MOST_BATCH_BYTES / g->panel_size));
  g->batch = w->size / conv->params.groups <= BYTES_IN_CACHE ? 1 : panels_in_cache;

  size_t groups = conv->params.groups, pixels = qk_job_pixels(job);
  double packing = groups > 1 ? 0 : (double)pixels * (double)w->lines / 2;
  size_t last = qk_min(qk_panel_chunk_size(conv, w, w->chunks - 1), QK_PANEL_CHUNK);
  double lacking = w->chunks > 1 ? 1 - (double)last / QK_PANEL_CHUNK : 0;
  g->split =
      qk_plan_split(context, base,
                    (qk_work){qk_job_macs(job) / 30, packing, qk_divide_up(pixels, QK_PANEL_PIXELS),
                              groups * w->chunks, w->size, lacking});
  size_t block_panels = g->batch == 1 ? 2 * MOST_PANELS : g->batch;
  /* The pack kernel flips signs itself, so the reader is told that it takes x as it is. */
  size_t scratch_size = 0, least = qk_max(qk_round_up(qk_runs_of(conv).k, 4), RUN);
  g->reader = qk_new_reader(job, &g->split, block_panels * QK_PANEL_PIXELS, QK_PANEL_PIXELS,
                            job->x.dtype == QKERN_INT8, least, &scratch_size);
  g->sums_at = qk_reserve(&scratch_size, MOST_CHANNELS * QK_PANEL_LINE);
  g->results_at = qk_reserve(&scratch_size, MOST_CHANNELS * QK_PANEL_LINE);
  g->panels_at = qk_reserve(&scratch_size, g->batch * g->panel_size);

  g->part_chunks = qk_divide_up(w->chunks, qk_divide_up(g->split.weight_ways, groups));
  g->split.parts = groups * qk_divide_up(w->chunks, g->part_chunks);
  qk_plan_tasks(&base->head, run_task, g->split.blocks * g->split.parts, scratch_size);
  return QKERN_OK;
}

static bool fits(const qk_job *job) {
  const qkern_conv *conv = job->conv;
  return conv->depth <= MOST_DEPTH && qk_runs_of(conv).taps <= MOST_TAPS;
}

/* In products for each pixel. The GEMM's are slower and fill whole tiles, but it need not
 * transpose. With zero points it must sum each row too. */
static bool beats_gemm(const qkern_conv *conv) {
  size_t outputs = conv->group_outputs;
  size_t own =
      qk_round_up(outputs, QK_PANEL_GROUP) * conv->depth + 10 * qk_max(outputs, 2 * QK_PANEL_LEAST);
  return conv->has_zero_points || own < qk_round_up(outputs, QK_PANEL_LEAST) * conv->depth / 6 * 7;
}

/* A panel costs the same however few of a half's pixels are used. Ragged runs are staged, and
 * every group would stage the channels of all. */
static bool pays(const qk_job *job) {
  size_t inputs = job->conv->group_inputs;
  if (job->conv->params.groups > MOST_STAGED_GROUPS && (inputs < RUN || inputs % 4)) return false;
  if (!beats_gemm(job->conv)) return false;
  size_t pixels = qk_job_is_dense(job) ? qk_job_pixels(job) : job->y.width;
  return pixels >= 7 && pixels >= qk_round_up(pixels, HALF) / 4 * 3;
}

const qk_algorithm qk_panel8_algorithm = {"panel8",  fits,      pays, qk_panel_pack_bytes,
                                          kernel_of, writer_of, plan, sizeof(panel_plan),
                                          NULL};
const qk_algorithm qk_panel16_algorithm = {"panel16", fits,      pays, qk_panel_pack_words,
                                           kernel_of, writer_of, plan, sizeof(panel_plan),
                                           NULL};

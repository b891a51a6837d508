/* Any convolution, as a direct or an indirect GEMM. */
#include "conv/gemm/gemm_pack.h"
#include "gemm/choices.h"

enum {
  WEIGHT_BYTES_IN_CACHE = 128 << 10, /* a task rereads these for every tile, so they stay in L2 */
  INPUT_BYTES_IN_CACHE = 128 << 10,
  MOST_KEPT_POINTERS = 4096,
  BYTES_WORTH_A_POINTER = 64, /* copying these takes less time than working one out */
  TASKS_PER_WORKER = 8,
};

typedef struct {
  qk_conv_plan base;
  qk_reader reader;
  qk_kept_pointers kept; /* of no tiles, unless the job is small */
  const qk_gemm_weights *weights;
  const qk_kernel *kernel, *thin_kernel, *row_sums; /* thin: one row */
  bool direct;
  size_t part_groups, part_blocks; /* a task takes these weights, for one block of pixels */
  size_t parts_in_group;
  size_t blocks, sums_at;
  struct qk_row_sums_args summing;
} gemm_plan;

static qk_role role_of(const qk_job *job) {
  bool direct = qk_is_pointwise(job);
  if (job->y.dtype == QKERN_FLOAT32) return QK_GEMM_F32;
  if (job->y.dtype == QKERN_INT32) return direct ? QK_GEMM_I32 : QK_IGEMM_I32;
  return direct ? QK_ROUNDED(job->conv, QK_GEMM) : QK_ROUNDED(job->conv, QK_IGEMM);
}

/* For one row at a time; NULL if the layout has none. */
static const qk_kernel *thin_kernel(const qk_job *job, const qk_kernel *layout) {
  qk_query query = {.role = role_of(job), .layout = layout, .most_rows = 1};
  return qk_find_kernel(job->conv->target, &query);
}

static const qk_kernel *kernel_of(const qk_job *job, const qk_packed *packed) {
  const qk_kernel *layout = ((const qk_gemm_weights *)packed)->kernel;
  qk_query query = {.role = role_of(job), .layout = layout};
  const qk_kernel *kernel = qk_find_kernel(job->conv->target, &query);
  const qk_kernel *thin = thin_kernel(job, layout);
  return thin && qk_is_thin(qk_job_pixels(job), kernel) ? thin : kernel;
}

static void sum_rows(const gemm_plan *g, const struct qk_gemm_args *tile, size_t mr,
                     const uint8_t **table) {
  struct qk_row_sums_args args = g->summing;
  for (size_t i = 0; g->direct && i < mr; i++)
    table[i] = tile->a + qk_min(i, tile->m - 1) * tile->a_stride;
  args.m = mr;
  args.rows = g->direct ? table : tile->rows;
  args.a_offset = g->direct ? 0 : tile->a_offset;
  args.sums = (int32_t *)tile->row_sums;
  qk_call(g->row_sums, &args);
}

/* With shallow weights a call is short, so this loop does as little as it can. */
static void multiply_tiles(const gemm_plan *g, const qk_cursor *cursor, const qk_kernel *kernel,
                           struct qk_gemm_args *args, qk_pointers rows, size_t pixel) {
  const qk_row_quantization *floats =
      g->base.job.y.dtype == QKERN_FLOAT32 ? cursor->run->other : NULL;
  const uint8_t *window = g->direct ? cursor->window : NULL;
  const bool needs_more = floats || g->row_sums;
  const size_t m = args->m, c_step = m * args->c_stride, first_offset = args->a_offset;
  char *const first_c = args->c;
  for (size_t tile = 0; tile < rows.tiles; tile++) {
    args->a_offset = first_offset + tile * rows.offset_step;
    args->rows = rows.table + tile * rows.table_step;
    args->c = first_c + tile * c_step;
    if (window) args->a = window + args->a_offset;
    if (needs_more) {
      if (floats) {
        args->row_scales = floats->scales + pixel + tile * m;
        args->row_zero_points = floats->zero_points + pixel + tile * m;
      }
      if (g->row_sums) sum_rows(g, args, kernel->mr, cursor->tables);
    }
    qk_call(kernel, args);
  }
}

static void run_task(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const gemm_plan *g = plan;
  const qk_job *job = &g->base.job;
  const qk_epilogue *epilogue = g->base.epilogue;
  const qkern_conv *conv = job->conv;
  size_t pixels = qk_take_digit(&task, g->blocks), part = qk_take_digit(&task, g->parts_in_group);
  size_t first_group = task * g->part_groups;
  size_t end_group = qk_min(first_group + g->part_groups, conv->params.groups);
  size_t first_block = part * g->part_blocks, column = first_block * g->kernel->nr;
  size_t element_size = qk_element_size(job->y.dtype);

  qk_cursor cursor = qk_open_block(&g->reader, run, pixels, scratch);
  struct qk_gemm_args args = {
      .n = qk_min(g->part_blocks * g->kernel->nr, conv->group_outputs - column),
      .k = qk_max(g->reader.runs.k, g->kernel->kr),
      .a_stride = job->x.channels,
      .taps = g->reader.runs.taps,
      .row_sums = g->row_sums ? qk_at(scratch, g->sums_at) : NULL,
      .output = &epilogue->output,
      .c_stride = job->y_pixel,
  };
  /* Groups take turns within a tile, since their inputs share cache lines. */
  bool is_one_group = end_group - first_group == 1;
  for (size_t line; (line = qk_pixels_in_line(&cursor));) {
    char *output = qk_cursor_output(&cursor);
    for (size_t done = 0; done < line;) {
      bool thin = g->thin_kernel && qk_is_thin(line - done, g->kernel);
      const qk_kernel *kernel = thin ? g->thin_kernel : g->kernel;
      args.m = qk_min(kernel->mr, line - done);
      qk_pointers rows = {cursor.tables, ((size_t)cursor.left + done) * args.a_stride, 1,
                          args.m * args.a_stride, 0};
      if (g->kept.tiles && !done)
        rows = qk_take_kept_pointers(&cursor, &g->kept, scratch);
      else if (!g->direct)
        rows = qk_take_pointers(&cursor, args.m, kernel->mr, is_one_group);
      else if (is_one_group && line - done >= 2 * args.m)
        rows.tiles = (line - done) / args.m;
      for (size_t group = first_group; group < end_group; group++) {
        size_t block = group * epilogue->group_blocks + first_block;
        args.a_offset = rows.offset + group * conv->group_inputs;
        args.weights = g->weights->blocks + block * g->weights->block_size;
        args.channels = epilogue->blocks + block * epilogue->block_size;
        size_t channel = group * conv->group_outputs + column;
        args.c = output + done * args.c_stride + channel * element_size;
        multiply_tiles(g, &cursor, kernel, &args, rows, cursor.block.column + done);
      }
      done += rows.tiles * args.m;
    }
    if (g->direct) break;
  }
  qk_finish(&g->base, run, cursor.block, first_group * conv->group_outputs + column,
            (end_group - first_group - 1) * conv->group_outputs + args.n);
}

/* One task must take it all, and staging must take less time than the pointers did. Plain C is too
 * slow for its pointers to matter, and may be short of memory. */
static bool keeps_pointers(const gemm_plan *g, size_t block_pixels) {
  const qk_job *job = &g->base.job;
  const qkern_conv *conv = job->conv;
  size_t pixels = qk_job_pixels(job), pointers = qk_mul(pixels, qk_runs_of(conv).taps);
  bool is_one_task =
      pixels <= block_pixels && conv->params.groups == 1 && qk_job_is_dense(job) &&
      g->base.epilogue->group_blocks <= WEIGHT_BYTES_IN_CACHE / g->weights->block_size;
  return job->runs_often && !g->direct && conv->target->base && is_one_task &&
         pixels >= g->kernel->mr && pointers <= MOST_KEPT_POINTERS &&
         qk_elements(&job->x) <= pointers * BYTES_WORTH_A_POINTER;
}

static qkern_status plan(const qkern_context *context, qk_conv_plan *base) {
  gemm_plan *g = (gemm_plan *)base;
  qk_job *job = &base->job;
  const qkern_conv *conv = job->conv;
  g->weights = (const qk_gemm_weights *)base->packed;
  base->head.kernel = g->kernel = kernel_of(job, base->packed);
  g->thin_kernel = thin_kernel(job, g->kernel);
  g->row_sums = conv->has_zero_points ? qk_best_kernel(conv->target, QK_ROW_SUMS) : NULL;
  g->direct = qk_is_pointwise(job);

  size_t mr = g->kernel->mr, pixels = qk_job_pixels(job), groups = conv->params.groups;
  size_t workers = qk_plan_workers(context, &base->head, qk_job_macs(job) / 24);
  size_t tasks_wanted = workers > 1 ? workers * TASKS_PER_WORKER : 1;
  size_t block_pixels = qk_max(16 * mr, INPUT_BYTES_IN_CACHE / job->x.channels);
  block_pixels = qk_min(block_pixels, qk_max(16 * mr, pixels / tasks_wanted));
  size_t scratch_size = 0, least = qk_max(g->kernel->kr, g->row_sums ? g->row_sums->block : 0);
  bool keeps = keeps_pointers(g, block_pixels);
  g->reader = qk_new_reader(job, block_pixels, mr, g->kernel->traits & QK_SIGNED_INPUT,
                            keeps ? SIZE_MAX : least, &scratch_size);
  g->blocks = qk_block_count(&job->y, g->reader.shape);
  g->sums_at = qk_reserve(&scratch_size, mr * sizeof(int32_t));
  if (g->row_sums)
    g->summing = qk_summing(g->row_sums, g->reader.runs.taps, g->reader.runs.k,
                            g->kernel->traits & QK_SIGNED_INPUT);

  size_t parts_wanted = qk_divide_up(tasks_wanted, g->blocks);
  size_t part_blocks = qk_divide_up(groups * base->epilogue->group_blocks, parts_wanted);
  if (pixels > mr)
    part_blocks = qk_min(part_blocks, WEIGHT_BYTES_IN_CACHE / g->weights->block_size);
  g->part_groups = qk_max(1, part_blocks / base->epilogue->group_blocks);
  g->part_blocks = qk_even_part(base->epilogue->group_blocks, part_blocks);
  g->parts_in_group = qk_divide_up(base->epilogue->group_blocks, g->part_blocks);
  size_t parts = qk_divide_up(groups, g->part_groups) * g->parts_in_group;
  qk_plan_tasks(&base->head, run_task, parts * g->blocks, scratch_size);
  if (!keeps || g->reader.sparse) return QKERN_OK;
  return qk_keep_pointers(&g->reader, mr, &base->head, &g->kept);
}

const qk_algorithm qk_gemm_algorithm = {
    "gemm", NULL, NULL, qk_gemm_pack, kernel_of, kernel_of, plan, sizeof(gemm_plan), NULL};

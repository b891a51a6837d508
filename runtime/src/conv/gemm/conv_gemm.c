/* Any convolution, as a direct or an indirect GEMM. */
#include "conv/gemm/gemm_pack.h"
#include "gemm/choices.h"

enum {
  WEIGHT_BYTES_IN_CACHE = 128 << 10, /* a task rereads these for every tile, so they stay in L2 */
  INPUT_BYTES_IN_CACHE = 128 << 10,
  MOST_KEPT_POINTERS = 4096,
  BYTES_WORTH_A_POINTER = 64, /* copying these takes less time than working one out */
};

typedef struct {
  qk_conv_plan base;
  qk_reader reader;
  const qk_kept_pointers *kept; /* for each block, or NULL unless the job is small */
  const qk_gemm_weights *weights;
  const qk_kernel *kernel, *thin_kernel, *row_sums; /* thin: one row */
  bool direct;
  size_t part_groups, part_blocks; /* a task takes these weights, for one block of pixels */
  size_t parts_in_group;
  qk_split split;
  size_t sums_at;
  size_t ahead_each_tile;   /* bytes of the next part that a tile prefetches */
  struct qk_gemm_args args; /* what all calls share */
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

/* One task's part of the weights, and where it stands in its pixels. */
typedef struct {
  const qk_run *run;
  void *scratch;
  size_t first_group, groups, first_block;
  const uint8_t *window; /* of a direct job: its first pixel */
  size_t pixel, ahead_each_tile;
  char *output;
  struct qk_gemm_args args;
} task_state;

/* Field by field: an initializer would first clear it all, which takes a tiny layer's time. */
static size_t start_task(const gemm_plan *g, const qk_run *run, size_t task, void *scratch,
                         task_state *t) {
  const qkern_conv *conv = g->base.job.conv;
  size_t block = qk_take_block(&g->split, &task), nr = g->kernel->nr;
  t->run = run, t->scratch = scratch;
  t->first_block = qk_take_digit(&task, g->parts_in_group) * g->part_blocks;
  t->first_group = task * g->part_groups;
  t->groups = qk_min(g->part_groups, conv->params.groups - t->first_group);
  t->window = NULL, t->pixel = 0;
  t->args = g->args;
  t->args.n = qk_min(g->part_blocks * nr, conv->group_outputs - t->first_block * nr);
  t->ahead_each_tile = g->ahead_each_tile;
  if (t->first_block + g->part_blocks >= g->base.epilogue->group_blocks)
    t->args.ahead = t->args.ahead_step = t->ahead_each_tile = 0;
  if (g->row_sums) t->args.row_sums = qk_at(scratch, g->sums_at);
  return block;
}

static const qk_kernel *next_kernel(const gemm_plan *g, task_state *t, size_t pixels_left) {
  bool is_thin = g->thin_kernel && qk_is_thin(pixels_left, g->kernel);
  const qk_kernel *kernel = is_thin ? g->thin_kernel : g->kernel;
  t->args.m = qk_min(kernel->mr, pixels_left);
  return kernel;
}

/* With shallow weights a call is short, so this loop does as little as it can. */
static void multiply_tiles(const gemm_plan *g, task_state *t, const qk_kernel *kernel,
                           const qk_pointers *rows) {
  struct qk_gemm_args *args = &t->args;
  const qk_row_quantization *floats = g->base.job.y.dtype == QKERN_FLOAT32 ? t->run->other : NULL;
  const uint8_t *window = t->window;
  const bool needs_more = floats || g->row_sums;
  const size_t m = args->m, c_step = m * args->c_stride, first_offset = args->a_offset;
  char *const first_c = args->c;
  for (size_t tile = 0; tile < rows->tiles; tile++) {
    args->a_offset = first_offset + tile * rows->offset_step;
    args->rows = rows->table + tile * rows->table_step;
    args->c = first_c + tile * c_step;
    if (window) args->a = window + args->a_offset;
    if (needs_more) {
      if (floats) {
        args->row_scales = floats->scales + t->pixel + tile * m;
        args->row_zero_points = floats->zero_points + t->pixel + tile * m;
      }
      if (g->row_sums) sum_rows(g, args, kernel->mr, rows->table);
    }
    qk_call(kernel, args);
    args->ahead += t->ahead_each_tile;
  }
}

/* Returns the pixels done. Groups take turns in a tile, since their inputs share cache lines. */
static size_t multiply_groups(const gemm_plan *g, task_state *t, const qk_kernel *kernel,
                              const qk_pointers *rows) {
  const qkern_conv *conv = g->base.job.conv;
  const qk_epilogue *epilogue = g->base.epilogue;
  for (size_t group = t->first_group; group < t->first_group + t->groups; group++) {
    size_t block = group * epilogue->group_blocks + t->first_block;
    size_t channel = group * conv->group_outputs + t->first_block * kernel->nr;
    t->args.a_offset = rows->offset + group * conv->group_inputs;
    t->args.weights = g->weights->blocks + block * g->weights->block_size;
    t->args.channels = epilogue->blocks + block * epilogue->block_size;
    t->args.c = t->output + channel * qk_element_size(g->base.job.y.dtype);
    multiply_tiles(g, t, kernel, rows);
  }
  size_t pixels = rows->tiles * t->args.m;
  t->pixel += pixels, t->output += pixels * t->args.c_stride;
  return pixels;
}

static void finish(const gemm_plan *g, const task_state *t, qk_block block) {
  size_t outputs = g->base.job.conv->group_outputs;
  qk_finish(&g->base, t->run, block, t->first_group * outputs + t->first_block * g->kernel->nr,
            (t->groups - 1) * outputs + t->args.n);
}

static void run_direct(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const gemm_plan *g = plan;
  const qk_job *job = &g->base.job;
  task_state t;
  size_t first = start_task(g, run, task, scratch, &t) * g->reader.shape.columns;
  size_t pixels = qk_min(g->reader.shape.columns, job->y.width - first);
  t.window = qk_open_pixels(&g->reader, run, first, pixels, scratch);
  t.pixel = first, t.output = qk_job_output(job, run, 0, 0, first);
  for (size_t done = 0; done < pixels;) {
    const qk_kernel *kernel = next_kernel(g, &t, pixels - done);
    size_t m = t.args.m, tiles = t.groups == 1 && pixels - done >= 2 * m ? (pixels - done) / m : 1;
    done += multiply_groups(g, &t, kernel,
                            &(qk_pointers){qk_at(scratch, g->reader.tables_at),
                                           done * t.args.a_stride, tiles, m * t.args.a_stride, 0});
  }
  if (g->base.table || g->base.add) finish(g, &t, (qk_block){0, 0, first, 1, 1, pixels});
}

static void run_indirect(const void *plan, const qk_run *run, size_t task, void *scratch) {
  const gemm_plan *g = plan;
  task_state t;
  size_t block = start_task(g, run, task, scratch, &t);
  qk_cursor cursor = qk_open_block(&g->reader, run, block, scratch);
  const qk_kept_pointers *kept = g->kept && g->kept[block].tiles ? &g->kept[block] : NULL;
  for (size_t line; (line = qk_pixels_in_line(&cursor));) {
    t.output = qk_cursor_output(&cursor);
    for (size_t done = 0; done < line;) {
      const qk_kernel *kernel = next_kernel(g, &t, line - done);
      qk_pointers rows = kept && !done
                             ? qk_take_kept_pointers(&cursor, kept, scratch)
                             : qk_take_pointers(&cursor, t.args.m, kernel->mr, t.groups == 1);
      done += multiply_groups(g, &t, kernel, &rows);
    }
  }
  finish(g, &t, cursor.block);
}

/* The weights must fit the cache, and staging must take less time than the pointers did. Plain C is
 * too slow for its pointers to matter, and may be short of memory. */
static bool keeps_pointers(const gemm_plan *g, size_t block_pixels) {
  const qk_job *job = &g->base.job;
  const qkern_conv *conv = job->conv;
  size_t pixels = qk_job_pixels(job), pointers = qk_mul(pixels, qk_runs_of(conv).taps);
  bool is_small = pixels <= block_pixels && conv->params.groups == 1 && qk_job_is_dense(job) &&
                  g->base.epilogue->group_blocks <= WEIGHT_BYTES_IN_CACHE / g->weights->block_size;
  return job->runs_often && !g->direct && conv->target->base && is_small &&
         pixels >= g->kernel->mr && pointers <= MOST_KEPT_POINTERS &&
         qk_elements(&job->x) <= pointers * BYTES_WORTH_A_POINTER;
}

/* With few pixels, a task's first tile would wait long for its weights. So the tiles of the task
 * before each fetch a share of them. */
static void plan_prefetching(gemm_plan *g) {
  qk_block shape = g->reader.shape;
  size_t tiles = shape.images * shape.rows * shape.columns / g->kernel->mr;
  if (tiles < 2) return;
  size_t trip = g->kernel->nr * g->kernel->kr;
  g->args.ahead = g->part_blocks * g->weights->block_size;
  g->args.ahead_step = qk_divide_up(trip, tiles);
  g->ahead_each_tile = g->args.ahead / trip * g->args.ahead_step;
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
  size_t columns = groups * base->epilogue->group_blocks;
  g->split = qk_plan_split(context, base,
                           (qk_work){qk_job_macs(job) / 24, 0, qk_divide_up(pixels, mr), columns,
                                     columns * g->weights->block_size, 0});
  size_t block_pixels = qk_max(16 * mr, INPUT_BYTES_IN_CACHE / job->x.channels);
  size_t scratch_size = 0, least = qk_max(g->kernel->kr, g->row_sums ? g->row_sums->block : 0);
  bool keeps = keeps_pointers(g, block_pixels);
  g->reader = qk_new_reader(job, &g->split, block_pixels, mr, g->kernel->traits & QK_SIGNED_INPUT,
                            keeps ? SIZE_MAX : least, &scratch_size);
  g->sums_at = qk_reserve(&scratch_size, mr * sizeof(int32_t));
  g->args = (struct qk_gemm_args){.k = qk_max(g->reader.runs.k, g->kernel->kr),
                                  .a_stride = job->x.channels,
                                  .taps = g->reader.runs.taps,
                                  .output = &base->epilogue->output,
                                  .c_stride = job->y_pixel};
  if (g->row_sums)
    g->summing = qk_summing(g->row_sums, g->reader.runs.taps, g->reader.runs.k,
                            g->kernel->traits & QK_SIGNED_INPUT);

  size_t part_blocks = qk_divide_up(columns, g->split.weight_ways);
  if (pixels > mr)
    part_blocks = qk_even_part(part_blocks, WEIGHT_BYTES_IN_CACHE / g->weights->block_size);
  g->part_groups = qk_max(1, part_blocks / base->epilogue->group_blocks);
  g->part_blocks = qk_even_part(base->epilogue->group_blocks, part_blocks);
  g->parts_in_group = qk_divide_up(base->epilogue->group_blocks, g->part_blocks);
  g->split.parts = qk_divide_up(groups, g->part_groups) * g->parts_in_group;
  plan_prefetching(g);
  qk_plan_tasks(&base->head, g->direct ? run_direct : run_indirect,
                g->split.parts * g->split.blocks, scratch_size);
  if (!keeps || g->reader.sparse) return QKERN_OK;
  return qk_keep_pointers(&g->reader, g->split.blocks, mr, &base->head, &g->kept);
}

const qk_algorithm qk_gemm_algorithm = {
    "gemm", NULL, NULL, qk_gemm_pack, kernel_of, kernel_of, plan, sizeof(gemm_plan), NULL};
